/*
 * Most-significant-digit radix sort. Each pass derives its digit from the range of its keys, so
 * leading bits that all keys have in common, such as a double's exponent, cost nothing.
 */
#include "core/base/sort.h"

#include <math.h>

#include "core/base/random.h"
#include "core/base/threads.h"

#define DIGIT_BITS 11
#define N_BUCKETS (1 << DIGIT_BITS)
#define MAX_INSERTION_SORT_KEYS 24
#define CHUNK_KEYS 65536 /* keys per task, sized to fit a core's cache */

/* A slice of the input, with scratch arrays of the same length. `values` may be NULL. */
typedef struct key_span {
    uint64_t *keys, *scratch_keys;
    uint32_t *values, *scratch_values;
    size_t count;
} key_span;

/* The digit of a key in [min, max] is (key - min) >> shift. */
typedef struct key_range {
    uint64_t min, max;
    int shift;
} key_range;

static key_span get_subspan(const key_span *span, size_t start, size_t end)
{
    FM_ASSERT(start <= end && end <= span->count);
    return (key_span){span->keys + start, span->scratch_keys + start,
                      span->values ? span->values + start : NULL,
                      span->values ? span->scratch_values + start : NULL, end - start};
}

static key_range find_key_range(const key_span *span)
{
    key_range range = {UINT64_MAX, 0, 0};
    for (size_t i = 0; i < span->count; i++) {
        range.min = FM_MIN(range.min, span->keys[i]);
        range.max = FM_MAX(range.max, span->keys[i]);
    }
    return range;
}

static int get_bit_length(uint64_t value)
{
    FM_ASSERT(value != 0);
    return 64 - __builtin_clzll(value);
}

static void count_digits(const key_span *span, key_range range, uint32_t *counts)
{
    for (size_t i = 0; i < span->count; i++)
        counts[(span->keys[i] - range.min) >> range.shift]++;
}

/* Copies `source` into the scratch arrays of `destination`, advancing each digit's offset. */
static void scatter_keys(const key_span *source, const key_span *destination, key_range range,
                         uint32_t *offsets)
{
    for (size_t i = 0; i < source->count; i++) {
        uint32_t offset = offsets[(source->keys[i] - range.min) >> range.shift]++;
        destination->scratch_keys[offset] = source->keys[i];
        if (source->values)
            destination->scratch_values[offset] = source->values[i];
    }
}

static void copy_from_scratch(const key_span *span)
{
    memcpy(span->keys, span->scratch_keys, span->count * sizeof *span->keys);
    if (span->values)
        memcpy(span->values, span->scratch_values, span->count * sizeof *span->values);
}

static void insertion_sort(uint64_t *keys, uint32_t *values, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        uint64_t key = keys[i];
        if (key >= keys[i - 1])
            continue;
        uint32_t value = values ? values[i] : 0;
        size_t j = i;
        for (; j && keys[j - 1] > key; j--) {
            keys[j] = keys[j - 1];
            if (values)
                values[j] = values[j - 1];
        }
        keys[j] = key;
        if (values)
            values[j] = value;
    }
}

/*
 * Moves every key to within MAX_INSERTION_SORT_KEYS positions of its sorted position. Each pass
 * consumes at least 5 bits, which bounds the recursion depth.
 */
static void partition_recursively(const key_span *span)
{
    key_range range = find_key_range(span);
    if (range.min == range.max)
        return;
    int bits = FM_MIN(DIGIT_BITS, get_bit_length(span->count));
    range.shift = FM_MAX(0, get_bit_length(range.max - range.min) - bits);
    size_t n_buckets = ((range.max - range.min) >> range.shift) + 1;
    FM_ASSERT(n_buckets <= N_BUCKETS);
    uint32_t offsets[N_BUCKETS + 1];
    memset(offsets, 0, (n_buckets + 1) * sizeof *offsets);
    count_digits(span, range, offsets + 1);
    for (size_t b = 1; b < n_buckets; b++)
        offsets[b] += offsets[b - 1];
    scatter_keys(span, span, range, offsets);
    FM_ASSERT(offsets[n_buckets - 1] == span->count);
    copy_from_scratch(span);
    for (size_t b = 0, start = 0; range.shift && b < n_buckets; start = offsets[b++]) {
        if (offsets[b] - start > MAX_INSERTION_SORT_KEYS) {
            key_span bucket = get_subspan(span, start, offsets[b]);
            partition_recursively(&bucket);
        }
    }
}

static bool is_sorted(const key_span *span)
{
    for (size_t i = 1; i < span->count; i++)
        if (span->keys[i - 1] > span->keys[i])
            return false;
    return true;
}

/* Sorts on the calling thread, without interrupt checks. */
static void sort_chunk(const key_span *span)
{
    FM_ASSERT(span->count <= CHUNK_KEYS);
    if (span->count > MAX_INSERTION_SORT_KEYS)
        partition_recursively(span);
    insertion_sort(span->keys, span->values, span->count);
    FM_ASSERT(is_sorted(span));
}

/* One parallel partitioning pass over a span of more than CHUNK_KEYS keys. */
typedef struct radix_pass {
    key_span input;
    key_range range;
    key_range *chunk_ranges; /* [n_chunks] */
    uint32_t *offsets;       /* [n_chunks][N_BUCKETS]: first counts, then output offsets */
    size_t bucket_starts[N_BUCKETS + 1];
} radix_pass;

static key_span get_chunk(const radix_pass *pass, size_t chunk)
{
    return get_subspan(&pass->input, chunk * CHUNK_KEYS,
                       FM_MIN(pass->input.count, (chunk + 1) * CHUNK_KEYS));
}

static void find_chunk_range(fm_context *ctx, void *arg, size_t chunk)
{
    (void)ctx;
    radix_pass *pass = arg;
    key_span span = get_chunk(pass, chunk);
    pass->chunk_ranges[chunk] = find_key_range(&span);
}

static void count_chunk_digits(fm_context *ctx, void *arg, size_t chunk)
{
    (void)ctx;
    radix_pass *pass = arg;
    key_span span = get_chunk(pass, chunk);
    count_digits(&span, pass->range, pass->offsets + chunk * N_BUCKETS);
}

static void scatter_chunk(fm_context *ctx, void *arg, size_t chunk)
{
    (void)ctx;
    radix_pass *pass = arg;
    key_span span = get_chunk(pass, chunk);
    scatter_keys(&span, &pass->input, pass->range, pass->offsets + chunk * N_BUCKETS);
}

/* Copies a bucket back from the scratch arrays, and sorts it if it fits in one chunk. */
static void finish_bucket(fm_context *ctx, void *arg, size_t bucket)
{
    radix_pass *pass = arg;
    size_t end = pass->bucket_starts[bucket + 1];
    for (size_t start = pass->bucket_starts[bucket]; start < end; start += CHUNK_KEYS) {
        key_span span = get_subspan(&pass->input, start, FM_MIN(end, start + CHUNK_KEYS));
        fm_check_interrupts(ctx);
        copy_from_scratch(&span);
        if (end - pass->bucket_starts[bucket] <= CHUNK_KEYS)
            sort_chunk(&span);
    }
}

static void sort_large_span(fm_context *ctx, key_span input)
{
    size_t n_chunks = (input.count + CHUNK_KEYS - 1) / CHUNK_KEYS;
    radix_pass *pass = FM_NEW(ctx, radix_pass, 1);
    pass->input = input;
    pass->chunk_ranges = FM_NEW(ctx, key_range, n_chunks);
    fm_parallel_for(ctx, n_chunks, find_chunk_range, pass);
    pass->range = pass->chunk_ranges[0];
    for (size_t chunk = 1; chunk < n_chunks; chunk++) {
        pass->range.min = FM_MIN(pass->range.min, pass->chunk_ranges[chunk].min);
        pass->range.max = FM_MAX(pass->range.max, pass->chunk_ranges[chunk].max);
    }
    if (pass->range.min == pass->range.max)
        return;
    pass->range.shift = FM_MAX(0, get_bit_length(pass->range.max - pass->range.min) - DIGIT_BITS);
    pass->offsets = FM_ZEROS(ctx, uint32_t, n_chunks * N_BUCKETS);
    fm_parallel_for(ctx, n_chunks, count_chunk_digits, pass);
    uint32_t offset = 0;
    for (size_t b = 0; b < N_BUCKETS; b++) {
        pass->bucket_starts[b] = offset;
        for (size_t chunk = 0; chunk < n_chunks; chunk++) {
            uint32_t count = pass->offsets[chunk * N_BUCKETS + b];
            pass->offsets[chunk * N_BUCKETS + b] = offset;
            offset += count;
        }
    }
    FM_ASSERT(offset == input.count);
    pass->bucket_starts[N_BUCKETS] = offset;
    fm_parallel_for(ctx, n_chunks, scatter_chunk, pass);
    fm_parallel_for(ctx, N_BUCKETS, finish_bucket, pass);
    for (size_t b = 0; b < N_BUCKETS; b++)
        if (pass->bucket_starts[b + 1] - pass->bucket_starts[b] > CHUNK_KEYS)
            sort_large_span(
                ctx, get_subspan(&input, pass->bucket_starts[b], pass->bucket_starts[b + 1]));
}

void fm_sort(fm_context *ctx, uint64_t *keys, uint32_t *values, size_t count)
{
    if (count <= MAX_INSERTION_SORT_KEYS) {
        insertion_sort(keys, values, count);
        return;
    }
    if (count > UINT32_MAX)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "Use fewer rows.", "cannot sort more than 2^32 values");
    fm_mark mark = fm_get_mark(ctx);
    key_span input = {keys, FM_NEW(ctx, uint64_t, count), values,
                      values ? FM_NEW(ctx, uint32_t, count) : NULL, count};
    fm_check_interrupts(ctx);
    if (count <= CHUNK_KEYS)
        sort_chunk(&input);
    else
        sort_large_span(ctx, input);
    fm_release_to_mark(ctx, mark);
}

uint32_t *fm_argsort_keys(fm_context *ctx, uint64_t *keys, size_t count)
{
    uint32_t *order = FM_NEW(ctx, uint32_t, count);
    for (size_t i = 0; i < count; i++) {
        fm_check_interrupts_at_row(ctx, i);
        order[i] = (uint32_t)i;
    }
    fm_sort(ctx, keys, order, count);
    return order;
}

uint32_t *fm_argsort(fm_context *ctx, const double *values, size_t count)
{
    uint64_t *keys = FM_NEW(ctx, uint64_t, count);
    for (size_t i = 0; i < count; i++) {
        fm_check_interrupts_at_row(ctx, i);
        keys[i] = isnan(values[i]) ? UINT64_MAX : fm_encode_sort_key(values[i]);
    }
    uint32_t *order = fm_argsort_keys(ctx, keys, count);
    fm_free(ctx, keys);
    return order;
}

uint32_t *fm_generate_permutation(fm_context *ctx, size_t count, uint64_t seed)
{
    uint32_t *order = FM_NEW(ctx, uint32_t, count);
    for (size_t i = 0; i < count; i++) {
        size_t swap_index = fm_random_to_index(fm_random(seed, i), i + 1);
        fm_check_interrupts_at_row(ctx, i);
        order[i] = swap_index < i ? order[swap_index] : 0;
        order[swap_index] = (uint32_t)i;
    }
    return order;
}
