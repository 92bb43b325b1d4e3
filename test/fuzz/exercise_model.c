/* Scores, explains, describes and exports a decoded model. None of these may crash. */
#include "fuzz.h"

#include <float.h>
#include <string.h>

#include "core/algorithms/linear/model.h"
#include "core/algorithms/neighbors/model.h"
#include "core/algorithms/pca/model.h"
#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/node_table.h"
#include "core/inspect/explain.h"
#include "core/interchange/export.h"
#include "core/model/encodings.h"
#include "core/plot/plots.h"
#include "core/registry/models.h"

/* More than the SIMD width, and not a multiple of it. */
#define N_ROWS 19

/* NULL, nothing, the first and last elements, or the largest values. */
static double build_sparse_cell(fm_heap *heap, const fm_feature *feature, int32_t variant)
{
    const float value = variant % 4 == 3 ? FLT_MAX : 1;
    const fm_sparse_entry entries[] = {{0, value}, {feature->n_levels - 1, -value}};
    const size_t count =
        variant % 4 == 1 ? 0 : FM_MIN(FM_LENGTH(entries), (size_t)feature->n_levels);
    return variant % 4 ? fm_heap_add_value(heap, (fm_bytes){entries, count * sizeof *entries})
                       : NAN;
}

static double build_string_cell(fm_heap *heap, int32_t variant)
{
    static const char *const strings[] = {"", "good fast delivery", "late late late, broken!",
                                          "配送が遅い 배송 ÉTÉ", "\xff\xe3\x81"};
    const char *string = strings[variant % FM_LENGTH(strings)];
    return variant % 6 ? fm_heap_add_value(heap, (fm_bytes){string, strlen(string)}) : NAN;
}

/* Rows with every class of encoded value: levels, unseen levels, NULL and extremes. */
static double *build_test_rows(fm_context *ctx, const fm_schema *schema)
{
    static const double numbers[] = {0, 1, -0.5, NAN, DBL_MAX, -DBL_MAX, 1e-300};
    double *x = FM_ZEROS(ctx, double, (size_t)N_ROWS * schema->n_features + 8);
    fm_heap heap = {ctx};
    for (int32_t i = 0; i < N_ROWS; i++)
        for (int32_t f = 0; f < schema->n_features; f++) {
            const fm_feature *feature = &schema->features[f];
            int32_t variant = i + i / 7 * f, level = variant % (feature->n_levels + 2);
            double *cell = &x[(size_t)i * schema->n_features + f];
            if (feature->role == FM_NUMBER)
                *cell = numbers[variant % FM_LENGTH(numbers)];
            else if (feature->role == FM_SPARSE)
                *cell = build_sparse_cell(&heap, feature, variant);
            else if (feature->role == FM_STRING)
                *cell = build_string_cell(&heap, variant);
            else if (level < feature->n_levels)
                *cell = level;
            else
                *cell =
                    feature->role == FM_CATEGORY && level == feature->n_levels ? FM_UNSEEN : NAN;
        }
    return x;
}

static void score_rows(fm_context *ctx, const fm_model *model, const double *x, fm_output output)
{
    size_t width = fm_get_output_width(model, output);
    fm_model_score(ctx, model, x, model->schema.n_features, 1, output, FM_NEW(ctx, double, width));
    double *out = FM_NEW_2D(ctx, double, N_ROWS, width);
    fm_model_score(ctx, model, x, model->schema.n_features, N_ROWS, output, out);
    if (output == FM_RESPONSE && model->schema.task == FM_CLASSIFICATION)
        assert_in_range(fm_find_most_probable_class(&model->schema, out), 0,
                        model->schema.n_classes - 1);
}

static void inspect_estimator(fm_context *ctx, const fm_model *model, const double *x)
{
    const fm_model *estimator = model->estimator;
    if (estimator->kind == &fm_linear_kind) {
        fm_linear_list_coefficients(ctx, estimator);
        fm_compute_prediction_interval(ctx, model, x, 0.95, &(fm_critical_value_cache){0});
    } else if (estimator->kind == &fm_ensemble_kind) {
        if (fm_ensemble_get_tree_count(estimator))
            fm_build_tree_node_rows(ctx, estimator, fm_ensemble_get_tree_count(estimator) - 1);
        fm_build_pruning_rows(ctx, estimator);
    } else if (estimator->kind == &fm_neighbors_kind) {
        fm_find_neighbors(ctx, model, x, fm_model_find_field(model, "neighbors.keys") != NULL);
    }
}

/* Each operation may fail without preventing the others. */
enum {
    SCORE_RESPONSE,
    SCORE_DECISION,
    DESCRIBE,
    SUMMARIZE,
    RANK_FEATURES,
    LIST_HISTORY,
    LIST_ENCODINGS,
    EXPLAIN,
    EXPLAIN_TERMS,
    INSPECT_ESTIMATOR,
    LIST_LOADINGS,
    EXPORT,
    PLOT = EXPORT + 3,
    N_OPERATIONS = PLOT + 5
};

typedef struct model_operation {
    const fm_model *model;
    int operation;
} model_operation;

static void run_operation(fm_context *ctx, void *arg)
{
    static const char *const formats[] = {"json", "sql", "dot"};
    static const char *const plots[] = {"tree", "importance", "coefficients", "history",
                                        "variance"};
    const fm_model *model = ((const model_operation *)arg)->model;
    int operation = ((const model_operation *)arg)->operation;
    const double *x = build_test_rows(ctx, &model->schema);
    if (operation == SCORE_RESPONSE)
        score_rows(ctx, model, x, FM_RESPONSE);
    else if (operation == SCORE_DECISION && model->schema.task != FM_TRANSFORMATION)
        score_rows(ctx, model, x, FM_DECISION);
    else if (operation == DESCRIBE)
        fm_model_describe(ctx, model, fuzz_parse_json);
    else if (operation == SUMMARIZE)
        fm_model_summarize(ctx, model);
    else if (operation == RANK_FEATURES)
        fm_model_compute_importance(ctx, model);
    else if (operation == LIST_HISTORY)
        fm_model_list_history(ctx, model);
    else if (operation == EXPLAIN)
        fm_explain_row(ctx, model, x + (size_t)8 * model->schema.n_features);
    else if (operation == EXPLAIN_TERMS)
        fm_explain_terms(ctx, model, x + (size_t)2 * model->schema.n_features);
    else if (operation == LIST_ENCODINGS)
        fm_list_encodings(ctx, (fm_stage_list){&model->schema, model->stages, model->n_stages});
    else if (operation == INSPECT_ESTIMATOR)
        inspect_estimator(ctx, model, x);
    else if (operation == LIST_LOADINGS)
        fm_pca_list_loadings(ctx, fm_get_pca_stage(ctx, model, "ml_components()")->body);
    else if (operation >= PLOT)
        fm_find_model_plot(ctx, model, plots[operation - PLOT])->draw(ctx, model);
    else if (operation >= EXPORT)
        fm_export_model(ctx, model, formats[operation - EXPORT], NULL);
}

void fuzz_exercise_model(fm_context *ctx, fm_bytes bytes)
{
    const fm_model *model = fm_model_load(ctx, bytes);
    for (int operation = 0; operation < N_OPERATIONS; operation++) {
        fm_error error;
        fm_try(ctx, run_operation, &(model_operation){model, operation}, &error);
    }
}
