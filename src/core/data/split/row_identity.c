/*
 * The columns are ranked by their number of distinct values. A row's id is a hash of its value in
 * the leading column and of its rank among the rows that have that value, in the lexicographic
 * order of the other columns. A column that breaks no tie cannot change that order.
 *
 * The order comes from an MSD sort of the row indexes. Each pass packs the hashes of the next
 * columns into one word per row, and sorts the runs that are still tied.
 */
#include "core/data/split/row_identity.h"

#include <math.h>
#include <string.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/base/threads.h"
#include "core/data/key_hash.h"
#include "core/data/split/split_keys.h"

#define REGISTER_BITS 10 /* of HyperLogLog, for a standard error of 3% */
#define N_REGISTERS (1 << REGISTER_BITS)
/* Columns with at least this many distinct values per row rank as equally distinctive. */
#define UNIQUE_FRACTION 0.85
/* A column with at most this many distinct values is packed into 16 bits, and others into 32. */
#define MAX_NARROW_VALUES 32
#define BUCKET_BITS 8
#define TILE_BYTES 16384 /* rows that stay in the L1 cache while each column is visited */
#define N_BUCKETS (1 << BUCKET_BITS)
#define ROW_BYTES 13     /* words, order and flags */
#define RUN_ROW_BYTES 20 /* the keys of a run, and fm_sort's buffers */

typedef struct ranked_column {
    fm_identity_column source;
    const double *labels; /* per level or class, from fm_encode_identity_text(); or NULL */
    double n_distinct;
    int shift, n_bits; /* its field in the word of the current pass */
} ranked_column;

/* One scan of one dataset, for those of `columns` that it holds. */
typedef struct column_scan {
    const fm_dataset *data;
    const ranked_column *columns;
    int32_t n_columns;
    /* Called per column and tile of rows. */
    void (*visit)(const struct column_scan *scan, int32_t column_index, fm_block rows, size_t part);
    uint8_t *registers; /* per part and column */
    uint64_t *words;
} column_scan;

enum {
    STARTS_RUN = 1 << 0,          /* differs from the previous row in the passes so far */
    STARTS_LEADING_VALUE = 1 << 1 /* differs from it in the leading column */
};

typedef struct row_sorter {
    uint64_t *words; /* per row */
    uint32_t *order; /* the row indexes */
    uint8_t *flags;  /* per element of `order` */
    size_t bucket_starts[N_BUCKETS + 1];
    uint8_t start_flags; /* what the current pass sets */
    atomic_bool has_ties;
} row_sorter;

double fm_encode_identity_text(const void *bytes, size_t length)
{
    return (double)(length > FM_MAX_IDENTITY_TEXT_BYTES ? length
                                                        : fm_hash_bytes(bytes, length) >> 11);
}

static const double *encode_labels(fm_context *ctx, const fm_identity_column *column)
{
    const fm_schema *schema = &column->data->schema;
    bool is_target = column->feature == FM_IDENTITY_TARGET;
    int32_t n_labels = is_target ? schema->n_classes : schema->features[column->feature].n_levels;
    const char *const *labels =
        is_target ? schema->classes : schema->features[column->feature].levels;
    double *numbers = n_labels ? FM_NEW(ctx, double, n_labels) : NULL;

    for (int32_t i = 0; i < n_labels; i++) {
        fm_check_interrupts(ctx);
        numbers[i] = fm_encode_identity_text(labels[i], strlen(labels[i]));
    }
    return numbers;
}

static inline uint64_t hash_cell(const ranked_column *column, const fm_block *block, size_t row)
{
    int32_t feature = column->source.feature;
    double value =
        feature == FM_IDENTITY_TARGET ? block->y[row] : block->x[row * block->stride + feature];

    return fm_hash_number(column->labels && value >= 0 ? column->labels[(int32_t)value] : value);
}

static void visit_tiles(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const column_scan *scan = arg;
    size_t tile_rows = TILE_BYTES / ((block->stride + 1) * sizeof(double)) + 8;

    (void)ctx;
    for (size_t row = 0; row < block->n_rows; row += tile_rows) {
        fm_block tile = {block->first + row, FM_MIN(tile_rows, block->n_rows - row), block->stride,
                         block->x + row * block->stride, block->y ? block->y + row : NULL};

        for (int32_t j = 0; j < scan->n_columns; j++)
            if (scan->columns[j].source.data == scan->data)
                scan->visit(scan, j, tile, part);
    }
}

/* Scans each dataset that holds one of the columns once. */
static void scan_columns(fm_context *ctx, column_scan scan, size_t n_parts)
{
    for (int32_t j = 0; j < scan.n_columns; j++) {
        int32_t first = 0;

        scan.data = scan.columns[j].source.data;
        while (scan.columns[first].source.data != scan.data)
            first++;
        if (first == j)
            fm_dataset_scan(ctx, scan.data, n_parts, visit_tiles, &scan);
    }
}

static void update_registers(const column_scan *scan, int32_t column_index, fm_block rows,
                             size_t part)
{
    const ranked_column column = scan->columns[column_index];
    uint8_t *registers =
        scan->registers + (part * (size_t)scan->n_columns + column_index) * N_REGISTERS;

    for (size_t row = 0; row < rows.n_rows; row++) {
        uint64_t hash = hash_cell(&column, &rows, row);
        uint8_t *rank = &registers[hash % N_REGISTERS];

        /* Rarely true: the hash starts with at least *rank zeros. */
        if ((hash | N_REGISTERS) <= UINT64_MAX >> *rank)
            *rank = (uint8_t)(__builtin_clzll(hash | N_REGISTERS) + 1);
    }
}

/* HyperLogLog (Flajolet et al., 2007), with linear counting for small sets. */
static double estimate_distinct_count(const uint8_t *registers, size_t n_parts, size_t part_stride)
{
    double sum = 0, n_empty = 0, m = N_REGISTERS;

    for (size_t i = 0; i < N_REGISTERS; i++) {
        uint8_t rank = 0;

        for (size_t part = 0; part < n_parts; part++)
            rank = FM_MAX(rank, registers[part * part_stride + i]);
        sum += ldexp(1, -rank);
        n_empty += rank == 0;
    }
    double estimate = 0.7213 / (1 + 1.079 / m) * m * m / sum;
    return estimate <= 2.5 * m && n_empty > 0 ? m * log(m / n_empty) : estimate;
}

static bool is_ranked_before(const ranked_column *a, const ranked_column *b)
{
    return a->n_distinct != b->n_distinct ? a->n_distinct > b->n_distinct
                                          : a->source.is_float < b->source.is_float;
}

/* One step of a stable insertion sort, most distinctive column first. */
static void insert_column(ranked_column *columns, int32_t index)
{
    ranked_column column = columns[index];

    for (; index > 0 && is_ranked_before(&column, &columns[index - 1]); index--)
        columns[index] = columns[index - 1];
    columns[index] = column;
}

static double get_max_distinct_count(const fm_dataset *data)
{
    return UNIQUE_FRACTION * (double)data->n_rows;
}

/* Estimates the columns from `n_ranked` to `end`, and sorts them in among those before. */
static void rank_columns(fm_context *ctx, const fm_dataset *data, ranked_column *columns,
                         int32_t n_ranked, int32_t end)
{
    if (n_ranked == end)
        return;
    size_t part_stride = (size_t)(end - n_ranked) * N_REGISTERS;
    size_t n_parts = fm_dataset_choose_part_count(data, part_stride);
    uint8_t *registers = FM_ZEROS_2D(ctx, uint8_t, n_parts, part_stride);

    scan_columns(
        ctx,
        (column_scan){NULL, columns + n_ranked, end - n_ranked, update_registers, registers, NULL},
        n_parts);
    for (int32_t j = n_ranked; j < end; j++) {
        double estimate = estimate_distinct_count(registers + (size_t)(j - n_ranked) * N_REGISTERS,
                                                  n_parts, part_stride);

        columns[j].n_distinct = fmin(estimate, get_max_distinct_count(data));
        columns[j].n_bits = estimate <= MAX_NARROW_VALUES ? 16 : 32;
        insert_column(columns, j);
    }
    fm_free(ctx, registers);
}

/*
 * Moves the leading column to index 0, and returns how many columns are ranked. A nearly unique
 * column precedes all later floats, so those need no estimate unless it has ties.
 */
static int32_t find_leading_column(fm_context *ctx, const fm_dataset *data, ranked_column *columns,
                                   int32_t n_columns)
{
    int32_t n_ranked = 1;

    for (int32_t j = 0; j < n_columns; j++) {
        n_ranked += !columns[j].source.is_float;
        insert_column(columns, j);
    }
    n_ranked = FM_MIN(n_ranked, n_columns);
    if (n_columns > 1)
        rank_columns(ctx, data, columns, 0, n_ranked);
    if (columns[0].n_distinct < get_max_distinct_count(data)) {
        rank_columns(ctx, data, columns, n_ranked, n_columns);
        n_ranked = n_columns;
    }
    columns[0].n_bits = 64;
    return n_ranked;
}

static void pack_column(const column_scan *scan, int32_t column_index, fm_block rows, size_t part)
{
    const ranked_column column = scan->columns[column_index];
    uint64_t *words = scan->words + rows.first;

    (void)part;
    for (size_t row = 0; row < rows.n_rows; row++)
        words[row] |= hash_cell(&column, &rows, row) >> (64 - column.n_bits) << column.shift;
}

/* Packs as many of the columns as fit into each row's word, and returns their number. */
static int32_t pack_words(fm_context *ctx, const fm_dataset *data, ranked_column *columns,
                          int32_t n_columns, uint64_t *words)
{
    int32_t n_packed = 0;

    for (int free_bits = 64; n_packed < n_columns && columns[n_packed].n_bits <= free_bits;) {
        free_bits -= columns[n_packed].n_bits;
        columns[n_packed++].shift = free_bits;
    }
    FM_ASSERT(n_packed > 0);
    fm_copy_or_zero(ctx, words, NULL, data->n_rows * sizeof *words);
    scan_columns(ctx, (column_scan){NULL, columns, n_packed, pack_column, NULL, words},
                 FM_MAX_PARTS);
    return n_packed;
}

/* A counting sort by the top bits of the words. Returns the rows in the largest bucket. */
static size_t fill_buckets(fm_context *ctx, row_sorter *sorter, size_t n_rows)
{
    size_t next[N_BUCKETS] = {0}, max_rows = 0;

    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        next[sorter->words[row] >> (64 - BUCKET_BITS)]++;
    }
    for (size_t bucket = 0; bucket < N_BUCKETS; bucket++) {
        size_t start = sorter->bucket_starts[bucket];

        if (next[bucket] > 0)
            sorter->flags[start] = STARTS_RUN | STARTS_LEADING_VALUE;
        max_rows = FM_MAX(max_rows, next[bucket]);
        sorter->bucket_starts[bucket + 1] = start + next[bucket];
        next[bucket] = start;
    }
    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        sorter->order[next[sorter->words[row] >> (64 - BUCKET_BITS)]++] = (uint32_t)row;
    }
    return max_rows;
}

static void sort_bucket_runs(fm_context *ctx, void *arg, size_t bucket)
{
    row_sorter *sorter = arg;
    size_t bucket_end = sorter->bucket_starts[bucket + 1], capacity = 0;
    uint64_t *keys = NULL;
    bool has_ties = false;

    for (size_t start = sorter->bucket_starts[bucket], end; start < bucket_end; start = end) {
        bool is_constant = true;

        fm_check_interrupts_at_row(ctx, start);
        for (end = start + 1; end < bucket_end && !sorter->flags[end]; end++) {
            fm_check_interrupts_at_row(ctx, end);
            is_constant &= sorter->words[sorter->order[end]] == sorter->words[sorter->order[start]];
        }
        size_t n_rows = end - start;
        if (is_constant) {
            has_ties |= n_rows > 1;
            continue;
        }
        if (n_rows > capacity) {
            fm_free(ctx, keys);
            keys = FM_NEW(ctx, uint64_t, capacity = n_rows);
        }
        for (size_t i = 0; i < n_rows; i++) {
            fm_check_interrupts_at_row(ctx, i);
            keys[i] = sorter->words[sorter->order[start + i]];
        }
        fm_sort(ctx, keys, sorter->order + start, n_rows);
        for (size_t i = 1; i < n_rows; i++) {
            fm_check_interrupts_at_row(ctx, i);
            sorter->flags[start + i] = keys[i] != keys[i - 1] ? sorter->start_flags : 0;
            has_ties |= keys[i] == keys[i - 1];
        }
    }
    if (has_ties)
        sorter->has_ties = true;
}

/* Sorts each run by the words. Returns whether some rows are still tied. */
static bool sort_runs(fm_context *ctx, row_sorter *sorter, uint8_t start_flags)
{
    sorter->start_flags = start_flags;
    sorter->has_ties = false;
    fm_parallel_for(ctx, N_BUCKETS, sort_bucket_runs, sorter);
    return sorter->has_ties;
}

static void hash_whole_rows(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    uint64_t *words = (uint64_t *)arg + block->first;

    (void)ctx, (void)part;
    for (size_t row = 0; row < block->n_rows; row++)
        words[row] = fm_hash_row(block, row, (int32_t)block->stride,
                                 fm_encode_sort_key(block->w ? block->w[row] : 1));
}

/* Orders the rows that tie in the leading column, and leaves each row's final hash in its word. */
static void break_ties(fm_context *ctx, const fm_dataset *data, ranked_column *columns,
                       int32_t n_columns, row_sorter *sorter)
{
    bool has_ties = true;

    for (int32_t next = 1; has_ties && next < n_columns;) {
        next += pack_words(ctx, data, columns + next, n_columns - next, sorter->words);
        has_ties = sort_runs(ctx, sorter, STARTS_RUN);
    }
    /* Rows may still differ in an array, or in a column past FM_MAX_IDENTITY_COLUMNS. */
    if (has_ties) {
        fm_dataset_scan(ctx, data, FM_MAX_PARTS, hash_whole_rows, sorter->words);
        sort_runs(ctx, sorter, STARTS_RUN);
    }
    pack_words(ctx, data, columns, 1, sorter->words);
    for (size_t i = 0, rank = 0; i < data->n_rows; i++) {
        fm_check_interrupts_at_row(ctx, i);
        rank = sorter->flags[i] & STARTS_LEADING_VALUE ? 0 : rank + 1;
        if (rank > 0)
            sorter->words[sorter->order[i]] = fm_random(sorter->words[sorter->order[i]], rank);
    }
}

static void reserve_memory(fm_context *ctx, const fm_dataset *data, const ranked_column *columns,
                           int32_t n_columns, size_t bytes)
{
    for (int32_t j = 0; j < n_columns; j++)
        if (columns[j].source.data != data)
            fm_dataset_reserve_memory(ctx, columns[j].source.data, bytes);
    fm_dataset_reserve_memory(ctx, data, bytes);
}

uint32_t *fm_compute_row_ids(fm_context *ctx, const fm_dataset *data,
                             const fm_identity_column *columns, int32_t n_columns)
{
    size_t n_rows = data->n_rows;
    fm_context *scratch = fm_context_create_child(ctx);
    ranked_column ranked[FM_MAX_IDENTITY_COLUMNS];

    FM_ASSERT(n_columns > 0 && n_columns <= FM_MAX_IDENTITY_COLUMNS);
    for (int32_t j = 0; j < n_columns; j++) {
        FM_ASSERT(columns[j].data->n_rows == n_rows);
        ranked[j] = (ranked_column){columns[j], encode_labels(scratch, &columns[j])};
    }
    reserve_memory(ctx, data, ranked, n_columns, n_rows * ROW_BYTES);
    int32_t n_ranked = find_leading_column(scratch, data, ranked, n_columns);

    row_sorter sorter = {.words = FM_NEW(scratch, uint64_t, n_rows),
                         .order = FM_NEW(scratch, uint32_t, n_rows),
                         .flags = FM_ZEROS(scratch, uint8_t, n_rows)};
    pack_words(scratch, data, ranked, 1, sorter.words);
    size_t n_sorted_at_once = fill_buckets(scratch, &sorter, n_rows) * (size_t)ctx->n_threads;
    reserve_memory(ctx, data, ranked, n_columns, FM_MIN(n_sorted_at_once, n_rows) * RUN_ROW_BYTES);
    if (sort_runs(scratch, &sorter, STARTS_RUN | STARTS_LEADING_VALUE)) {
        rank_columns(scratch, data, ranked, n_ranked, n_columns);
        break_ties(scratch, data, ranked, n_columns, &sorter);
    }
    fm_free(scratch, sorter.order);

    uint32_t *ids = FM_NEW(ctx, uint32_t, n_rows);
    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        ids[row] = (uint32_t)sorter.words[row];
    }
    fm_free(ctx, scratch);
    return ids;
}
