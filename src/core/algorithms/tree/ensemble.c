/* The model kind of trees, forests and boosting: chooses a scorer and applies the inverse link. */
#include <string.h>

#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/scoring_tables.h"
#include "core/algorithms/tree/sql_export.h"
#include "core/algorithms/tree/text_export.h"
#include "core/algorithms/tree/traversal_kernels.h"
#include "core/algorithms/tree/tree_shap.h"

#define CYCLES_PER_NANOSECOND 3

static void load_ensemble(fm_context *ctx, fm_model *model)
{
    fm_ensemble *ensemble = fm_ensemble_load(ctx, model);

    ensemble->tables = fm_allocate_scoring_tables(ctx, &model->schema, ensemble);
    model->row_cost =
        (ensemble->tables ? ensemble->tables->tile_cost : fm_estimate_traversal_cost(ensemble)) /
        CYCLES_PER_NANOSECOND;
    model->decision_is_probability = ensemble->averaged && model->schema.n_classes > 0;
    model->has_link = true;
    model->link = ensemble->link;
    model->body = ensemble;
}

static void add_tree_outputs(fm_context *ctx, const fm_ensemble *ensemble, const double *x,
                             size_t stride, size_t n_rows, double *sums)
{
    const fm_scoring_tables *tables = ensemble->tables;
    fm_ensemble_scorer *traverse = FM_KERNELS(ctx, fm_traversal)->score_by_traversal;

    if (!tables || !fm_prepare_scoring_tables(ctx, ensemble, n_rows)) {
        traverse(ctx, ensemble, x, stride, n_rows, sums);
        return;
    }

    /* A partial tile costs as much as a full one, so a small remainder is scored row by row. */
    const fm_scoring_tables_kernels *kernels = FM_KERNELS(ctx, fm_scoring_tables);
    fm_ensemble_scorer *add_single_rows =
        tables->mask_bytes > 0 ? kernels->score_by_quickscorer : traverse;
    size_t n_single_rows = n_rows % FM_SCORING_TILE_ROWS;
    if ((double)n_single_rows * FM_MIN(tables->quickscorer_cost, tables->traversal_cost) >
        FM_SCORING_TILE_ROWS * tables->tile_cost)
        n_single_rows = 0;

    size_t n_tiled_rows = n_rows - n_single_rows;
    if (n_tiled_rows > 0)
        kernels->score_by_tiles(ctx, ensemble, x, stride, n_tiled_rows, sums);
    add_single_rows(ctx, ensemble, x + n_tiled_rows * stride, stride, n_single_rows,
                    sums + n_tiled_rows * ensemble->n_scores);
}

static void score_ensemble(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                           size_t n_rows, fm_output output, double *out)
{
    const fm_ensemble *ensemble = model->body;
    size_t n_scores = ensemble->n_scores;

    for (size_t row = 0; row < n_rows; row++)
        for (size_t k = 0; k < n_scores; k++)
            out[row * n_scores + k] = ensemble->base[k];
    add_tree_outputs(ctx, ensemble, x, stride, n_rows, out);
    for (size_t i = 0; ensemble->averaged && i < n_rows * n_scores; i++)
        out[i] /= ensemble->n_trees;

    if (output != FM_DECISION)
        fm_apply_inverse_link(ensemble->link, model->schema.n_classes, n_rows, out);
}

static void get_importance(fm_context *ctx, const fm_model *model, double *out)
{
    const fm_ensemble *ensemble = model->body;

    (void)ctx;
    memcpy(out, ensemble->importance, model->schema.n_features * sizeof *out);
}

static void explain_ensemble(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                             size_t n_rows, double *out)
{
    FM_KERNELS(ctx, fm_shap)->explain(ctx, model, x, stride, n_rows, out);
}

const fm_model_kind fm_ensemble_kind = {
    .name = "ensemble",
    .load = load_ensemble,
    .score = score_ensemble,
    .summarize = fm_ensemble_summarize,
    .compute_importance = get_importance,
    .explain = explain_ensemble,
    .write_sql = fm_ensemble_write_sql,
};
