/* Reading a dataset's rows: scans, summation passes, column copies, row hashes and the shuffle. */
#include "core/data/dataset.h"

#include <math.h>
#include <string.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/base/threads.h"
#include "core/data/pass.h"
#include "core/data/row_hash.h"
#include "core/data/store.h"

double *fm_allocate_rows(fm_context *ctx, size_t n_rows, size_t stride)
{
    size_t count = n_rows * stride;
    double *x = FM_NEW(ctx, double, count + FM_ROW_PADDING_DOUBLES);
    memset(x + count, 0, FM_ROW_PADDING_DOUBLES * sizeof *x);
    return x;
}

void fm_apply_class_weights(fm_context *ctx, const double *class_weights, size_t n_rows,
                            const double *y, const double *w, double *out)
{
    bool in_range = true;
    for (size_t i = 0; i < n_rows; i++) {
        double factor = class_weights[(int32_t)y[i]];
        out[i] = factor * (w ? w[i] : 1);
        in_range &= factor == 0 || (out[i] > 0 && isfinite(out[i]));
    }
    if (!in_range)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Rescale the weights or \"class_weight\".",
                "a row's weight times its class's weight is out of range");
}

typedef struct scan_state {
    const fm_dataset *data;
    size_t n_parts;
    fm_block_visitor *visit;
    void *arg;
    const fm_block *block_batch; /* spilled blocks that the main thread has read */
    size_t batch_start;
} scan_state;

static void scan_part(fm_context *ctx, void *arg, size_t part)
{
    const scan_state *state = arg;
    const size_t buffer_doubles = fm_store_count_buffer_doubles(state->data);
    double *buffer = buffer_doubles ? FM_NEW(ctx, double, buffer_doubles) : NULL;
    fm_mark mark = fm_get_mark(ctx);
    for (size_t index = part; index < state->data->n_blocks; index += state->n_parts) {
        fm_block block = fm_store_read(ctx, state->data, index, buffer);
        fm_check_interrupts(ctx);
        state->visit(ctx, state->arg, &block, part);
        fm_release_to_mark(ctx, mark);
    }
}

static void scan_batch_block(fm_context *ctx, void *arg, size_t index)
{
    const scan_state *state = arg;
    state->visit(ctx, state->arg, &state->block_batch[index],
                 (state->batch_start + index) % state->n_parts);
}

void fm_dataset_scan(fm_context *ctx, const fm_dataset *data, size_t n_parts,
                     fm_block_visitor *visit, void *arg)
{
    FM_ASSERT(n_parts > 0);
    fm_block block_batch[FM_MAX_PARTS];
    scan_state state = {data, n_parts, visit, arg, block_batch, 0};
    if (fm_dataset_is_in_memory(data)) {
        fm_parallel_for(ctx, FM_MIN(n_parts, data->n_blocks), scan_part, &state);
        return;
    }
    size_t buffer_doubles = fm_store_count_buffer_doubles(data);
    size_t batch_size = FM_MIN(n_parts, FM_MIN(FM_MAX_PARTS, 2 * (size_t)ctx->n_threads));
    double *buffers = FM_NEW_2D(ctx, double, batch_size, buffer_doubles);
    for (; state.batch_start < data->n_blocks; state.batch_start += batch_size) {
        size_t count = FM_MIN(batch_size, data->n_blocks - state.batch_start);
        for (size_t i = 0; i < count; i++)
            block_batch[i] =
                fm_store_read(ctx, data, state.batch_start + i, buffers + i * buffer_doubles);
        fm_parallel_for(ctx, count, scan_batch_block, &state);
    }
    fm_free(ctx, buffers);
}

size_t fm_dataset_choose_part_count(const fm_dataset *data, size_t bytes)
{
    /* Keeps the accumulators small relative to the rows, but allows at least two parts. */
    size_t row_bytes = data->n_rows * data->schema.n_features * sizeof(double);
    size_t max_parts = FM_MIN(row_bytes / 8, (size_t)32 << 20) / FM_MAX(bytes, 1);
    size_t parts = 2;
    while (2 * parts <= FM_MIN(max_parts, FM_MAX_PARTS))
        parts *= 2;
    return FM_MAX(1, FM_MIN(parts, data->n_blocks));
}

typedef struct sum_state {
    const fm_pass *pass;
    const void *request;
    double *sums[FM_MAX_PARTS];
} sum_state;

static void sum_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const sum_state *state = arg;
    state->pass->add(ctx, state->request, block, state->sums[part]);
}

void fm_dataset_sum(fm_context *ctx, const fm_dataset *data, const fm_pass *pass,
                    const void *request, double *sums, size_t n_sums)
{
    fm_mark mark = fm_get_mark(ctx);
    fm_copy_or_zero(ctx, sums, NULL, n_sums * sizeof *sums);
    if (data->remote) {
        data->remote->sum(ctx, data, pass, request, sums, n_sums);
    } else {
        sum_state state = {pass, request, {sums}};
        size_t n_parts = fm_dataset_choose_part_count(data, n_sums * sizeof *sums);
        for (size_t part = 1; part < n_parts; part++)
            state.sums[part] = FM_ZEROS(ctx, double, n_sums);
        fm_dataset_scan(ctx, data, n_parts, sum_block, &state);
        for (size_t part = 1; part < n_parts; part++) {
            fm_check_interrupts(ctx);
            for (size_t i = 0; i < n_sums; i++)
                sums[i] += state.sums[part][i];
        }
    }
    fm_release_to_mark(ctx, mark);
}

typedef struct column_copy {
    int32_t column;
    double *out;
} column_copy;

static void copy_block_column(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    (void)ctx, (void)part;
    const column_copy *state = arg;
    for (size_t i = 0; i < block->n_rows; i++)
        state->out[block->first + i] = block->x[i * block->stride + state->column];
}

double *fm_dataset_copy_column(fm_context *ctx, const fm_dataset *data, int32_t column)
{
    FM_ASSERT(column >= 0 && column < data->schema.n_features + fm_count_keys(data->keys));
    column_copy state = {column, fm_allocate_rows(ctx, data->n_rows, 1)};
    fm_dataset_scan(ctx, data, FM_MAX_PARTS, copy_block_column, &state);
    return state.out;
}

static double *copy_targets_or_weights(fm_context *ctx, const fm_dataset *data, bool copies_weights)
{
    double *out = fm_allocate_rows(ctx, data->n_rows, 1);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_store_read_targets(ctx, data, index);
        fm_check_interrupts(ctx);
        memcpy(out + block.first, copies_weights ? block.w : block.y, block.n_rows * sizeof *out);
        fm_release_to_mark(ctx, mark);
    }
    return out;
}

double *fm_dataset_copy_targets(fm_context *ctx, const fm_dataset *data)
{
    return copy_targets_or_weights(ctx, data, false);
}

double *fm_dataset_copy_weights(fm_context *ctx, const fm_dataset *data)
{
    return data->weighted ? copy_targets_or_weights(ctx, data, true) : NULL;
}

/* Equal values have equal bits: one NaN, and no -0. */
static uint64_t get_canonical_bits(double value)
{
    return isnan(value) ? 0 : fm_encode_sort_key(value);
}

uint64_t fm_hash_row(const fm_block *block, size_t row, int32_t n_features, uint64_t seed)
{
    /* A sum of independently mixed terms, so that the multiplications overlap. */
    const double *x = block->x + row * block->stride;
    uint64_t sum = block->y ? fm_random(get_canonical_bits(block->y[row]), n_features) : 0;
    for (int32_t f = 0; f < n_features; f++)
        sum += fm_random(get_canonical_bits(x[f]), f);
    /* The term of an address is replaced by that of the value. */
    for (int32_t i = 0; i < block->references.count; i++) {
        const int32_t f = block->references.features[i];
        if (f < n_features && !isnan(x[f]))
            sum += fm_random(fm_decode_reference(x[f])->hash, f) -
                   fm_random(get_canonical_bits(x[f]), f);
    }
    return fm_random(sum, seed);
}

typedef struct row_hash_scan {
    fm_row_hash_config config;
    uint64_t *hashes;
    fm_block_visitor *visit;
    void *arg;
} row_hash_scan;

static void hash_dense_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const row_hash_scan *scan = arg;
    fm_block rows = *block;
    rows.y = scan->config.omits_target ? NULL : block->y;
    for (size_t i = 0; i < rows.n_rows; i++)
        scan->hashes[rows.first + i] =
            fm_hash_row(&rows, i, scan->config.n_columns, scan->config.seed);
    scan->visit(ctx, scan->arg, block, part);
}

/* Starts each row from the sum of a row of zeros, and replaces the terms of its entries. */
static void hash_csr_blocks(fm_context *ctx, const fm_dataset *data, const row_hash_scan *scan)
{
    const fm_row_hash_config config = scan->config;
    uint64_t zero_sum = 0;
    for (int32_t f = 0; f < config.n_columns; f++)
        zero_sum += fm_random(get_canonical_bits(0), f);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_csr_block block = fm_dataset_get_csr_block(ctx, data, index);
        for (size_t i = 0; i < block.n_rows; i++) {
            uint64_t sum = zero_sum;
            if (block.y && !config.omits_target)
                sum += fm_random(get_canonical_bits(block.y[i]), config.n_columns);
            for (size_t k = block.row_starts[i]; k < block.row_starts[i + 1]; k++)
                if (block.columns[k] < config.n_columns)
                    sum += fm_random(get_canonical_bits(block.values[k]), block.columns[k]) -
                           fm_random(get_canonical_bits(0), block.columns[k]);
            scan->hashes[block.first + i] = fm_random(sum, config.seed);
        }
        scan->visit(
            ctx, scan->arg,
            &(fm_block){.first = block.first, .n_rows = block.n_rows, .y = block.y, .w = block.w},
            0);
        fm_release_to_mark(ctx, mark);
        fm_check_interrupts(ctx);
    }
}

void fm_dataset_scan_hashes(fm_context *ctx, const fm_dataset *data, fm_row_hash_config config,
                            uint64_t *hashes, fm_block_visitor *visit, void *arg)
{
    row_hash_scan scan = {config, hashes, visit, arg};
    if (fm_store_is_mostly_csr(data) && !fm_list_references(ctx, &data->schema).count)
        hash_csr_blocks(ctx, data, &scan);
    else
        fm_dataset_scan(ctx, data, FM_MAX_PARTS, hash_dense_block, &scan);
}

/* A bijection of the weight's bits, so different weights have different hashes. */
static uint64_t hash_weight(double weight)
{
    return fm_random(get_canonical_bits(weight), 0);
}

typedef struct hash_state {
    uint64_t *hashes;
    uint32_t *rows;
} hash_state;

static void add_weight_hashes(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    (void)ctx, (void)part;
    const hash_state *state = arg;
    for (size_t i = 0; i < block->n_rows; i++) {
        /* Only the low bits depend on the weight, so rows that differ only in it stay adjacent. */
        uint64_t weight_bits = hash_weight(block->w ? block->w[i] : 1) & 0xFFFF;
        state->hashes[block->first + i] ^= weight_bits;
        state->rows[block->first + i] = (uint32_t)(block->first + i);
    }
}

typedef struct tie_break_scan {
    int32_t n_features;
    uint64_t *hashes;
} tie_break_scan;

static void hash_weights_and_keys(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    (void)ctx, (void)part;
    const tie_break_scan *scan = arg;
    for (size_t i = 0; i < block->n_rows; i++) {
        uint64_t hash = hash_weight(block->w ? block->w[i] : 1);
        for (size_t key = (size_t)scan->n_features; key < block->stride; key++)
            hash = fm_random(hash, get_canonical_bits(block->x[i * block->stride + key]));
        scan->hashes[block->first + i] = hash;
    }
}

/* Sorts each run of equal `hashes` by a 64-bit hash of the weight and the keys, which it stores. */
static void break_ties(fm_context *ctx, const fm_dataset *data, uint64_t *hashes, uint32_t *rows)
{
    tie_break_scan scan = {data->schema.n_features, NULL};
    for (size_t start = 0, end; start < data->n_rows; start = end) {
        for (end = start; end < data->n_rows && hashes[end] == hashes[start]; end++)
            fm_check_interrupts_at_row(ctx, end);
        if (end - start == 1)
            continue;
        if (!scan.hashes) {
            scan.hashes = FM_NEW(ctx, uint64_t, data->n_rows);
            fm_dataset_scan(ctx, data, FM_MAX_PARTS, hash_weights_and_keys, &scan);
        }
        bool rows_differ = false;
        for (size_t i = start; i < end; i++) {
            hashes[i] = scan.hashes[rows[i]];
            rows_differ |= hashes[i] != hashes[start];
            fm_check_interrupts_at_row(ctx, i);
        }
        if (rows_differ)
            fm_sort(ctx, hashes + start, rows + start, end - start);
    }
    fm_free(ctx, scan.hashes);
}

uint32_t *fm_dataset_compute_shuffle(fm_context *ctx, const fm_dataset *data, uint64_t seed)
{
    hash_state state = {FM_NEW(ctx, uint64_t, data->n_rows), FM_NEW(ctx, uint32_t, data->n_rows)};
    fm_dataset_scan_hashes(ctx, data, (fm_row_hash_config){data->schema.n_features, false, seed},
                           state.hashes, add_weight_hashes, &state);
    fm_sort(ctx, state.hashes, state.rows, data->n_rows);
    if (data->weighted || data->keys)
        break_ties(ctx, data, state.hashes, state.rows);
    fm_free(ctx, state.hashes);
    return state.rows;
}
