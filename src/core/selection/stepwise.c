/* ml_select_features: stepwise selection of columns. An array column is added or removed whole. */
#include <math.h>
#include <string.h>

#include "core/registry/learners.h"
#include "core/selection/selection.h"

/* Forward selection ends this many steps after its best score. */
#define EARLY_STOPPING_STEPS 5

typedef struct stepwise_search {
    fm_cross_validator cv;
    const fm_train_config *config;
    const fm_schema *schema;
    int32_t n_columns;
    int32_t *column_starts; /* each column's first feature */
    bool *is_selected;      /* per feature */
} stepwise_search;

/* A column, and the result of the smallest column set in the sequence that contains it. */
typedef struct selection_step {
    int32_t column;
    fm_cv_result result;
} selection_step;

static void toggle_column(const stepwise_search *search, bool *features, int32_t column)
{
    for (int32_t f = search->column_starts[column]; f < search->column_starts[column + 1]; f++)
        features[f] = !features[f];
}

static bool is_excluded_feature(const fm_schema *schema, const bool *features, const char *name)
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (!features[f] && (strcmp(schema->features[f].name, name) == 0 ||
                             strcmp(schema->features[f].column, name) == 0))
            return true;
    return false;
}

/* The config, without the entries of per-column options that name an excluded column. */
static const fm_train_config *restrict_config(fm_context *ctx, const stepwise_search *search,
                                              const bool *features)
{
    static const char *const per_column_options[] = {"basis", "monotone"};
    const fm_json *specified = &search->config->options.specified;
    fm_json overrides = FM_OBJECT;

    for (size_t i = 0; i < FM_LENGTH(per_column_options); i++) {
        const fm_json *option = fm_json_get(specified, per_column_options[i]);
        fm_json kept = FM_OBJECT;

        if (!option || option->type != FM_JSON_OBJECT)
            continue;
        for (uint32_t k = 0; k < option->count; k++)
            if (!is_excluded_feature(search->schema, features, option->items[k].key))
                fm_json_set(ctx, &kept, option->items[k].key, option->items[k]);
        fm_json_set(ctx, &overrides, per_column_options[i], kept.count > 0 ? kept : FM_NULL);
    }
    if (overrides.count == 0)
        return search->config;
    return fm_train_config_new(ctx, search->config->learner,
                               fm_options_merge(ctx, specified, &overrides));
}

/* Adds or removes the column that gives the best score. The result has an error if all failed. */
static selection_step run_step(fm_context *ctx, stepwise_search *search, bool is_forward)
{
    fm_error *kept_error = FM_NEW(ctx, fm_error, 1);
    fm_mark mark = fm_get_mark(ctx);
    fm_candidate *candidates = FM_NEW(ctx, fm_candidate, (size_t)search->n_columns);
    int32_t *columns = FM_NEW(ctx, int32_t, (size_t)search->n_columns);
    size_t count = 0;
    selection_step best = {0};

    for (int32_t column = 0; column < search->n_columns; column++) {
        bool *features;

        if (search->is_selected[search->column_starts[column]] == is_forward)
            continue;
        fm_check_interrupts(ctx);
        features =
            fm_memdup(ctx, search->is_selected, (size_t)search->schema->n_features, sizeof(bool));
        toggle_column(search, features, column);
        columns[count] = column;
        candidates[count++] =
            (fm_candidate){.config = restrict_config(ctx, search, features), .features = features};
    }
    FM_ASSERT(count > 0);
    fm_cv_run(ctx, &search->cv, candidates, count, search->cv.folds.count);
    for (size_t c = 0; c < count; c++) {
        fm_cv_result result = fm_cv_summarize(ctx, &search->cv, &candidates[c]);

        if (c == 0 || result.signed_score > best.result.signed_score)
            best = (selection_step){columns[c], result};
    }
    if (best.result.error)
        best.result.error = memcpy(kept_error, best.result.error, sizeof(fm_error));
    search->cv.progress_step++;
    toggle_column(search, search->is_selected, best.column);
    fm_release_to_mark(ctx, mark);
    return best;
}

/* Both directions fill `steps` so that the first k columns are the set of size k. */
static int32_t search_forward(fm_context *ctx, stepwise_search *search, int32_t max_columns,
                              selection_step *steps)
{
    int32_t count = 0, best = 0;

    while (count < max_columns && count <= best + EARLY_STOPPING_STEPS) {
        steps[count] = run_step(ctx, search, true);
        if (steps[count].result.signed_score > steps[best].result.signed_score)
            best = count;
        count++;
    }
    return count;
}

static int32_t search_backward(fm_context *ctx, stepwise_search *search, selection_step *steps)
{
    fm_candidate all = {.config = search->config};
    fm_cv_result current;

    memset(search->is_selected, true, (size_t)search->schema->n_features);
    fm_cv_run(ctx, &search->cv, &all, 1, search->cv.folds.count);
    search->cv.progress_step++;
    current = fm_cv_summarize(ctx, &search->cv, &all);
    if (current.error && current.error->code != FM_DATA_EXCEPTION)
        fm_raise_error(ctx, current.error);
    for (int32_t size = search->n_columns; size > 1; size--) {
        selection_step removal = run_step(ctx, search, false);

        steps[size - 1] = (selection_step){removal.column, current};
        current = removal.result;
    }
    steps[0] = (selection_step){0, current};
    while (!search->is_selected[search->column_starts[steps[0].column]])
        steps[0].column++;
    return search->n_columns;
}

/*
 * The one-standard-error rule: the smallest set that scores within one standard error of the best.
 */
static int32_t choose_column_count(fm_context *ctx, const selection_step *steps, int32_t count)
{
    const fm_cv_result *best = &steps[0].result;
    double tolerance;
    int32_t size = 1;

    for (int32_t i = 1; i < count; i++)
        if (steps[i].result.signed_score > best->signed_score)
            best = &steps[i].result;
    if (best->error)
        fm_raise_error(ctx, best->error);
    tolerance = isfinite(best->score_sd) ? best->score_sd / sqrt(best->n_scores) : 0;
    tolerance += 1e-12 * fabs(best->signed_score); /* a perfect fit varies only by rounding */
    while (steps[size - 1].result.signed_score < best->signed_score - tolerance)
        size++;
    return size;
}

fm_json fm_select_features(fm_context *ctx, fm_selection *selection, bool forward,
                           int32_t max_columns)
{
    const fm_schema *schema = &selection->data->schema;
    stepwise_search search = {
        .cv = fm_selection_create_cv_context(ctx, selection, "feature selection"),
        .config = selection->config,
        .schema = schema,
        .is_selected = FM_ZEROS(ctx, bool, (size_t)schema->n_features)};
    fm_json rows = FM_ARRAY;
    int32_t count, size;
    selection_step *steps;

    if (schema->n_features == 0)
        return rows;
    search.column_starts = fm_find_column_starts(ctx, schema, &search.n_columns);
    max_columns = FM_MIN(max_columns, search.n_columns);
    search.cv.n_progress_steps = forward ? max_columns : search.n_columns;
    steps = FM_NEW(ctx, selection_step, (size_t)search.n_columns);
    count = forward ? search_forward(ctx, &search, max_columns, steps)
                    : search_backward(ctx, &search, steps);
    size = choose_column_count(ctx, steps, FM_MIN(count, max_columns));

    for (int32_t number = 1; number <= count; number++) {
        int32_t i = forward ? number - 1 : count - number;

        selection->has_unconverged_fit |= !steps[i].result.converged;
        FM_ADD_ROW(
            ctx, &rows, fm_json_make_number(number),
            fm_json_make_text(schema->features[search.column_starts[steps[i].column]].column),
            fm_json_make_number(steps[i].result.score), fm_json_make_bool(i < size));
    }
    for (int32_t column = 0; forward && column < search.n_columns; column++)
        if (!search.is_selected[search.column_starts[column]])
            FM_ADD_ROW(ctx, &rows, FM_NULL,
                       fm_json_make_text(schema->features[search.column_starts[column]].column),
                       FM_NULL, fm_json_make_bool(false));
    return rows;
}
