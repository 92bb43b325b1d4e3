/* Loading, applying and describing a PCA stage. */
#include "core/transformers/pca.h"

#include <math.h>

#include "core/data/store_kernels.h"
#include "core/transformers/pca_fit.h"

#define STACK_BUFFER_DOUBLES ((size_t)2048)
#define BATCH_ROWS ((size_t)64)
#define MAX_SUMMARY_COMPONENTS ((size_t)20)
#define MAX_SUMMARY_LOADING_COLUMNS 5
#define MAX_SUMMARY_TERMS ((size_t)30)

static void load_pca(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    fm_pca *pca = FM_NEW(ctx, fm_pca, 1);
    const fm_design *design = pca->design = fm_design_read(in, stage->input);
    const size_t n = pca->n_terms = (size_t)design->n_terms;
    const size_t k = pca->n_components =
        (size_t)fm_get_integer(in, "info.components", 1, design->n_terms);
    pca->components = fm_get_finite_array(in, "components", k * n);
    pca->variances = fm_get_finite_array(in, "variances", k);
    pca->variance_ratios = fm_get_finite_array(in, "info.explained_variance_ratio", k);
    pca->whiten = fm_get_bool(in, "whiten");

    pca->packed = fm_pack_matrix(ctx, n, k, fm_view_transposed(pca->components, n));
    pca->offsets = FM_NEW(ctx, double, 2 * k + n);
    pca->factors = pca->offsets + k;
    double *mean = pca->factors + k;
    for (size_t t = 0; t < n; t++)
        mean[t] = (design->mean[t] - design->center[t]) / design->scale[t];
    fm_multiply_matrices(ctx, 1, k, n, 1, fm_view_rows(mean, n), pca->packed, 0, pca->offsets, k);
    for (size_t c = 0; c < k; c++) {
        const double variance = pca->variances[c];
        fm_check_field(in, variance >= 0, "variances");
        pca->factors[c] = !pca->whiten ? 1 : variance > 0 ? 1 / sqrt(variance) : 0;
    }
    stage->body = pca;
    stage->row_cost += (double)(n * k) / 8;
}

/* Every component depends on every input, so no output has a single source. */
static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_pca *pca = stage->body;
    const size_t n_inputs = (size_t)stage->input->n_features;
    fm_stage_outputs outputs = {.schema = *stage->input,
                                .first_output = FM_ZEROS(ctx, int32_t, n_inputs + 1),
                                .is_passthrough = FM_ZEROS(ctx, bool, n_inputs)};
    outputs.schema.n_features = (int32_t)pca->n_components;
    outputs.schema.features = fm_make_numeric_schema(ctx, outputs.schema.n_features, "pc").features;
    return outputs;
}

static void project_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                         size_t n_rows, double *out)
{
    const fm_pca *pca = stage->body;
    const size_t n = pca->n_terms, k = pca->n_components, batch_rows = FM_MIN(n_rows, BATCH_ROWS);
    double stack_buffer[STACK_BUFFER_DOUBLES];
    double *terms = batch_rows * n <= STACK_BUFFER_DOUBLES ? stack_buffer
                                                           : FM_NEW_2D(ctx, double, batch_rows, n);
    for (size_t first = 0; first < n_rows; first += batch_rows) {
        const size_t count = FM_MIN(batch_rows, n_rows - first);
        double *row = out + first * k;
        fm_design_expand(ctx, pca->design, x + first * stride, stride, count, terms, n);
        fm_multiply_matrices(ctx, count, k, n, 1, fm_view_rows(terms, n), pca->packed, 0, row, k);
        for (size_t r = 0; r < count; r++, row += k)
            for (size_t c = 0; c < k; c++)
                row[c] = (row[c] - pca->offsets[c]) * pca->factors[c];
        if (!FM_KERNELS(ctx, fm_store)->are_all_finite(out + first * k, count * k))
            fm_fail(ctx, FM_DATA_EXCEPTION,
                    "Look for a value far outside the range of the training rows.",
                    "the principal components of this row overflow");
    }
}

double *fm_pca_inverse_transform(fm_context *ctx, const fm_pca *pca, const double *components)
{
    const size_t n = pca->n_terms;
    double *terms = FM_ZEROS(ctx, double, n);
    for (size_t c = 0; c < pca->n_components; c++) {
        fm_axpy(ctx, n, components[c] * (pca->whiten ? sqrt(pca->variances[c]) : 1),
                pca->components + c * n, terms);
        fm_check_interrupts(ctx);
    }
    for (size_t t = 0; t < n; t++)
        terms[t] = pca->design->mean[t] + terms[t] * pca->design->scale[t];
    return terms;
}

fm_json fm_pca_list_loadings(fm_context *ctx, const fm_pca *pca)
{
    const size_t n = pca->n_terms;
    const char **names = FM_NEW(ctx, const char *, n);
    for (size_t t = 0; t < n; t++)
        names[t] = fm_design_get_term_name(ctx, pca->design, (int32_t)t);
    fm_json rows = FM_ARRAY;
    for (size_t c = 0; c < pca->n_components; c++) {
        for (size_t t = 0; t < n; t++)
            FM_ADD_ROW(ctx, &rows, fm_json_make_number((double)c + 1), fm_json_make_text(names[t]),
                       fm_json_make_number(pca->components[c * n + t]),
                       fm_json_make_number(pca->variances[c]),
                       fm_json_make_number(pca->variance_ratios[c]));
        fm_check_interrupts(ctx);
    }
    return rows;
}

static void summarize_loadings(const fm_pca *pca, fm_text *out)
{
    const size_t n_terms = FM_MIN(pca->n_terms, MAX_SUMMARY_TERMS);
    const size_t n_components = FM_MIN(pca->n_components, MAX_SUMMARY_LOADING_COLUMNS);
    const char *names[MAX_SUMMARY_TERMS];
    int width = fm_compute_display_width("Loadings");
    for (size_t t = 0; t < n_terms; t++) {
        names[t] = fm_design_get_term_name(out->ctx, pca->design, (int32_t)t);
        width = FM_MAX(width, fm_compute_display_width(names[t]));
    }
    fm_text_append_padded(out, "Loadings", -width);
    for (size_t c = 0; c < n_components; c++)
        fm_text_printf(out, "      pc%zu", c + 1);
    for (size_t t = 0; t < n_terms; t++) {
        fm_text_append(out, "\n");
        fm_text_append_padded(out, names[t], -width);
        for (size_t c = 0; c < n_components; c++)
            fm_text_printf(out, "%9.4f", pca->components[c * pca->n_terms + t]);
    }
    if (n_terms < pca->n_terms || n_components < pca->n_components)
        fm_text_append(out, "\nml_components() lists the rest.");
    fm_text_append(out, "\n");
}

static void summarize_pca(const fm_stage *stage, fm_text *out)
{
    const fm_pca *pca = stage->body;
    double cumulative = 0;
    fm_text_append(out, "Component          SD    Share  Cumulative\n");
    for (size_t c = 0; c < pca->n_components; c++) {
        cumulative += pca->variance_ratios[c];
        if (c < MAX_SUMMARY_COMPONENTS - 1 || c + 1 == pca->n_components)
            fm_text_printf(out, "pc%-7zu%12.5g%9.4f%12.4f\n", c + 1, sqrt(pca->variances[c]),
                           pca->variance_ratios[c], cumulative);
        else if (c == MAX_SUMMARY_COMPONENTS - 1)
            fm_text_append(out, "...\n");
    }
    fm_text_append(out, "\n");
    summarize_loadings(pca, out);
}

const fm_transformer fm_pca_transformer = {.name = "pca",
                                           .check_options = fm_pca_check_options,
                                           .fit = fm_pca_fit_stage,
                                           .load = load_pca,
                                           .build_output_schema = build_output_schema,
                                           .apply = project_rows,
                                           .cache_options = (const char *const[]){NULL},
                                           .adjust_training_rows = fm_pca_quantize_components,
                                           .derive_config = fm_pca_derive_config,
                                           .summarize = summarize_pca,
                                           .output_noun = "components"};
