/*
 * Counts document frequencies, and keeps the most frequent terms. The counts are exact. If the rows
 * have over MAX_COUNTED_TERMS distinct terms, the count restarts on a smaller sample of rows,
 * chosen by hash. Neither that condition nor the sample depends on the row order or the thread
 * count.
 */
#include "core/transformers/text/vocabulary.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/transformers/text/tokenizer.h"

#define MAX_COUNTED_TERMS ((size_t)3 << 19) /* in 32 MB of slots */
#define MAX_COUNTERS 4
#define MERGE_STRIDE 0x9E3779B1u
#define MIN_SLOTS ((size_t)64)
#define SAMPLE_DIVISOR 3 /* from one attempt to the next */
#define SAMPLE_SEED 0x74657874
#define MAX_SHORT_TEXT_BYTES 32 /* the mean size up to which words are split into n-grams */

typedef struct term_count {
    uint64_t hash; /* 0 in an empty slot */
    uint32_t n_texts;
    uint32_t name_offset : 31;
    uint32_t is_word : 1;
} term_count;

/* An open-addressing hash table, at most three quarters full. */
typedef struct term_counter {
    _Alignas(64) fm_context *ctx;
    term_count *slots;
    size_t n_slots, n_terms, n_texts;
    fm_text names;
} term_counter;

typedef struct counting_scan {
    const fm_dataset *data;
    int32_t feature;
    const fm_alphabet *alphabet;
    bool has_ngrams;
    uint64_t hash_limit; /* the sample has the rows whose hash is below it; UINT64_MAX for all */
    atomic_bool has_overflowed;
    term_counter counters[MAX_COUNTERS];
} counting_scan;

static term_count *find_slot(const term_counter *counter, uint64_t hash)
{
    for (size_t index = hash;; index++) {
        term_count *slot = &counter->slots[index & (counter->n_slots - 1)];
        if (slot->hash == hash || !slot->hash)
            return slot;
    }
}

static void resize_counter(term_counter *counter, size_t n_slots)
{
    const term_counter old = *counter;
    counter->slots = FM_ZEROS(counter->ctx, term_count, n_slots);
    counter->n_slots = n_slots;
    for (size_t i = 0; i < old.n_slots; i++) {
        fm_check_interrupts_at_row(counter->ctx, i);
        if (old.slots[i].hash)
            *find_slot(counter, old.slots[i].hash) = old.slots[i];
    }
    fm_free(counter->ctx, old.slots);
}

/* Returns false if `term` is new and the counter is full. */
static bool count_term(term_counter *counter, const fm_term *term, uint32_t n_texts)
{
    term_count *slot = find_slot(counter, term->hash);
    if (!slot->hash) {
        if (counter->n_terms == MAX_COUNTED_TERMS)
            return false;
        if (++counter->n_terms > counter->n_slots / 4 * 3) {
            resize_counter(counter, 2 * counter->n_slots);
            slot = find_slot(counter, term->hash);
        }
        *slot = (term_count){term->hash, 0, (uint32_t)counter->names.length};
        fm_append_term_name(&counter->names, term);
    }
    slot->n_texts += n_texts;
    slot->is_word |= term->is_word;
    return true;
}

static void count_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    counting_scan *scan = arg;
    term_counter *counter = &scan->counters[part];
    fm_tokenizer tokenizer = {ctx, scan->alphabet};
    fm_context_set_parent(counter->ctx, ctx);
    for (size_t row = 0; row < rows->n_rows && !scan->has_overflowed; row++) {
        const double cell = rows->x[row * rows->stride + (size_t)scan->feature];
        if (isnan(cell) ||
            (scan->hash_limit < UINT64_MAX && fm_hash_row(rows, row, scan->data->schema.n_features,
                                                          SAMPLE_SEED) >= scan->hash_limit))
            continue;
        fm_check_interrupts(ctx);
        fm_tokenize(&tokenizer, fm_get_cell_bytes(cell), scan->has_ngrams);
        counter->n_texts++;
        for (size_t i = 0; i < tokenizer.n_terms; i++)
            __builtin_prefetch(&counter->slots[tokenizer.terms[i].hash & (counter->n_slots - 1)]);
        for (size_t i = 0; i < tokenizer.n_terms; i++) {
            fm_check_interrupts_at_row(ctx, i);
            if (!count_term(counter, &tokenizer.terms[i], 1))
                scan->has_overflowed = true;
        }
    }
}

/* Returns false if `total` overflows. */
static bool merge_counters(term_counter *total, const term_counter *counter)
{
    total->n_texts += counter->n_texts;
    for (size_t i = 0; i < counter->n_slots; i++) {
        /* An odd stride permutes the slots. Inserting them in order would cluster the probes. */
        const term_count slot = counter->slots[i * MERGE_STRIDE & (counter->n_slots - 1)];
        fm_check_interrupts_at_row(total->ctx, i);
        if (!slot.hash)
            continue;
        const char *name = counter->names.chars + slot.name_offset;
        const fm_term term = {
            .hash = slot.hash, .bytes = name, .length = strlen(name), .is_word = slot.is_word};
        if (!count_term(total, &term, slot.n_texts))
            return false;
    }
    return true;
}

/* Counts the sample into scan->counters[0], on children of `ctx`. Returns false on overflow. */
static bool count_sample(fm_context *ctx, counting_scan *scan)
{
    const size_t n_parts =
        FM_MIN(FM_MIN((size_t)ctx->n_threads, MAX_COUNTERS), FM_MAX(scan->data->n_blocks, 1));
    for (size_t part = 0; part < n_parts; part++) {
        fm_context *child = fm_context_create_child(ctx);
        scan->counters[part] = (term_counter){.ctx = child, .names = fm_text_new(child)};
        resize_counter(&scan->counters[part], MIN_SLOTS);
    }
    scan->has_overflowed = false;
    fm_dataset_scan(ctx, scan->data, n_parts, count_block, scan);
    fm_context_set_parent(scan->counters[0].ctx, ctx);
    for (size_t part = 1; part < n_parts && !scan->has_overflowed; part++) {
        scan->has_overflowed = !merge_counters(&scan->counters[0], &scan->counters[part]);
        fm_free(ctx, scan->counters[part].ctx);
    }
    return !scan->has_overflowed;
}

static bool is_candidate(const term_count *slot)
{
    return slot->n_texts > 1 || slot->is_word;
}

/* The slots of the candidate terms, by descending frequency and then by hash. */
static const uint32_t *rank_terms(const term_counter *counter, size_t *n_candidates)
{
    fm_context *ctx = counter->ctx;
    uint64_t *keys = FM_NEW(ctx, uint64_t, counter->n_terms);
    uint32_t *order = FM_NEW(ctx, uint32_t, counter->n_terms);
    size_t count = 0;
    for (size_t i = 0; i < counter->n_slots; i++) {
        fm_check_interrupts_at_row(ctx, i);
        if (is_candidate(&counter->slots[i])) {
            keys[count] = counter->slots[i].hash;
            order[count++] = (uint32_t)i;
        }
    }
    fm_sort(ctx, keys, order, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = counter->n_texts - counter->slots[order[i]].n_texts;
    fm_sort(ctx, keys, order, count);
    *n_candidates = count;
    return order;
}

static fm_vocabulary select_terms(fm_context *ctx, const term_counter *counter, bool has_ngrams)
{
    size_t n_terms, n_bytes = 0;
    const uint32_t *order = rank_terms(counter, &n_terms);
    n_terms = FM_MIN(n_terms, FM_MAX_TERMS);
    const char **terms = FM_NEW(ctx, const char *, n_terms);
    float *idf = FM_NEW(ctx, float, n_terms);
    for (size_t i = 0; i < n_terms; i++) {
        const term_count *slot = &counter->slots[order[i]];
        fm_check_interrupts_at_row(ctx, i);
        terms[i] = counter->names.chars + slot->name_offset;
        n_bytes += strlen(terms[i]) + 1;
        idf[i] = (float)(1 + log((1.0 + (double)counter->n_texts) / (1.0 + slot->n_texts)));
    }
    char *names = FM_NEW(ctx, char, n_bytes);
    for (size_t i = 0; i < n_terms; i++) {
        const char *term = terms[i];
        terms[i] = names;
        names = stpcpy(names, term) + 1;
    }
    return (fm_vocabulary){(int32_t)n_terms, terms, idf, has_ngrams};
}

typedef struct size_scan {
    int32_t feature;
    size_t n_texts, n_bytes;
} size_scan;

static void measure_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    (void)ctx, (void)part;
    size_scan *scan = arg;
    for (size_t row = 0; row < rows->n_rows; row++) {
        const size_t size =
            fm_get_cell_bytes(rows->x[row * rows->stride + (size_t)scan->feature]).size;
        scan->n_texts += size > 0;
        scan->n_bytes += size;
    }
}

fm_vocabulary fm_learn_vocabulary(fm_context *ctx, const fm_dataset *data, int32_t feature,
                                  const fm_alphabet *alphabet)
{
    size_scan sizes = {feature};
    fm_dataset_scan(ctx, data, 1, measure_block, &sizes);
    counting_scan scan = {data, feature, alphabet,
                          .has_ngrams = sizes.n_bytes <= MAX_SHORT_TEXT_BYTES * sizes.n_texts,
                          .hash_limit = UINT64_MAX};
    fm_context *scratch = fm_context_create_child(ctx);
    while (!count_sample(scratch, &scan)) {
        fm_release_to_mark(scratch, 0);
        scan.hash_limit /= SAMPLE_DIVISOR;
    }
    const fm_vocabulary vocabulary = select_terms(ctx, &scan.counters[0], scan.has_ngrams);
    fm_free(ctx, scratch);
    return vocabulary;
}
