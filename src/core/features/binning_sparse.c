/*
 * Builds the sparse bins from the dataset's CSR blocks. One pass counts the non-zeros, one samples
 * them for the bin bounds, and one fills the columns, which are then transposed into the rows.
 */
#include "core/features/binning_sparse.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/features/bin_edges.h"

/*
 * A dataset is mostly zero if at least MIN_RARE_FEATURES of its features, and two thirds of them,
 * are non-zero in at most one of RARE_ROW_RATIO rows. Each of its numerical features that is
 * non-zero in at most one of SPARSE_ROW_RATIO rows is then sparse.
 */
#define MIN_RARE_FEATURES 64
#define RARE_ROW_RATIO 8
#define SPARSE_ROW_RATIO 3
#define MIN_SAMPLE_VALUES 4096
#define SAMPLE_VALUES_PER_BIN 16
#define MIN_SPARSE_BINS 4
#define EXTRA_KEYS 3 /* the minimum, the maximum and zero */
/* The rows, the columns, and about one grower's buffer. */
#define ENTRY_BYTES (2 * sizeof(uint32_t) + 2 * sizeof(uint16_t))
#define ROW_BYTES 25 /* a row's start, and one grower's end, sums and flag */

/* Counts each column's non-zeros and NULLs. Stops early, with false, if too few can be rare. */
static bool count_nonzeros(fm_context *ctx, const fm_dataset *data, uint32_t *counts)
{
    const int32_t n_features = data->schema.n_features;
    const int32_t min_rare = FM_MAX(MIN_RARE_FEATURES, n_features - n_features / 3);
    const size_t min_frequent_count = data->n_rows / RARE_ROW_RATIO + 1;
    const fm_mark mark = fm_get_mark(ctx);
    int32_t n_rare = n_features;
    for (size_t index = 0; index < data->n_blocks && n_rare >= min_rare; index++) {
        const fm_csr_block block = fm_dataset_get_csr_block(ctx, data, index);
        for (size_t k = 0; k < block.row_starts[block.n_rows]; k++)
            if (block.values[k] != 0 && block.columns[k] < n_features)
                n_rare -= ++counts[block.columns[k]] == min_frequent_count;
        fm_release_to_mark(ctx, mark);
        fm_check_interrupts(ctx);
    }
    return n_rare >= min_rare;
}

fm_sparse_bins *fm_choose_sparse_features(fm_context *ctx, fm_context *owner_ctx,
                                          const fm_dataset *data)
{
    const int32_t n_features = data->schema.n_features;
    if (n_features < MIN_RARE_FEATURES)
        return NULL;
    uint32_t *counts = FM_ZEROS(ctx, uint32_t, n_features);
    if (!count_nonzeros(ctx, data, counts))
        return NULL;
    uint64_t *keys = FM_NEW(ctx, uint64_t, n_features);
    size_t n_columns = 0, n_entries = 0;
    for (int32_t j = 0; j < n_features; j++) {
        if (data->schema.features[j].role == FM_CATEGORY ||
            counts[j] > data->n_rows / SPARSE_ROW_RATIO)
            continue;
        keys[n_columns++] = (uint64_t)~counts[j] << 32 | (uint32_t)j;
        n_entries += counts[j];
    }
    /* Entries and slots have 32-bit indexes, and a feature has at most one slot per entry. */
    if (n_columns == 0 || n_entries > UINT32_MAX)
        return NULL;
    fm_sort(ctx, keys, NULL, n_columns);
    fm_sparse_bins *sparse = FM_NEW(owner_ctx, fm_sparse_bins, 1);
    *sparse = (fm_sparse_bins){.n_columns = n_columns,
                               .n_entries = n_entries,
                               .columns = FM_NEW(owner_ctx, fm_sparse_column, n_columns)};
    for (size_t i = 0; i < n_columns; i++)
        sparse->columns[i] = (fm_sparse_column){.feature = (int32_t)(uint32_t)keys[i],
                                                .n_entries = ~(uint32_t)(keys[i] >> 32)};
    return sparse;
}

/* What the passes collect for one sparse column. */
typedef struct column_builder {
    uint32_t sample_mask; /* a row is sampled if its position has none of these bits */
    uint32_t n_keys, n_entries;
    bool has_null;
    uint64_t *keys;
    double min_value, max_value;
    uint32_t *rows;
    uint16_t *bins;
} column_builder;

typedef struct sparse_builder {
    const fm_dataset *data;
    const uint32_t *row_positions;
    const fm_binned_table *table;
    fm_sparse_bins *sparse;
    column_builder *columns;
    uint32_t *row_ends;
} sparse_builder;

typedef void entry_visitor(const sparse_builder *builder, size_t column, uint32_t position,
                           double value);

/* Calls `visit` for each value of a sparse feature that is not zero. */
static inline void scan_entries(fm_context *ctx, const sparse_builder *builder,
                                entry_visitor *visit)
{
    const fm_binned_table *table = builder->table;
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < builder->data->n_blocks; index++) {
        const fm_csr_block block = fm_dataset_get_csr_block(ctx, builder->data, index);
        for (size_t row = 0; row < block.n_rows; row++) {
            for (size_t k = block.row_starts[row]; k < block.row_starts[row + 1]; k++) {
                const int32_t j = block.columns[k];
                if (j < table->n_features && table->features[j].sparse && block.values[k] != 0)
                    visit(builder, (size_t)(table->features[j].sparse - builder->sparse->columns),
                          builder->row_positions[block.first + row], block.values[k]);
            }
        }
        fm_release_to_mark(ctx, mark);
        fm_check_interrupts(ctx);
    }
}

static void count_sampled_value(const sparse_builder *builder, size_t index, uint32_t position,
                                double value)
{
    (void)value;
    builder->columns[index].n_keys += !(position & builder->columns[index].sample_mask);
}

static void sample_value(const sparse_builder *builder, size_t index, uint32_t position,
                         double value)
{
    column_builder *column = &builder->columns[index];
    if (isnan(value)) {
        column->has_null = true;
        return;
    }
    column->min_value = FM_MIN(column->min_value, value);
    column->max_value = FM_MAX(column->max_value, value);
    if (!(position & column->sample_mask))
        column->keys[column->n_keys++] = fm_encode_sort_key(value);
}

/* Fills each column's keys. Returns their storage, which has capacity for EXTRA_KEYS more each. */
static uint64_t *sample_values(fm_context *ctx, const sparse_builder *builder)
{
    const fm_sparse_bins *sparse = builder->sparse;
    const size_t max_values =
        FM_MAX(MIN_SAMPLE_VALUES, (size_t)builder->table->max_bins * SAMPLE_VALUES_PER_BIN);
    for (size_t i = 0; i < sparse->n_columns; i++)
        for (size_t count = sparse->columns[i].n_entries; count > max_values; count /= 2)
            builder->columns[i].sample_mask = 2 * builder->columns[i].sample_mask + 1;
    if (builder->columns[0].sample_mask)
        scan_entries(ctx, builder, count_sampled_value);
    size_t n_keys = 0;
    for (size_t i = 0; i < sparse->n_columns; i++) {
        if (!builder->columns[i].sample_mask)
            builder->columns[i].n_keys = sparse->columns[i].n_entries;
        n_keys += builder->columns[i].n_keys + EXTRA_KEYS;
    }
    fm_dataset_reserve_memory(ctx, builder->data, 2 * n_keys * sizeof(uint64_t));
    uint64_t *keys = FM_NEW(ctx, uint64_t, n_keys), *next = keys;
    for (size_t i = 0; i < sparse->n_columns; i++) {
        column_builder *column = &builder->columns[i];
        column->keys = next;
        next += column->n_keys + EXTRA_KEYS;
        column->n_keys = 0;
    }
    scan_entries(ctx, builder, sample_value);
    return keys;
}

/*
 * The split search costs the bins of all features, so the non-zeros get only their share of
 * max_bins, as with quantiles of all rows, but at least the square root of their count.
 */
static int32_t choose_bin_count(const fm_binned_table *table, double n_entries)
{
    const double share = ceil(table->max_bins * n_entries / (double)table->n_rows);
    const double n_nonzero_bins = FM_MAX(FM_MAX(share, sqrt(n_entries)), MIN_SPARSE_BINS);
    return (int32_t)FM_MIN(n_nonzero_bins + 1, table->max_bins);
}

static uint16_t find_bin(const fm_binned_feature *feature, double value)
{
    size_t bin = 1;
    for (size_t count = (size_t)feature->n_bins - 1; count > 1; count -= count / 2)
        bin += feature->bin_upper_bounds[bin + count / 2 - 1] < value ? count / 2 : 0;
    return isnan(value) ? FM_NULL_BIN : (uint16_t)bin;
}

/* Sets each feature's bins, and numbers the slots. */
static void find_bins(fm_context *ctx, fm_context *owner_ctx, const sparse_builder *builder)
{
    fm_sparse_bins *sparse = builder->sparse;
    uint64_t *keys = sample_values(ctx, builder);
    for (size_t i = 0; i < sparse->n_columns; i++) {
        column_builder *sample = &builder->columns[i];
        fm_sparse_column *column = &sparse->columns[i];
        fm_binned_feature *feature = &builder->table->features[column->feature];
        if (sample->sample_mask) {
            sample->keys[sample->n_keys++] = fm_encode_sort_key(sample->min_value);
            sample->keys[sample->n_keys++] = fm_encode_sort_key(sample->max_value);
        }
        sample->keys[sample->n_keys++] = fm_encode_sort_key(0);
        fm_sort(ctx, sample->keys, NULL, sample->n_keys);
        const fm_value_sample values = {
            .keys = sample->keys,
            .n_keys = sample->n_keys,
            .n_omitted_zeros = sample->n_keys, /* enough for zero to get its own bin */
            .is_complete = !sample->sample_mask,
            .source_type = builder->data->schema.features[column->feature].source_type};
        fm_find_feature_bins(ctx, owner_ctx, &values,
                             choose_bin_count(builder->table, column->n_entries), feature);
        column->zero_bin = find_bin(feature, 0);
        column->has_null = sample->has_null;
        column->first_slot = (uint32_t)sparse->n_slots;
        column->n_slots = (uint32_t)feature->n_bins - 2 + column->has_null;
        sparse->n_slots += column->n_slots;
        fm_check_interrupts(ctx);
    }
    fm_free(ctx, keys);
}

static void append_entry(const sparse_builder *builder, size_t index, uint32_t position,
                         double value)
{
    const fm_sparse_column *column = &builder->sparse->columns[index];
    column_builder *entries = &builder->columns[index];
    const uint16_t bin = find_bin(&builder->table->features[column->feature], value);
    if (bin == column->zero_bin)
        return;
    entries->rows[entries->n_entries] = position;
    entries->bins[entries->n_entries++] = bin;
    builder->row_ends[position]++;
}

static void fill_columns(fm_context *ctx, fm_context *owner_ctx, const sparse_builder *builder)
{
    fm_sparse_bins *sparse = builder->sparse;
    uint32_t *rows = FM_NEW(owner_ctx, uint32_t, sparse->n_entries);
    uint16_t *bins = FM_NEW(owner_ctx, uint16_t, sparse->n_entries);
    for (size_t i = 0, first = 0; i < sparse->n_columns; first += sparse->columns[i++].n_entries) {
        sparse->columns[i].rows = builder->columns[i].rows = rows + first;
        sparse->columns[i].bins = builder->columns[i].bins = bins + first;
    }
    scan_entries(ctx, builder, append_entry);
    sparse->n_entries = 0;
    for (size_t i = 0; i < sparse->n_columns; i++)
        sparse->n_entries += sparse->columns[i].n_entries = builder->columns[i].n_entries;
}

/* Transposes the columns. On entry, `row_ends` holds each row's entry count. */
static void fill_rows(fm_context *ctx, fm_context *owner_ctx, size_t n_rows, uint32_t *row_ends,
                      fm_sparse_bins *sparse)
{
    uint32_t *slots = FM_NEW(owner_ctx, uint32_t, sparse->n_entries);
    uint32_t *slot_columns = FM_NEW(owner_ctx, uint32_t, sparse->n_slots);
    for (size_t row = 0, start = 0; row < n_rows; row++) {
        const uint32_t count = row_ends[row];
        row_ends[row] = (uint32_t)start;
        start += count;
        fm_check_interrupts_at_row(ctx, row);
    }
    for (size_t i = 0; i < sparse->n_columns; i++) {
        const fm_sparse_column column = sparse->columns[i];
        for (size_t k = 0; k < column.n_entries; k++) {
            slots[row_ends[column.rows[k]]++] = fm_get_bin_slot(&column, column.bins[k]);
            fm_check_interrupts_at_row(ctx, k);
        }
        for (size_t k = 0; k < column.n_slots; k++)
            slot_columns[column.first_slot + k] = (uint32_t)i;
        fm_check_interrupts(ctx);
    }
    sparse->row_slots = slots;
    sparse->slot_columns = slot_columns;
}

void fm_bin_sparse_features(fm_context *ctx, fm_context *owner_ctx, const fm_dataset *data,
                            const uint32_t *row_positions, size_t work_bytes,
                            fm_binned_table *table, fm_sparse_bins *sparse)
{
    for (size_t i = 0; i < sparse->n_columns; i++)
        table->features[sparse->columns[i].feature].sparse = &sparse->columns[i];
    sparse_builder builder = {data, row_positions, table, sparse,
                              FM_ZEROS(ctx, column_builder, sparse->n_columns)};
    find_bins(ctx, owner_ctx, &builder);

    fm_dataset_reserve_memory(
        ctx, data, sparse->n_entries * ENTRY_BYTES + data->n_rows * ROW_BYTES + work_bytes);
    uint32_t *row_starts = FM_ZEROS(owner_ctx, uint32_t, data->n_rows + 1);
    builder.row_ends = row_starts + 1;
    fill_columns(ctx, owner_ctx, &builder);
    fm_free(ctx, builder.columns);
    fill_rows(ctx, owner_ctx, data->n_rows, builder.row_ends, sparse);
    sparse->row_starts = row_starts;
    table->sparse = sparse;
}

const fm_dataset *fm_copy_dense_features(fm_context *ctx, const fm_dataset *data,
                                         const fm_binned_table *table)
{
    fm_schema schema = data->schema;
    schema.features = FM_NEW(ctx, fm_feature, (size_t)table->n_features - table->sparse->n_columns);
    schema.n_features = 0;
    int32_t *dense_indexes = FM_NEW(ctx, int32_t, table->n_features);
    for (int32_t j = 0; j < table->n_features; j++) {
        dense_indexes[j] = table->features[j].sparse ? -1 : schema.n_features;
        if (!table->features[j].sparse)
            schema.features[schema.n_features++] = data->schema.features[j];
    }
    const size_t width = (size_t)schema.n_features;
    fm_dataset *dense = fm_dataset_new(ctx, &schema, 0, data->weighted);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_csr_block block = fm_dataset_get_csr_block(ctx, data, index);
        double *x = FM_ZEROS_2D(ctx, double, block.n_rows, width);
        for (size_t row = 0; width && row < block.n_rows; row++)
            for (size_t k = block.row_starts[row]; k < block.row_starts[row + 1]; k++)
                if (block.columns[k] < table->n_features && dense_indexes[block.columns[k]] >= 0)
                    x[row * width + (size_t)dense_indexes[block.columns[k]]] = block.values[k];
        fm_dataset_append(
            dense,
            &(fm_block){
                .n_rows = block.n_rows, .stride = width, .x = x, .y = block.y, .w = block.w});
        fm_release_to_mark(ctx, mark);
    }
    return dense;
}
