/*
 * Chooses the number of principal components and stores them, and fits the stage of the option
 * `pca`.
 *
 * In a reproducible fit (see fm_stage_fit), the transformed rows depend only on the set of input
 * rows: these are summed in a canonical order, and the components are then quantized.
 */
#include "core/transformers/pca_fit.h"

#include <math.h>
#include <string.h>

#include "core/data/shuffle.h"
#include "core/transformers/pca.h"

/* Rows per call of the accumulator. It is fixed, because the rounding of the sums depends on it. */
#define BATCH_ROWS ((size_t)256)
#define MIN_WINDOW_BYTES ((size_t)1 << 20)
#define IN_MEMORY_WINDOW_COUNT 8
/* The quantization step is about 2^-QUANTIZATION_BITS standard deviations of the component. */
#define QUANTIZATION_BITS 36
/* In steps. It keeps 0 off the grid's points and midpoints, and makes the grid asymmetric. */
#define QUANTIZATION_OFFSET 0.3

void fm_pca_check_component_option(fm_context *ctx, const fm_options *options, const char *name)
{
    const double value = fm_option_get_number(options, name, 1);
    if (value > 1 && value != floor(value))
        fm_fail(ctx, FM_INVALID_PARAMETER, "It must be an integer, or a fraction below 1.",
                "invalid value for option \"%s\": %g", name, value);
}

void fm_pca_check_options(fm_context *ctx, const fm_options *options)
{
    fm_pca_check_component_option(ctx, options, "pca");
}

static size_t count_components_to_compute(fm_context *ctx, const fm_pca_params *params,
                                          size_t n_terms, size_t n_rows)
{
    const size_t max_components = FM_MIN(n_terms, n_rows);
    if (max_components == 0) /* only from an inconsistent stored state */
        fm_fail(ctx, FM_DATA_EXCEPTION, "Train on more rows.",
                "there are no terms or no rows to decompose");
    if (params->n_components > (double)max_components)
        fm_fail(ctx, FM_DATA_EXCEPTION,
                fm_format(ctx, "Ask for at most %zu, or for a fraction of the variance.",
                          max_components),
                "option \"%s\" asks for %.0f components, but the data have only %zu %s%s",
                params->option_name, params->n_components, max_components,
                max_components == n_terms ? "term" : "row", max_components == 1 ? "" : "s");
    const size_t count = params->n_components >= 1 ? (size_t)params->n_components : max_components;
    if (count * n_terms * sizeof(double) > FM_MAX_MODEL_BYTES)
        fm_fail(ctx, FM_LIMIT_EXCEEDED,
                fm_format(ctx, "Set \"%s\" to a count of at most %zu.", params->option_name,
                          FM_MAX_MODEL_BYTES / sizeof(double) / n_terms * 9 / 10),
                "%zu components of %zu terms would exceed the model size limit of %zu MB", count,
                n_terms, FM_MAX_MODEL_BYTES >> 20);
    return count;
}

static size_t count_components_to_keep(const fm_pca_params *params, const fm_spectrum *spectrum)
{
    const bool is_fraction = params->n_components > 0 && params->n_components < 1;
    size_t count = 1;
    for (double explained = spectrum->values[0]; count < spectrum->n_components; count++) {
        if (is_fraction && explained >= params->n_components * spectrum->total_variance)
            break;
        if ((is_fraction || params->drop_constant) && spectrum->values[count] == 0)
            break;
        explained += spectrum->values[count];
    }
    return count;
}

size_t fm_pca_write_components(fm_context *ctx, const fm_pca_params *params,
                               const fm_schema *schema, const fm_pca_state *state, fm_writer *out)
{
    const fm_block buffered = fm_pca_get_buffered_rows(state);
    const fm_profile profile = state->moments
                                   ? fm_moments_compute_profile(ctx, state->moments, schema)
                                   : fm_profile_block(ctx, schema, &buffered);
    const fm_design *design = fm_design_new(
        ctx, schema, &profile, FM_DESIGN_CENTER | (params->standardize ? FM_DESIGN_SCALE : 0));
    const size_t n = (size_t)design->n_terms;
    const size_t n_rows = state->moments ? params->n_rows : buffered.n_rows;
    const fm_spectrum spectrum = fm_pca_compute_spectrum(
        ctx, state, design, count_components_to_compute(ctx, params, n, n_rows));
    const size_t count = count_components_to_keep(params, &spectrum);
    FM_ASSERT(count >= 1 && count <= n);

    fm_design_write(out, design);
    fm_put_array(out, "components", FM_F64, spectrum.vectors, count * n);
    fm_put_bool(out, "whiten", params->whiten);
    fm_put_integer(out, "info.components", (int64_t)count);
    double *ratios = fm_put_zeros(out, "info.explained_variance_ratio", FM_F64, count);
    for (size_t c = 0; spectrum.total_variance > 0 && c < count; c++)
        ratios[c] = fmin(1, spectrum.values[c] / spectrum.total_variance);
    /* Weights are frequencies, so the correction applies if they sum to at least 2. */
    const double bessel_correction =
        profile.weight >= 2 ? profile.weight / (profile.weight - 1) : 1;
    double *variances = fm_put_zeros(out, "variances", FM_F64, count);
    for (size_t c = 0; c < count; c++)
        variances[c] = spectrum.values[c] * bessel_correction;
    return count;
}

/* The number of rows to copy per scan, in whole batches. A smaller budget only adds scans. */
static size_t choose_window_rows(fm_context *ctx, const fm_dataset *data)
{
    const size_t row_bytes = ((size_t)data->schema.n_features + 2) * sizeof(double);
    size_t bytes = data->n_rows * row_bytes;
    if (fm_dataset_is_in_memory(data))
        bytes = FM_MAX(bytes / IN_MEMORY_WINDOW_COUNT, MIN_WINDOW_BYTES);
    else
        fm_dataset_reserve_memory(ctx, data, 2 * bytes);
    bytes = FM_MIN(bytes, fm_get_available_memory(ctx) / 2);
    return FM_MIN((bytes / row_bytes / BATCH_ROWS + 1) * BATCH_ROWS, data->n_rows);
}

/* Adds the rows in the order of their hashes, whether they are in memory or spilled. */
static const fm_pca_state *accumulate_in_hash_order(fm_context *ctx, const fm_dataset *data)
{
    fm_context *state_ctx = fm_context_create_child(ctx);
    void *state = fm_pca_accumulator.create(state_ctx, NULL, &data->schema);
    const fm_mark mark = fm_get_mark(ctx);
    fm_dataset_reserve_memory(ctx, data, data->n_rows * FM_SHUFFLE_ROW_BYTES);
    const uint32_t *indexes = fm_compute_shuffled_indexes(ctx, data, 0);
    const size_t window_rows = choose_window_rows(ctx, data);
    const fm_row_buffer buffer = fm_allocate_row_buffer(ctx, data, window_rows);
    for (size_t first = 0; first < data->n_rows; first += window_rows) {
        const fm_block window = fm_copy_shuffled_range(
            ctx, data, indexes, first, FM_MIN(window_rows, data->n_rows - first), buffer);
        for (size_t row = 0; row < window.n_rows; row += BATCH_ROWS) {
            const fm_block batch =
                fm_slice_block(&window, row, FM_MIN(BATCH_ROWS, window.n_rows - row));
            fm_pca_accumulator.accumulate(state_ctx, state, &data->schema, &batch);
        }
    }
    fm_release_to_mark(ctx, mark);
    return state;
}

void fm_pca_fit_stage(fm_stage_fit *fit)
{
    const fm_dataset *data = fit->data;
    const fm_options *options = &fit->config->options;
    const fm_schema schema = {.n_features = data->schema.n_features,
                              .features = data->schema.features,
                              .task = FM_TRANSFORMATION,
                              .target = ""};
    const fm_pca_state *state =
        fit->is_reproducible ? accumulate_in_hash_order(fit->ctx, data)
                             : fm_accumulate_dataset(fit->ctx, &fm_pca_accumulator, NULL, data);
    const fm_pca_params params = {
        .option_name = "pca",
        .n_components = fm_option_get_number(options, "pca", 0),
        .standardize = !fm_learner_has_capability(fit->config->learner, FM_STANDARDIZES) ||
                       fm_option_get_bool(options, "standardize"),
        .drop_constant = true,
        .n_rows = data->n_rows};
    fm_pca_write_components(fit->ctx, &params, &schema, state, fit->out);
}

/*
 * Scoring projects a row on the session's instruction set, so its rounding varies. Discrete columns
 * give rows that tie, or lie halfway between others, up to that rounding. A grid far coarser than
 * the rounding merges the ties, and moves thresholds and distances off the exact midpoints.
 */
void fm_pca_quantize_components(const fm_stage_fit *fit, const fm_stage *stage,
                                const fm_block *rows, double *components)
{
    if (!fit->is_reproducible)
        return;
    const fm_pca *pca = stage->body;
    const size_t width = pca->n_components;
    const double *variances = pca->variances;
    for (size_t c = 0; c < width; c++) {
        if (variances[c] == 0)
            continue;
        const double step = ldexp(1, ilogb(sqrt(variances[c])) - QUANTIZATION_BITS);
        for (size_t i = c; i < rows->n_rows * width; i += width) {
            const double steps = components[i] / step - QUANTIZATION_OFFSET;
            if (fabs(steps) < 0x1p52)
                components[i] = (rint(steps) + QUANTIZATION_OFFSET) * step;
        }
    }
}

/* The transformed rows already include the class weights, and components are not standardized. */
const fm_train_config *fm_pca_derive_config(fm_context *ctx, const fm_train_config *config)
{
    fm_json *options = FM_NEW(ctx, fm_json, 1);
    const fm_json *specified = &config->options.specified;
    *options = FM_OBJECT;
    for (uint32_t i = 0; i < specified->count; i++) {
        const fm_json *item = &specified->items[i];
        if (strcmp(item->key, "pca") != 0 && strcmp(item->key, "class_weight") != 0)
            fm_json_add(ctx, options, item->key, *item);
    }
    if (fm_learner_has_capability(config->learner, FM_STANDARDIZES))
        fm_json_set(ctx, options, "standardize", fm_json_make_bool(false));
    return fm_train_config_parse(ctx, config->registry, config->learner, options);
}
