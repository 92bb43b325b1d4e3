/* Storing, loading and applying a text stage. */
#include "core/transformers/text/tfidf.h"

#include <math.h>
#include <string.h>

#include "core/data/split/splitter.h"
#include "core/train/stages.h"
#include "core/transformers/text/tokenizer.h"

#define MAX_IDF 64
#define MAX_PROBES 1024 /* random hashes need under 100 */
#define TEXT_COST 3000  /* nanoseconds, for about 20 words */
#define MAX_RANK_SORT_ENTRIES 24

typedef struct fm_term_slot {
    uint64_t hash; /* 0 in an empty slot */
    int32_t index;
    float idf;
} fm_term_slot;

static int32_t count_strings(const fm_schema *schema)
{
    int32_t count = 0;
    for (int32_t f = 0; f < schema->n_features; f++)
        count += schema->features[f].role == FM_STRING;
    return count;
}

static bool is_needed(const fm_train_config *config, const fm_schema *input)
{
    (void)config;
    return count_strings(input) > 0;
}

static void write_vocabularies(fm_context *ctx, fm_writer *out, const fm_vocabulary *vocabularies,
                               size_t count)
{
    size_t n_terms = 0;
    int32_t *term_counts = fm_put_zeros(out, "text.term_counts", FM_I32, count);
    for (size_t i = 0; i < count; i++) {
        term_counts[i] = vocabularies[i].n_terms;
        n_terms += (size_t)term_counts[i];
    }
    bool *has_ngrams = fm_put_zeros(out, "text.has_ngrams", FM_BOOL, count);
    for (size_t i = 0; i < count; i++)
        has_ngrams[i] = vocabularies[i].has_ngrams;
    const char **terms = FM_NEW(ctx, const char *, n_terms);
    float *idf = fm_put_zeros(out, "text.idf", FM_F32, n_terms);
    for (size_t i = 0, first = 0; i < count; first += (size_t)vocabularies[i++].n_terms) {
        memcpy(terms + first, vocabularies[i].terms, vocabularies[i].n_terms * sizeof *terms);
        memcpy(idf + first, vocabularies[i].idf, vocabularies[i].n_terms * sizeof *idf);
    }
    fm_put_texts(out, "text.terms", terms, n_terms);
}

static void fit_stage(fm_stage_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const fm_schema *schema = &fit->data->schema;
    const fm_mark mark = fm_get_mark(ctx);
    /* Counting replicas would give oversampled rows terms and norms that reveal their class. */
    const fm_dataset *data = fm_drop_replicas(ctx, fit->data);
    const fm_alphabet alphabet = fm_learn_alphabet(ctx, data);
    fm_vocabulary *vocabularies = FM_NEW(ctx, fm_vocabulary, count_strings(schema));
    size_t count = 0;
    for (int32_t f = 0; f < schema->n_features; f++)
        if (schema->features[f].role == FM_STRING)
            vocabularies[count++] = fm_learn_vocabulary(ctx, data, f, &alphabet);
    fm_alphabet_write(fit->out, &alphabet);
    write_vocabularies(ctx, fit->out, vocabularies, count);
    fm_put_bool(fit->out, "text.has_length",
                fm_learner_has_capability(fit->config->learner, FM_BUILDS_TREES));
    fm_release_to_mark(ctx, mark);
}

/* The index of the slot that holds `hash`, or else of the empty one where it belongs. */
static inline size_t find_slot(const fm_text_feature *feature, uint64_t hash)
{
    size_t index = hash & (feature->n_slots - 1);
    while (feature->slots[index].hash != hash && feature->slots[index].hash)
        index = (index + 1) & (feature->n_slots - 1);
    return index;
}

static void index_terms(fm_context *ctx, const fm_reader *in, fm_text_feature *feature)
{
    const fm_vocabulary *vocabulary = &feature->vocabulary;
    feature->n_slots = 1;
    while (feature->n_slots < 2 * (size_t)vocabulary->n_terms)
        feature->n_slots *= 2;
    fm_term_slot *slots = FM_ZEROS(ctx, fm_term_slot, feature->n_slots);
    feature->slots = slots;
    for (int32_t i = 0; i < vocabulary->n_terms; i++) {
        const uint64_t hash = fm_hash_term_name(vocabulary->terms[i]);
        const size_t index = find_slot(feature, hash);
        const float idf = vocabulary->idf[i];
        fm_check_interrupts(ctx);
        fm_check_field(in, !slots[index].hash, "text.terms");
        fm_check_field(in, idf >= 1 && idf <= MAX_IDF, "text.idf");
        slots[index] = (fm_term_slot){hash, i, idf};
    }
    /* A look-up ends at an empty slot, so this bounds its time. */
    for (size_t i = 0, n_probes = 0; i < feature->n_slots; i++) {
        n_probes = slots[i].hash ? n_probes + 1 : 0;
        if (n_probes > MAX_PROBES)
            fm_check_field(in, false, "text.terms");
    }
}

static void load_stage(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    const int32_t count = count_strings(stage->input);
    fm_check_field(in, count > 0, "stages");
    const int32_t *term_counts = fm_get_indexes(in, "text.term_counts", count, 0, FM_MAX_TERMS);
    const bool *has_ngrams = fm_get_array(in, "text.has_ngrams", FM_BOOL, count);
    const bool has_length = fm_get_bool(in, "text.has_length");
    size_t n_terms, n_used_terms = 0;
    const char *const *terms = fm_get_texts(in, "text.terms", &n_terms);
    const float *idf = fm_get_array(in, "text.idf", FM_F32, n_terms);

    fm_text_feature *features = FM_NEW(ctx, fm_text_feature, count);
    for (int32_t f = 0, i = 0; i < count; f++) {
        if (stage->input->features[f].role != FM_STRING)
            continue;
        fm_check_field(in, (size_t)term_counts[i] <= n_terms - n_used_terms, "text.term_counts");
        features[i] = (fm_text_feature){
            .input = f,
            .vocabulary = {term_counts[i], terms + n_used_terms, idf + n_used_terms, has_ngrams[i]},
            .has_length = has_length || term_counts[i] == 0};
        index_terms(ctx, in, &features[i]);
        n_used_terms += (size_t)term_counts[i++];
    }
    fm_check_field(in, n_used_terms == n_terms, "text.term_counts");
    const fm_tfidf_stage body = {fm_alphabet_read(in), count, features};
    stage->body = fm_memdup(ctx, &body, 1, sizeof body);
    stage->row_cost += TEXT_COST * (double)count;
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_text_feature *feature = ((const fm_tfidf_stage *)stage->body)->features;
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        const fm_feature *source = &stage->input->features[f];
        if (source->role != FM_STRING) {
            fm_add_passthrough_output(&builder, f);
            continue;
        }
        if (feature->vocabulary.n_terms > 0)
            fm_add_derived_output(&builder, f,
                                  (fm_feature){.name = source->name,
                                               .role = FM_SPARSE,
                                               .source_type = FM_SOURCE_TEXT,
                                               .n_levels = feature->vocabulary.n_terms,
                                               .levels = feature->vocabulary.terms});
        if (feature->has_length)
            fm_add_derived_output(&builder, f,
                                  (fm_feature){.name = fm_format(ctx, "length(%s)", source->name),
                                               .source_type = FM_SOURCE_INTEGER});
        feature++;
    }
    return fm_finish_outputs(&builder);
}

/* Sorts by index, which is below 2^18. `entries` has a capacity of twice `count`. */
static void sort_entries(fm_sparse_entry *entries, size_t count)
{
    enum {
        DIGIT_BITS = 6,
        DIGIT_COUNT = 3,
        RADIX = 1 << DIGIT_BITS
    };
    _Static_assert(FM_MAX_TERMS <= 1 << DIGIT_COUNT * DIGIT_BITS, "an index has too many digits");
    fm_sparse_entry *from = entries + count, *to = entries;
    memcpy(from, entries, count * sizeof *entries);
    if (count <= MAX_RANK_SORT_ENTRIES) {
        /* Computing each rank has no branches to mispredict. */
        for (size_t i = 0; i < count; i++) {
            size_t rank = 0;
            for (size_t j = 0; j < count; j++)
                rank += from[j].index < from[i].index;
            to[rank] = from[i];
        }
        return;
    }
    for (int shift = 0; shift < DIGIT_COUNT * DIGIT_BITS; shift += DIGIT_BITS) {
        uint32_t starts[RADIX + 1] = {0};
        for (size_t i = 0; i < count; i++)
            starts[(from[i].index >> shift & (RADIX - 1)) + 1]++;
        for (int digit = 1; digit < RADIX; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[starts[from[i].index >> shift & (RADIX - 1)]++] = from[i];
        fm_sparse_entry *sorted = to;
        to = from;
        from = sorted;
    }
    FM_ASSERT(from == entries);
}

/* Returns the cell of the vector of the text that `tokenizer` last read. */
static double build_vector(const fm_text_feature *feature, const fm_tokenizer *tokenizer,
                           fm_heap *heap)
{
    const fm_term *const end = tokenizer->terms + tokenizer->n_terms;
    const size_t max_entries = FM_MIN(tokenizer->n_terms, (size_t)feature->vocabulary.n_terms);
    fm_sparse_entry *entries = fm_heap_begin_value(heap, 2 * max_entries * sizeof *entries);
    size_t count = 0;
    for (const fm_term *term = tokenizer->terms; term < end; term++)
        __builtin_prefetch(&feature->slots[term->hash & (feature->n_slots - 1)]);
    for (const fm_term *term = tokenizer->terms; term < end; term++) {
        const fm_term_slot *slot = &feature->slots[find_slot(feature, term->hash)];
        fm_check_interrupts_at_row(heap->ctx, (size_t)(term - tokenizer->terms));
        if (slot->hash)
            entries[count++] = (fm_sparse_entry){
                slot->index,
                term->count == 1 ? slot->idf : (float)(slot->idf * (1 + log(term->count)))};
    }
    sort_entries(entries, count);
    double squared_norm = 0;
    for (size_t i = 0; i < count; i++)
        squared_norm += (double)entries[i].value * entries[i].value;
    const double scale = count ? 1 / sqrt(squared_norm) : 0;
    for (size_t i = 0; i < count; i++)
        entries[i].value = (float)(entries[i].value * scale);
    return fm_heap_end_value(heap, count * sizeof *entries);
}

static void transform_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                           size_t n_rows, double *out)
{
    const fm_tfidf_stage *body = stage->body;
    fm_tokenizer tokenizer = {ctx, &body->alphabet};
    fm_heap heap = {ctx};
    for (size_t row = 0; row < n_rows; row++, x += stride, out += stage->output.schema.n_features) {
        fm_stage_copy_passthrough(stage, x, out);
        for (int32_t i = 0; i < body->n_features; i++) {
            const fm_text_feature *feature = &body->features[i];
            const bool is_null = isnan(x[feature->input]);
            double *cell = out + stage->output.first_output[feature->input];
            fm_check_interrupts(ctx);
            if (!is_null)
                fm_tokenize(&tokenizer, fm_get_cell_bytes(x[feature->input]),
                            feature->vocabulary.has_ngrams);
            if (feature->vocabulary.n_terms > 0)
                *cell++ = is_null ? NAN : build_vector(feature, &tokenizer, &heap);
            if (feature->has_length)
                *cell = is_null ? NAN : (double)tokenizer.n_tokens;
        }
    }
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    const fm_tfidf_stage *body = stage->body;
    if (stage->output.is_passthrough[input])
        return (fm_encoding_description){FM_ENCODE_AUTO};
    const fm_text_feature *feature = body->features;
    while (feature->input != input)
        feature++;
    const int32_t n_terms = feature->vocabulary.n_terms;
    return (fm_encoding_description){
        FM_ENCODE_TEXT,
        fm_format(ctx, "TF-IDF of %d term%s%s", n_terms, n_terms == 1 ? "" : "s",
                  feature->vocabulary.has_ngrams ? ", with character n-grams" : "")};
}

static const char *const no_cache_options[] = {NULL};

const fm_transformer fm_text_transformer = {.name = "text",
                                            .is_needed = is_needed,
                                            .fit = fit_stage,
                                            .load = load_stage,
                                            .build_output_schema = build_output_schema,
                                            .apply = transform_rows,
                                            .cache_options = no_cache_options,
                                            .describe_input = describe_input};
