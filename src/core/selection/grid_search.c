/* ml_grid_search: enumerates a grid's points in an order that lets consecutive fits reuse work. */
#include <math.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/registry/learners.h"
#include "core/selection/selection.h"

#define GRID_HINT "Write it as in '{\"max_depth\": [3, 5, 8], \"min_samples_leaf\": [1, 20]}'."

/* The source is read once, so these cannot vary. */
static const char *const source_options[] = {
    "features", "exclude", "categorical",    "ordinal",  "weight", "task",     "positive",
    "classes",  "missing", "max_categories", "on_error", "encode", "timezone", "unseen"};
/* These change the learner's input rows, so they invalidate the fm_fit_cache. */
static const char *const data_options[] = {"class_weight", "pca", "standardize", "seed"};
/*
 * These options define a regularization path, on which a fit can warm-start from the previous,
 * simpler model.
 */
static const char *const descending_path_options[] = {"alpha", "ccp_alpha"};
static const char *const ascending_path_options[] = {"c", "n_estimators", "n_neighbors"};

#define IS_IN_LIST(name, list) is_in_list(name, list, FM_LENGTH(list))
static bool is_in_list(const char *name, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, list[i]) == 0)
            return true;
    return false;
}

typedef enum axis_kind {
    AXIS_DATA,
    AXIS_OTHER,
    AXIS_PATH
} axis_kind;

typedef struct grid_axis {
    const char *name;
    axis_kind kind;
    const fm_json *values;
    const uint32_t *order;
    uint32_t count;
} grid_axis;

/* One object of the grid. Its last axis varies fastest. */
typedef struct parameter_grid {
    grid_axis *axes;
    uint32_t n_axes;
    uint64_t size;
    uint64_t data_stride,
        path_stride; /* consecutive points with the same data options, or on one path */
} parameter_grid;

typedef struct fm_grid_point {
    const fm_learner *learner;
    const fm_json *options;
    const fm_train_config *config; /* NULL if the options are not valid */
    const char *error;
    uint64_t data_id, path_id;
} grid_point;

static grid_axis parse_axis(fm_context *ctx, const fm_json *item)
{
    bool is_list = item->type == FM_JSON_ARRAY;
    bool is_descending = IS_IN_LIST(item->key, descending_path_options);
    grid_axis axis = {item->key, AXIS_OTHER, is_list ? item->items : item, NULL,
                      is_list ? item->count : 1};
    double *sort_keys = FM_ZEROS(ctx, double, axis.count);

    if (IS_IN_LIST(item->key, source_options))
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "The table is read once. Set this option in options, or see ml_select_features().",
                "option \"%s\" cannot vary in a grid", item->key);
    if (axis.count == 0)
        fm_fail(ctx, FM_INVALID_PARAMETER, GRID_HINT, "the grid has no values for \"%s\"",
                item->key);
    if (IS_IN_LIST(item->key, data_options))
        axis.kind = AXIS_DATA;
    else if (is_descending || IS_IN_LIST(item->key, ascending_path_options))
        axis.kind = AXIS_PATH;
    for (uint32_t i = 0; i < axis.count; i++)
        if (axis.kind == AXIS_PATH && axis.values[i].type == FM_JSON_NUMBER)
            sort_keys[i] = is_descending ? -axis.values[i].number : axis.values[i].number;
    axis.order = fm_argsort(ctx, sort_keys, axis.count);
    return axis;
}

static parameter_grid parse_parameter_grid(fm_context *ctx, const fm_json *object)
{
    parameter_grid grid = {.size = 1, .data_stride = 1, .path_stride = 1};
    grid_axis *unsorted_axes;

    if (object->type != FM_JSON_OBJECT)
        fm_fail(ctx, FM_INVALID_PARAMETER, GRID_HINT,
                "grid must be an object of lists, or an array of such objects");
    unsorted_axes = FM_NEW(ctx, grid_axis, object->count);
    grid.axes = FM_NEW(ctx, grid_axis, object->count);
    for (uint32_t i = 0; i < object->count; i++) {
        fm_check_interrupts(ctx);
        unsorted_axes[i] = parse_axis(ctx, &object->items[i]);
        if ((double)grid.size * unsorted_axes[i].count > 1e12)
            fm_fail(ctx, FM_LIMIT_EXCEEDED, "List fewer options or values.",
                    "the grid has more than 10^12 points");
        grid.size *= unsorted_axes[i].count;
        grid.data_stride *= unsorted_axes[i].kind != AXIS_DATA ? unsorted_axes[i].count : 1;
        grid.path_stride *= unsorted_axes[i].kind == AXIS_PATH ? unsorted_axes[i].count : 1;
    }
    for (axis_kind kind = AXIS_DATA; kind <= AXIS_PATH; kind++)
        for (uint32_t i = 0; i < object->count; i++)
            if (unsorted_axes[i].kind == kind)
                grid.axes[grid.n_axes++] = unsorted_axes[i];
    return grid;
}

static fm_json get_grid_point(fm_context *ctx, const parameter_grid *grid, uint64_t index)
{
    fm_json point = FM_OBJECT;

    FM_ASSERT(index < grid->size);
    for (uint32_t a = grid->n_axes; a-- > 0;) {
        const grid_axis *axis = &grid->axes[a];

        fm_check_interrupts(ctx);
        fm_json_add(ctx, &point, axis->name, axis->values[axis->order[index % axis->count]]);
        index /= axis->count;
    }
    return point;
}

/* `count` of the numbers below `size`, ascending, by Floyd's sampling. */
static uint64_t *sample_point_indexes(fm_context *ctx, uint64_t size, size_t count, uint64_t seed)
{
    uint64_t *indexes = FM_NEW(ctx, uint64_t, count);

    FM_ASSERT(count <= size);
    for (size_t i = 0; i < count; i++) {
        uint64_t max_index = size - count + i;

        fm_check_interrupts(ctx);
        indexes[i] = fm_random_to_index(fm_random(seed, i), max_index + 1);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (indexes[earlier] == indexes[i])
                indexes[i] = max_index;
    }
    fm_sort(ctx, indexes, NULL, count);
    return indexes;
}

static void parse_point_config(fm_context *ctx, void *arg)
{
    grid_point *point = arg;
    point->config = fm_train_config_new(ctx, point->learner, point->options);
}

fm_grid fm_grid_new(fm_context *ctx, const fm_learner *learner, const fm_json *options,
                    const fm_json *grid, size_t max_points)
{
    bool is_list = grid->type == FM_JSON_ARRAY && grid->count > 0;
    size_t n_grids = is_list ? grid->count : 1;
    parameter_grid *grids = FM_NEW(ctx, parameter_grid, n_grids);
    const fm_json *seed = fm_json_get(options, "seed");
    uint64_t size = 0, first = 0;
    const uint64_t *indexes;
    fm_grid result = {0};

    for (size_t i = 0; i < n_grids; i++) {
        grids[i] = parse_parameter_grid(ctx, is_list ? &grid->items[i] : grid);
        size += grids[i].size;
    }
    result.n_total_points = (double)size;
    result.count = FM_MIN(size, max_points);
    result.points = FM_ZEROS(ctx, grid_point, result.count);
    indexes = sample_point_indexes(
        ctx, size, result.count,
        fm_encode_sort_key(seed && seed->type == FM_JSON_NUMBER ? seed->number : 0));
    for (size_t i = 0; i < result.count; i++) {
        grid_point *point = &result.points[i];
        fm_json overrides;
        fm_error error;

        while (indexes[i] - first >= grids->size)
            first += grids++->size;
        overrides = get_grid_point(ctx, grids, indexes[i] - first);
        point->learner = learner;
        point->options = fm_options_merge(ctx, options, &overrides);
        point->data_id = indexes[i] - (indexes[i] - first) % grids->data_stride;
        point->path_id = indexes[i] - (indexes[i] - first) % grids->path_stride;
        if (!fm_try_candidate(ctx, parse_point_config, point, &error))
            point->error = fm_strdup(ctx, error.message);
        else if (!result.config)
            result.config = point->config;
    }
    if (!result.config)
        parse_point_config(ctx,
                           result.points); /* no point is valid, so raise the first one's error */
    return result;
}

bool fm_prefers_long_batches(const fm_learner *learner)
{
    static const char *const learners[] = {"knn", "linear", "logistic", "bayes"};
    return IS_IN_LIST(learner->name, learners);
}

/*
 * A batch of candidates is one task. Whole regularization paths are added to it until it has this
 * many candidates.
 */
static size_t get_batch_length(const fm_learner *learner)
{
    return fm_prefers_long_batches(learner) ? 16 : 3;
}

fm_json fm_run_grid_search(fm_context *ctx, fm_selection *selection, const fm_grid *grid)
{
    fm_cross_validator cv = fm_selection_create_cv_context(ctx, selection, "grid search");
    fm_candidate *candidates = FM_NEW(ctx, fm_candidate, grid->count);
    const fm_candidate **point_candidates = FM_ZEROS(ctx, const fm_candidate *, grid->count);
    fm_cv_result *results = FM_NEW(ctx, fm_cv_result, grid->count);
    double *sort_keys = FM_NEW(ctx, double, grid->count);
    const grid_point *previous = NULL;
    size_t count = 0, batch_length = 0;
    const uint32_t *ranking;
    fm_json rows = FM_ARRAY;

    for (size_t i = 0; i < grid->count; i++) {
        grid_point *point = &grid->points[i];
        bool continues_batch;

        if (point->config && !(point->config->tasks & 1u << cv.data->schema.task))
            point->error = "these options do not apply to the task of the first candidate";
        if (point->error)
            continue;
        continues_batch = previous && previous->data_id == point->data_id &&
                          (previous->path_id == point->path_id ||
                           batch_length < get_batch_length(point->learner));
        batch_length = continues_batch ? batch_length + 1 : 1;
        previous = point;
        point_candidates[i] = &candidates[count];
        candidates[count++] =
            (fm_candidate){.config = point->config, .continues_batch = continues_batch};
    }
    cv.computes_train_scores = true;
    fm_cv_run(ctx, &cv, candidates, count, selection->n_folds);

    for (size_t i = 0; i < grid->count; i++) {
        results[i] = point_candidates[i] ? fm_cv_summarize(ctx, &cv, point_candidates[i])
                                         : (fm_cv_result){NAN, NAN, NAN, .signed_score = -INFINITY,
                                                          .converged = true};
        sort_keys[i] = -results[i].signed_score;
        selection->has_unconverged_fit |= !results[i].converged;
    }
    ranking = fm_argsort(ctx, sort_keys, grid->count);
    for (size_t rank = 0; rank < grid->count; rank++) {
        const grid_point *point = &grid->points[ranking[rank]];
        const fm_cv_result *result = &results[ranking[rank]];

        FM_ADD_ROW(ctx, &rows, fm_json_make_number((double)rank + 1), *point->options,
                   fm_json_make_number(result->score), fm_json_make_number(result->score_sd),
                   fm_json_make_number(result->train_score),
                   fm_json_make_text(result->error ? result->error->message : point->error));
    }
    return rows;
}
