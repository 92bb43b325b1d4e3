/* Evaluates one config on the folds: ml_cross_validate and ml_learning_curve. */
#include <math.h>

#include "core/selection/selection.h"

fm_cross_validator fm_selection_create_cv_context(fm_context *ctx, fm_selection *selection,
                                                  const char *progress_label)
{
    fm_cross_validator cv = fm_cross_validator_new(ctx, selection->data, selection->n_folds,
                                                   selection->metric, selection->config->seed);

    cv.progress_label = progress_label;
    selection->duplicates_notice = fm_format_duplicates_notice(ctx, &cv.folds);
    return cv;
}

static _Noreturn void fail_in_fold(fm_context *ctx, const fm_fold_result *fold_result, int32_t fold)
{
    const fm_error *error = fold_result->error;

    fm_fail_detail(ctx, error->code, error->message,
                   fm_format(ctx, "In fold %d, with %zu training rows.%s%s", fold + 1,
                             fold_result->n_train_rows, error->detail[0] ? " " : "", error->detail),
                   error->hint);
}

fm_json fm_cross_validate(fm_context *ctx, fm_selection *selection)
{
    fm_cross_validator cv = fm_selection_create_cv_context(ctx, selection, "cross-validation");
    fm_candidate candidate = {.config = selection->config};
    fm_json rows = FM_ARRAY;

    cv.computes_all_metrics = selection->metric == NULL;
    fm_cv_run(ctx, &cv, &candidate, 1, selection->n_folds);
    for (int32_t fold = 0; fold < selection->n_folds; fold++) {
        const fm_fold_result *fold_result = &candidate.fold_results[fold];
        fm_json metrics = cv.computes_all_metrics ? fold_result->metrics : FM_OBJECT;

        if (fold_result->error)
            fail_in_fold(ctx, fold_result, fold);
        if (!cv.computes_all_metrics)
            fm_json_set(ctx, &metrics, cv.metric->name, fm_json_make_number(fold_result->score));
        selection->has_unconverged_fit |= !fold_result->converged;
        FM_ADD_ROW(ctx, &rows, fm_json_make_number(fold + 1),
                   fm_json_make_number((double)fold_result->n_train_rows),
                   fm_json_make_number((double)fold_result->n_test_rows), metrics);
    }
    return rows;
}

fm_json fm_compute_learning_curve(fm_context *ctx, fm_selection *selection, int32_t n_points)
{
    fm_cross_validator cv = fm_selection_create_cv_context(ctx, selection, "learning curve");
    fm_candidate *candidates = FM_NEW(ctx, fm_candidate, (size_t)n_points);
    fm_json rows = FM_ARRAY;
    double previous_rows = -1;

    cv.computes_train_scores = true;
    for (int32_t i = 0; i < n_points; i++)
        candidates[i] = (fm_candidate){.config = selection->config,
                                       .train_fraction = (double)(n_points - i) / n_points};
    fm_cv_run(ctx, &cv, candidates, (size_t)n_points, selection->n_folds);
    for (int32_t i = n_points - 1; i >= 0; i--) {
        fm_cv_result result = fm_cv_summarize(ctx, &cv, &candidates[i]);
        double train_rows = 0;

        /* A failed fit gives a point without scores, except that the largest size must succeed. */
        if (result.error && i == 0)
            fm_raise_error(ctx, result.error);
        for (int32_t fold = 0; fold < selection->n_folds; fold++)
            train_rows += (double)candidates[i].fold_results[fold].n_train_rows;
        train_rows = round(train_rows / selection->n_folds);
        if (train_rows == previous_rows)
            rows.count--;
        previous_rows = train_rows;
        selection->has_unconverged_fit |= !result.converged;
        FM_ADD_ROW(ctx, &rows, fm_json_make_number(train_rows),
                   fm_json_make_number(result.train_score), fm_json_make_number(result.score));
    }
    return rows;
}
