/*
 * The PCA accumulator. It buffers wide rows until there are as many rows as features, and from then
 * on sums their moments.
 */
#include <math.h>
#include <string.h>

#include "core/transformers/pca_fit.h"

/* The moments of fewer features are small enough to need no buffering. */
#define MIN_BUFFERED_FEATURES 64

static fm_schema remove_target(const fm_schema *schema)
{
    return (fm_schema){
        .n_features = schema->n_features, .features = schema->features, .task = FM_TRANSFORMATION};
}

static void *create_state(fm_context *ctx, const fm_options *options, const fm_schema *schema)
{
    (void)options;
    fm_pca_state *state = FM_ZEROS(ctx, fm_pca_state, 1);
    state->n_features = (size_t)schema->n_features;
    return state;
}

static void convert_to_moments(fm_context *ctx, fm_pca_state *state, const fm_schema *schema)
{
    FM_ASSERT(!state->moments);
    const fm_block buffered = fm_pca_get_buffered_rows(state);
    state->moments = fm_covariance_accumulator.create(ctx, NULL, schema);
    fm_covariance_accumulator.accumulate(ctx, state->moments, schema, &buffered);
    fm_free(ctx, state->x);
    fm_free(ctx, state->w);
    *state = (fm_pca_state){.moments = state->moments, .n_features = state->n_features};
}

static void buffer_rows(fm_context *ctx, fm_pca_state *state, const fm_block *rows)
{
    const size_t width = state->n_features;
    FM_ASSERT(!state->moments && state->n_rows + rows->n_rows < width);
    if (state->n_rows + rows->n_rows > state->capacity) {
        state->capacity = FM_MIN(width, FM_MAX(2 * state->capacity, state->n_rows + rows->n_rows));
        state->x = fm_realloc(ctx, state->x, state->capacity * width + FM_ROW_PADDING_DOUBLES,
                              sizeof(double));
        state->w = fm_realloc(ctx, state->w, state->capacity, sizeof(double));
    }
    for (size_t r = 0; r < rows->n_rows; r++, state->n_rows++) {
        memcpy(state->x + state->n_rows * width, rows->x + r * rows->stride,
               width * sizeof(double));
        state->w[state->n_rows] = rows->w ? rows->w[r] : 1;
        fm_check_interrupts(ctx);
    }
}

static void accumulate_rows(fm_context *ctx, void *into, const fm_schema *schema,
                            const fm_block *rows)
{
    fm_pca_state *state = into;
    const fm_schema features = remove_target(schema);
    if (!state->moments && (state->n_features < MIN_BUFFERED_FEATURES ||
                            state->n_rows + rows->n_rows >= state->n_features))
        convert_to_moments(ctx, state, &features);
    if (state->moments)
        fm_covariance_accumulator.accumulate(ctx, state->moments, &features, rows);
    else
        buffer_rows(ctx, state, rows);
}

static void merge_states(fm_context *ctx, void *into, const fm_schema *schema, const void *other,
                         const fm_code_maps *maps)
{
    fm_pca_state *state = into;
    const fm_pca_state *from = other;
    if (from->moments) {
        const fm_schema features = remove_target(schema);
        if (!state->moments)
            convert_to_moments(ctx, state, &features);
        fm_covariance_accumulator.merge(ctx, state->moments, &features, from->moments,
                                        &(fm_code_maps){.levels = maps->levels});
    } else if (from->n_rows > 0) {
        fm_block rows = fm_pca_get_buffered_rows(from);
        double *x = fm_memdup(ctx, rows.x, rows.n_rows * rows.stride + FM_ROW_PADDING_DOUBLES,
                              sizeof(double));
        for (double *row = x; row < x + rows.n_rows * rows.stride; row += rows.stride) {
            for (int32_t f = 0; f < schema->n_features; f++)
                if (schema->features[f].role == FM_CATEGORY && !isnan(row[f])) {
                    const int32_t level = maps->levels[f][(int32_t)row[f]];
                    row[f] = level < 0 ? NAN : (double)level;
                }
            fm_check_interrupts(ctx);
        }
        rows.x = x;
        accumulate_rows(ctx, state, schema, &rows);
        fm_free(ctx, x);
    }
}

static void write_state(fm_writer *out, const void *from)
{
    const fm_pca_state *state = from;
    if (state->moments) {
        fm_covariance_accumulator.write(out, state->moments);
        return;
    }
    fm_put_array(out, "pca.weights", FM_F64, state->w, state->n_rows);
    fm_put_array(out, "pca.rows", FM_F64, state->x, state->n_rows * state->n_features);
}

static bool is_valid_encoding(const fm_feature *feature, double value)
{
    if (feature->role != FM_CATEGORY || isnan(value))
        return !isinf(value);
    return value >= 0 && value < feature->n_levels && value == floor(value);
}

static void *read_state(fm_context *ctx, const fm_reader *in, const fm_options *options,
                        const fm_schema *schema)
{
    fm_pca_state *state = create_state(ctx, options, schema);
    if (!fm_find_field(in, "pca.weights")) {
        const fm_schema features = remove_target(schema);
        state->moments = fm_covariance_accumulator.read(ctx, in, options, &features);
        return state;
    }
    fm_block rows = {.stride = state->n_features};
    rows.w = fm_get_array_and_count(in, "pca.weights", FM_F64, &rows.n_rows);
    fm_check_field(in, rows.n_rows > 0 && rows.n_rows < state->n_features, "pca.weights");
    rows.x = fm_get_array(in, "pca.rows", FM_F64, rows.n_rows * rows.stride);
    for (size_t r = 0; r < rows.n_rows; r++) {
        fm_check_field(in, rows.w[r] > 0 && isfinite(rows.w[r]), "pca.weights");
        for (size_t f = 0; f < rows.stride; f++)
            fm_check_field(in, is_valid_encoding(&schema->features[f], rows.x[r * rows.stride + f]),
                           "pca.rows");
        fm_check_interrupts(ctx);
    }
    buffer_rows(ctx, state, &rows);
    return state;
}

const fm_accumulator fm_pca_accumulator = {create_state, accumulate_rows, merge_states, write_state,
                                           read_state};
