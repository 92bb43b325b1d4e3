/*
 * Allocates and fills the binned table. Narrow features are stored row-major in panels of up to
 * FM_PANEL_FEATURES, so that reading one row of a panel touches about one cache line.
 */
#include "core/features/binning.h"

#include <math.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/threads.h"
#include "core/features/bin_edges.h"
#include "core/features/binning_kernels.h"
#include "core/features/binning_sparse.h"

/*
 * The fast layout pads panel rows to a power of two and adds a column-major copy. It is used for up
 * to this many values, if the memory budget allows.
 */
#define MAX_FAST_LAYOUT_VALUES ((size_t)64 << 20)
#define SLOTS_PER_BIN 8
#define CHUNK_ROWS 16384

typedef struct bin_encoder {
    fm_binned_table *table;
    const fm_binning_kernels *kernels;
    fm_bin_lookup_table *lookups;
    uint32_t *order, *row_positions;
    size_t n_narrow, n_panels;
    int32_t *narrow_features;
    uint8_t *panels, *columns;
    uint16_t *wide_columns;
    double *y, *w;
} bin_encoder;

static bool is_wide(const fm_binned_feature *feature)
{
    return feature->n_bins > FM_MAX_NARROW_BINS + 1;
}

static void look_up_bins(const bin_encoder *encoder, int32_t index, const double *x, size_t stride,
                         size_t n, uint16_t *bins)
{
    const fm_binned_feature *feature = &encoder->table->features[index];
    x += index;
    if (!feature->is_categorical) {
        encoder->kernels->look_up_bins(&encoder->lookups[index], x, stride, n, bins);
        return;
    }
    for (size_t i = 0; i < n; i++)
        bins[i] = x[i * stride] >= 0 ? (uint16_t)(x[i * stride] + 1) : FM_NULL_BIN;
}

/* The slot count is limited by n_rows to bound the setup cost. One slot means a full search. */
static fm_bin_lookup_table build_lookup_table(fm_context *ctx, const fm_binned_feature *feature,
                                              size_t n_rows)
{
    size_t last_bin = (size_t)feature->n_bins - 1;
    fm_bin_lookup_table lookup = {.upper_bounds = feature->bin_upper_bounds};
    size_t n_slots = FM_MIN(n_rows / 16, last_bin * SLOTS_PER_BIN) + 1;
    if (last_bin > 2 && n_slots > 1) {
        double scale = (double)n_slots /
                       (feature->bin_upper_bounds[last_bin - 1] - feature->bin_upper_bounds[1]);
        lookup.origin = feature->bin_upper_bounds[1];
        lookup.scale = isfinite(scale) ? scale : 0;
    }
    lookup.last_slot = lookup.scale > 0 ? (double)n_slots - 1 : 0;

    uint16_t *starts = FM_ZEROS(ctx, uint16_t, n_slots + 1);
    for (size_t bin = 1; bin < last_bin; bin++)
        starts[fm_get_lookup_slot(&lookup, feature->bin_upper_bounds[bin]) + 1]++;
    lookup.search_length = 1;
    for (size_t slot = 1; slot <= n_slots; slot++) {
        lookup.search_length = FM_MAX(lookup.search_length, (size_t)starts[slot] + 1);
        starts[slot] += starts[slot - 1];
    }
    /* All searches have the same length, so clamp each start to keep them within upper_bounds. */
    for (size_t slot = 0; last_bin && slot < n_slots; slot++)
        starts[slot] = (uint16_t)FM_MIN(starts[slot], last_bin - lookup.search_length);
    lookup.slot_starts = starts;
    return lookup;
}

static void encode_tile(const bin_encoder *encoder, const double *x, size_t x_stride,
                        const uint32_t *row_positions, size_t n)
{
    FM_ASSERT(n <= FM_LOOKUP_ROWS);
    const fm_binned_table *table = encoder->table;
    size_t stride = table->stride;
    uint16_t bins[FM_LOOKUP_ROWS];
    uint8_t tile[FM_LOOKUP_ROWS][FM_PANEL_FEATURES];
    for (size_t panel = 0; panel < encoder->n_panels; panel++) {
        uint8_t *panel_data = encoder->panels + panel * stride * table->n_rows;
        size_t width = FM_MIN(stride, encoder->n_narrow - panel * stride);
        for (size_t j = 0; j < width; j++) {
            int32_t feature = encoder->narrow_features[panel * stride + j];
            look_up_bins(encoder, feature, x, x_stride, n, bins);
            for (size_t i = 0; i < n; i++)
                tile[i][j] = (uint8_t)bins[i];
        }
        for (size_t i = 0; i < n; i++)
            memcpy(panel_data + row_positions[i] * stride, tile[i], width);
    }
    uint16_t *column = encoder->wide_columns;
    for (int32_t feature = 0; feature < table->n_features; feature++) {
        if (!is_wide(&table->features[feature]))
            continue;
        look_up_bins(encoder, feature, x, x_stride, n, bins);
        for (size_t i = 0; i < n; i++)
            column[row_positions[i]] = bins[i];
        column += table->n_rows;
    }
}

static void encode_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const bin_encoder *encoder = arg;
    const uint32_t *row_positions = encoder->row_positions + block->first;
    (void)part;
    for (size_t first = 0; first < block->n_rows; first += FM_LOOKUP_ROWS) {
        encode_tile(encoder, block->x + first * block->stride, block->stride, row_positions + first,
                    FM_MIN(FM_LOOKUP_ROWS, block->n_rows - first));
        fm_check_interrupts(ctx);
    }
    for (size_t i = 0; i < block->n_rows; i++)
        encoder->y[row_positions[i]] = block->y[i];
    for (size_t i = 0; encoder->w && i < block->n_rows; i++)
        encoder->w[row_positions[i]] = block->w ? block->w[i] : 1;
}

static void copy_to_columns(fm_context *ctx, void *arg, size_t chunk)
{
    const bin_encoder *encoder = arg;
    size_t n_rows = encoder->table->n_rows, stride = encoder->table->stride;
    size_t first = chunk * CHUNK_ROWS, end = FM_MIN(first + CHUNK_ROWS, n_rows);
    for (size_t j = 0; j < encoder->n_narrow; j++) {
        const uint8_t *bin_data = encoder->table->features[encoder->narrow_features[j]].bin_data;
        uint8_t *column = encoder->columns + j * n_rows;
        for (size_t row = first; row < end; row++)
            column[row] = bin_data[row * stride];
        fm_check_interrupts(ctx);
    }
}

static void invert_order(fm_context *ctx, void *arg, size_t chunk)
{
    const bin_encoder *encoder = arg;
    size_t first = chunk * CHUNK_ROWS, end = FM_MIN(first + CHUNK_ROWS, encoder->table->n_rows);
    (void)ctx;
    for (size_t i = first; i < end; i++)
        encoder->row_positions[encoder->order[i]] = (uint32_t)i;
}

/* Sets n_panels and the table's strides. Returns the size of the table in bytes. */
static size_t compute_panel_layout(bin_encoder *encoder, bool use_fast_layout, bool weighted)
{
    fm_binned_table *table = encoder->table;
    encoder->n_panels = (encoder->n_narrow + FM_PANEL_FEATURES - 1) / FM_PANEL_FEATURES;
    size_t stride =
        encoder->n_panels ? (encoder->n_narrow + encoder->n_panels - 1) / encoder->n_panels : 1;
    while (use_fast_layout && (stride & (stride - 1)))
        stride++;
    FM_ASSERT(stride <= FM_PANEL_FEATURES);
    table->stride = stride;
    table->column_stride = use_fast_layout ? 1 : stride;
    size_t n_wide = (size_t)table->n_features - encoder->n_narrow;
    return table->n_rows * (encoder->n_panels * stride + (use_fast_layout ? encoder->n_narrow : 0) +
                            n_wide * sizeof(uint16_t) + (weighted ? 2 : 1) * sizeof(double));
}

/* Allocates the table's arrays on `owner_ctx`, and points each feature into them. */
static void allocate_bin_data(fm_context *ctx, fm_context *owner_ctx, const fm_dataset *data,
                              bin_encoder *encoder, size_t work_bytes)
{
    fm_binned_table *table = encoder->table;
    for (int32_t j = 0; j < table->n_features; j++)
        if (!is_wide(&table->features[j]))
            encoder->narrow_features[encoder->n_narrow++] = j;
    size_t n_rows = table->n_rows, n_wide = (size_t)table->n_features - encoder->n_narrow;
    bool use_fast_layout = encoder->n_narrow * n_rows <= MAX_FAST_LAYOUT_VALUES;
    size_t bytes = compute_panel_layout(encoder, use_fast_layout, data->weighted) + work_bytes;
    fm_dataset_reserve_memory(ctx, data, bytes);
    use_fast_layout = use_fast_layout && fm_get_available_memory(ctx) >= bytes;
    compute_panel_layout(encoder, use_fast_layout, data->weighted);

    size_t stride = table->stride;
    encoder->panels =
        FM_NEW(owner_ctx, uint8_t, n_rows * encoder->n_panels * stride + FM_PANEL_FEATURES);
    encoder->columns = use_fast_layout ? fm_alloc(owner_ctx, n_rows, encoder->n_narrow) : NULL;
    encoder->wide_columns = fm_alloc(owner_ctx, n_rows, n_wide * sizeof(uint16_t));
    table->y = encoder->y = FM_NEW(owner_ctx, double, n_rows);
    table->w = encoder->w = data->weighted ? FM_NEW(owner_ctx, double, n_rows) : NULL;

    size_t narrow_index = 0, wide_index = 0;
    for (int32_t j = 0; j < table->n_features; j++) {
        fm_binned_feature *feature = &table->features[j];
        if (is_wide(feature)) {
            feature->wide_bin_data = encoder->wide_columns + wide_index++ * n_rows;
            continue;
        }
        feature->bin_data =
            encoder->panels + narrow_index / stride * stride * n_rows + narrow_index % stride;
        feature->column_bin_data =
            use_fast_layout ? encoder->columns + narrow_index * n_rows : feature->bin_data;
        narrow_index++;
    }
}

static size_t count_chunks(size_t n_rows)
{
    return (n_rows + CHUNK_ROWS - 1) / CHUNK_ROWS;
}

/* Fills `table` with all features of `data`, as dense ones. Frees `row_positions`. */
static void bin_dense_features(fm_context *ctx, fm_context *owner_ctx, const fm_dataset *data,
                               uint32_t *row_positions, size_t work_bytes, fm_binned_table *table)
{
    int32_t n_features = data->schema.n_features;
    bin_encoder encoder = {.table = table, .row_positions = row_positions};
    fm_find_bins(ctx, data, encoder.row_positions, table);
    for (int32_t j = 0; owner_ctx != ctx && j < n_features; j++) {
        fm_binned_feature *feature = &table->features[j];
        if (feature->bin_upper_bounds)
            feature->bin_upper_bounds = fm_memdup(owner_ctx, feature->bin_upper_bounds,
                                                  (size_t)feature->n_bins, sizeof(double));
    }

    encoder.kernels = FM_KERNELS(ctx, fm_binning);
    encoder.lookups = FM_NEW(ctx, fm_bin_lookup_table, n_features);
    for (int32_t j = 0; j < n_features; j++) {
        if (!table->features[j].is_categorical)
            encoder.lookups[j] = build_lookup_table(ctx, &table->features[j], data->n_rows);
        fm_check_interrupts(ctx);
    }
    encoder.narrow_features = FM_NEW(ctx, int32_t, n_features);
    allocate_bin_data(ctx, owner_ctx, data, &encoder, work_bytes);
    fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 0), encode_block, &encoder);
    fm_free(ctx, encoder.row_positions);
    if (encoder.columns)
        fm_parallel_for(ctx, count_chunks(data->n_rows), copy_to_columns, &encoder);
}

/* Bins the features of `table` that are not sparse, from a copy of only their columns. */
static void bin_remaining_features(fm_context *ctx, fm_context *owner_ctx, const fm_dataset *data,
                                   uint32_t *row_positions, size_t work_bytes,
                                   fm_binned_table *table)
{
    fm_context *copy_ctx = fm_context_create_child(ctx);
    const fm_dataset *copy = fm_copy_dense_features(copy_ctx, data, table);
    fm_binned_table dense = *table;
    dense.n_features = copy->schema.n_features;
    dense.features = FM_ZEROS(copy_ctx, fm_binned_feature, dense.n_features);
    bin_dense_features(ctx, owner_ctx, copy, row_positions, work_bytes, &dense);
    for (int32_t j = 0, next = 0; j < table->n_features; j++)
        if (!table->features[j].sparse)
            table->features[j] = dense.features[next++];
    dense.n_features = table->n_features;
    dense.features = table->features;
    *table = dense;
    fm_free(ctx, copy_ctx);
}

static fm_binned_table *build_binned_table(fm_context *ctx, fm_context *owner_ctx,
                                           const fm_dataset *data, int32_t max_bins,
                                           size_t work_bytes)
{
    int32_t n_features = data->schema.n_features;
    fm_binned_table *table = FM_NEW(owner_ctx, fm_binned_table, 1);
    *table =
        (fm_binned_table){.n_rows = data->n_rows, .n_features = n_features, .max_bins = max_bins};
    table->features = FM_ZEROS(owner_ctx, fm_binned_feature, n_features);

    fm_dataset_reserve_memory(ctx, data, data->n_rows * FM_SHUFFLE_ROW_BYTES);
    bin_encoder encoder = {.table = table,
                           .order = fm_dataset_compute_shuffle(ctx, data, FM_BINNING_SHUFFLE_SEED)};
    encoder.row_positions = FM_NEW(ctx, uint32_t, data->n_rows);
    fm_parallel_for(ctx, count_chunks(data->n_rows), invert_order, &encoder);
    fm_free(ctx, encoder.order);

    fm_sparse_bins *sparse = fm_choose_sparse_features(ctx, owner_ctx, data);
    if (sparse) {
        fm_bin_sparse_features(ctx, owner_ctx, data, encoder.row_positions, work_bytes, table,
                               sparse);
        bin_remaining_features(ctx, owner_ctx, data, encoder.row_positions, work_bytes, table);
    } else {
        bin_dense_features(ctx, owner_ctx, data, encoder.row_positions, work_bytes, table);
    }
    return table;
}

const fm_binned_table *fm_bin_dataset(fm_context *ctx, const fm_dataset *data, fm_fit_cache *cache,
                                      int32_t max_bins, size_t work_bytes)
{
    FM_ASSERT(max_bins > 0 && max_bins <= FM_MAX_BINS);
    const fm_binned_table *cached = cache ? cache->value : NULL;
    if (cached && cached->max_bins == max_bins)
        return cached;
    if (cached || !cache)
        return build_binned_table(ctx, ctx, data, max_bins, work_bytes);
    cache->value = build_binned_table(ctx, cache->ctx, data, max_bins, work_bytes);
    return cache->value;
}
