/* Permutation importance and partial dependence. Each scoring pass is one parallel task. */
#include "core/inspect/perturbation.h"

#include <math.h>

#include "core/base/assert.h"
#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/base/threads.h"
#include "core/data/split/splitter.h"
#include "core/data/store.h"
#include "core/metrics/metrics.h"

#define BATCH_VALUES 32768
#define MAX_GRID_LEVELS 256 /* of a feature with more, only some levels are scored */

/* The sampled rows, shuffled into an order that does not depend on the table's row order. */
typedef struct row_sample {
    const fm_model *model;
    size_t n_rows, n_features;
    double *x, *y;
    fm_context *progress_ctx;
    const char *task_name;
    size_t n_tasks;
} row_sample;

static row_sample draw_sample(fm_context *ctx, const fm_inspection *inspection,
                              const char *task_name)
{
    const fm_dataset *data =
        fm_sample_rows(ctx, inspection->data, inspection->max_rows, inspection->seed);
    row_sample rows = {inspection->model, data->n_rows, (size_t)data->schema.n_features,
                       .progress_ctx = ctx, .task_name = task_name};
    const uint32_t *order;
    uint32_t *shuffled_indexes;

    if (rows.n_rows == 0)
        fm_fail(ctx, FM_DATA_EXCEPTION,
                "Pass a relation with the model's columns. Permutation importance also requires a "
                "non-NULL target.",
                "the source has no rows for the %s", task_name);
    FM_ASSERT(data->schema.n_features == inspection->model->schema.n_features);
    rows.x = FM_NEW_2D(ctx, double, rows.n_rows, rows.n_features);
    rows.y = FM_NEW(ctx, double, rows.n_rows);
    order = fm_dataset_compute_shuffle(ctx, data, inspection->seed);
    shuffled_indexes = FM_NEW(ctx, uint32_t, rows.n_rows);
    for (size_t i = 0; i < rows.n_rows; i++) {
        fm_check_interrupts_at_row(ctx, i);
        shuffled_indexes[order[i]] = (uint32_t)i;
    }
    fm_heap heap = {fm_context_create_child(ctx)};
    for (size_t b = 0; b < data->n_blocks; b++) {
        fm_mark mark = fm_get_mark(ctx);
        fm_block block = fm_dataset_get_block(ctx, data, b);

        fm_check_interrupts(ctx);
        for (size_t row = 0; row < block.n_rows; row++) {
            size_t shuffled_index = shuffled_indexes[block.first + row];

            memcpy(rows.x + shuffled_index * rows.n_features, block.x + row * block.stride,
                   rows.n_features * sizeof(double));
            fm_retain_references(&heap, block.references,
                                 rows.x + shuffled_index * rows.n_features);
            rows.y[shuffled_index] = block.y ? block.y[row] : NAN;
        }
        fm_release_to_mark(ctx, mark);
    }
    return rows;
}

/*
 * Replaces the features [begin, end) of row i with those of row source_rows[i], or with `value` if
 * source_rows is NULL.
 */
typedef struct perturbation {
    int32_t begin, end;
    const uint32_t *source_rows;
    double value;
} perturbation;

static double *score_perturbed_rows(fm_context *ctx, const row_sample *rows,
                                    perturbation replacement)
{
    FM_ASSERT(0 <= replacement.begin && replacement.begin <= replacement.end);
    FM_ASSERT((size_t)replacement.end <= rows->n_features);
    size_t n_responses = (size_t)rows->model->n_responses, n_features = rows->n_features;
    size_t batch_rows = BATCH_VALUES / (n_features + 1) + 64;
    double *response = FM_NEW_2D(ctx, double, rows->n_rows, n_responses);
    double *x = fm_allocate_rows(ctx, batch_rows, n_features);

    for (size_t first = 0; first < rows->n_rows; first += batch_rows) {
        size_t count = FM_MIN(batch_rows, rows->n_rows - first);

        fm_check_interrupts(ctx);
        memcpy(x, rows->x + first * n_features, count * n_features * sizeof(double));
        for (size_t i = 0; i < count; i++)
            for (size_t f = (size_t)replacement.begin; f < (size_t)replacement.end; f++)
                x[i * n_features + f] =
                    replacement.source_rows
                        ? rows->x[replacement.source_rows[first + i] * n_features + f]
                        : replacement.value;
        fm_model_score(ctx, rows->model, x, n_features, count, FM_RESPONSE,
                       response + first * n_responses);
    }
    return response;
}

static void report_task_progress(const fm_context *ctx, const row_sample *rows, size_t index)
{
    if (ctx->on_main_thread)
        fm_report_progress(rows->progress_ctx, rows->task_name,
                           (double)(index + 1) / (double)rows->n_tasks, NAN);
}

typedef struct permutation_job {
    row_sample rows;
    const fm_metric *metric;
    const int32_t *column_starts;
    size_t n_repeats;
    uint64_t seed;
    double *scores; /* per column and repeat */
} permutation_job;

static double compute_perturbed_metric(fm_context *ctx, const permutation_job *job,
                                       perturbation replacement)
{
    const row_sample *rows = &job->rows;
    fm_predictions predictions = {&rows->model->schema, rows->n_rows, rows->y, NULL,
                                  score_perturbed_rows(ctx, rows, replacement)};

    return fm_compute_metric(ctx, job->metric, &predictions);
}

static void permute_column(fm_context *ctx, void *arg, size_t index)
{
    permutation_job *job = arg;
    size_t column = index / job->n_repeats;
    uint64_t seed = fm_random(job->seed, index % job->n_repeats);
    const uint32_t *source_rows = fm_generate_permutation(ctx, job->rows.n_rows, seed);
    job->scores[index] = compute_perturbed_metric(
        ctx, job,
        (perturbation){job->column_starts[column], job->column_starts[column + 1], source_rows, 0});
    report_task_progress(ctx, &job->rows, index);
}

fm_json fm_compute_permutation_importance(fm_context *ctx, const fm_inspection *inspection,
                                          const char *metric, int32_t n_repeats)
{
    FM_ASSERT(n_repeats > 0);
    const fm_schema *schema = &inspection->model->schema;
    int32_t n_columns;
    permutation_job job = {.metric = fm_find_metric(ctx, schema, metric),
                           .rows = draw_sample(ctx, inspection, "permutation importance"),
                           .column_starts = fm_find_column_starts(ctx, schema, &n_columns),
                           .n_repeats = (size_t)n_repeats,
                           .seed = inspection->seed};
    double baseline_score = compute_perturbed_metric(ctx, &job, (perturbation){0});
    double *score_changes = FM_ZEROS(ctx, double, (size_t)n_columns);
    double *sums_of_squares = FM_ZEROS(ctx, double, (size_t)n_columns);
    const uint32_t *ranking;
    fm_json rows = FM_ARRAY;

    if (!isfinite(baseline_score))
        fm_fail(ctx, FM_DATA_EXCEPTION,
                "Pass rows with at least two distinct target values, or choose another metric.",
                "%s is undefined on these rows", job.metric->name);
    job.rows.n_tasks = (size_t)n_columns * job.n_repeats;
    job.scores = FM_NEW(ctx, double, job.rows.n_tasks);
    fm_parallel_for(ctx, job.rows.n_tasks, permute_column, &job);
    for (size_t column = 0; column < (size_t)n_columns; column++) {
        const double *scores = job.scores + column * job.n_repeats;
        double mean_change = 0;

        for (size_t r = 0; r < job.n_repeats; r++)
            mean_change += (scores[r] - baseline_score) / n_repeats;
        for (size_t r = 0; r < job.n_repeats; r++)
            sums_of_squares[column] += pow(scores[r] - baseline_score - mean_change, 2);
        score_changes[column] = job.metric->higher_is_better ? mean_change : -mean_change;
    }
    ranking = fm_argsort(ctx, score_changes, (size_t)n_columns);
    for (int32_t rank = 0; rank < n_columns; rank++) {
        uint32_t column = ranking[rank];

        FM_ADD_ROW(ctx, &rows,
                   fm_json_make_text(schema->features[job.column_starts[column]].column),
                   fm_json_make_number(0 - score_changes[column]),
                   fm_json_make_number(
                       n_repeats > 1 ? sqrt(sums_of_squares[column] / (n_repeats - 1)) : NAN));
    }
    return rows;
}

typedef struct dependence_job {
    row_sample rows;
    int32_t feature;
    double *values;
    double *means; /* per value and response */
} dependence_job;

/*
 * Writes the distinct values to `out` if there are at most max_points, and otherwise max_points
 * quantiles without duplicates. Sorts `keys`. Returns the number of values.
 */
static size_t choose_numeric_grid(fm_context *ctx, uint64_t *keys, size_t n_keys, size_t max_points,
                                  double *out)
{
    size_t n_distinct = 0, count = 0;

    fm_sort(ctx, keys, NULL, n_keys);
    for (size_t i = 0; i < n_keys; i++)
        n_distinct += i == 0 || keys[i] != keys[i - 1];
    size_t n_steps = n_distinct <= max_points ? n_keys : max_points;
    for (size_t step = 0; step < n_steps; step++) {
        double value = fm_decode_sort_key(keys[(2 * step + 1) * n_keys / (2 * n_steps)]);

        fm_check_interrupts_at_row(ctx, step);
        if (count == 0 || value != out[count - 1])
            out[count++] = value;
    }
    return count;
}

/* Writes at most max_points levels, by descending frequency in `keys`. Returns their number. */
static size_t choose_frequent_levels(fm_context *ctx, const uint64_t *keys, size_t n_keys,
                                     size_t n_levels, size_t max_points, double *out)
{
    double *negated_counts = FM_ZEROS(ctx, double, n_levels);
    size_t count = 0;

    for (size_t i = 0; i < n_keys; i++) {
        double level = fm_decode_sort_key(keys[i]);

        fm_check_interrupts_at_row(ctx, i);
        if (level != FM_UNSEEN)
            negated_counts[(size_t)level]--;
    }
    const uint32_t *levels = fm_argsort(ctx, negated_counts, n_levels);
    for (; count < FM_MIN(max_points, n_levels) && negated_counts[levels[count]] < 0; count++)
        out[count] = levels[count];
    return count;
}

/*
 * Fills job->values with levels or a numeric grid, followed by NaN if any row is NULL. Returns the
 * number of values.
 */
static size_t choose_grid(fm_context *ctx, dependence_job *job, size_t n_points)
{
    const row_sample *rows = &job->rows;
    const fm_feature *feature = &rows->model->schema.features[job->feature];
    uint64_t *non_null_keys = FM_NEW(ctx, uint64_t, rows->n_rows);
    size_t n_non_null = 0, count = (size_t)feature->n_levels;

    for (size_t row = 0; row < rows->n_rows; row++) {
        double value = rows->x[row * rows->n_features + (size_t)job->feature];

        fm_check_interrupts_at_row(ctx, row);
        if (!isnan(value))
            non_null_keys[n_non_null++] = fm_encode_sort_key(value);
    }
    job->values = FM_NEW(ctx, double, FM_MAX(count, n_points) + 1);
    for (size_t level = 0; level < count; level++)
        job->values[level] = (double)level;
    if (feature->role == FM_NUMBER)
        count = choose_numeric_grid(ctx, non_null_keys, n_non_null, n_points, job->values);
    else if (count > FM_MAX(n_points, MAX_GRID_LEVELS))
        count =
            choose_frequent_levels(ctx, non_null_keys, n_non_null, count, n_points, job->values);
    if (n_non_null < rows->n_rows)
        job->values[count++] = NAN;
    return count;
}

static void compute_mean_response(fm_context *ctx, void *arg, size_t index)
{
    dependence_job *job = arg;
    size_t n_responses = (size_t)job->rows.model->n_responses;
    const double *response = score_perturbed_rows(
        ctx, &job->rows, (perturbation){job->feature, job->feature + 1, NULL, job->values[index]});

    for (size_t r = 0; r < n_responses; r++) {
        double sum = 0;

        fm_check_interrupts(ctx);
        for (size_t row = 0; row < job->rows.n_rows; row++)
            sum += response[row * n_responses + r];
        job->means[index * n_responses + r] = sum / (double)job->rows.n_rows;
    }
    report_task_progress(ctx, &job->rows, index);
}

fm_json fm_compute_partial_dependence(fm_context *ctx, const fm_inspection *inspection,
                                      int32_t feature, int32_t n_points)
{
    const fm_schema *schema = &inspection->model->schema;
    FM_ASSERT(feature >= 0 && feature < schema->n_features && n_points > 0);
    const fm_feature *grid_feature = &schema->features[feature];
    size_t n_responses = (size_t)inspection->model->n_responses;
    if (fm_is_reference_role(grid_feature->role))
        fm_fail(ctx, FM_UNSUPPORTED, "ml_explain_terms() shows the effect of words and tags.",
                "partial dependence needs a number or a category, which \"%s\" is not",
                grid_feature->name);
    dependence_job job = {draw_sample(ctx, inspection, "partial dependence"), .feature = feature};
    fm_json rows = FM_ARRAY;

    job.rows.n_tasks = choose_grid(ctx, &job, (size_t)n_points);
    job.means = FM_NEW_2D(ctx, double, job.rows.n_tasks, n_responses);
    fm_parallel_for(ctx, job.rows.n_tasks, compute_mean_response, &job);
    /* For a binary classifier, report only the positive class. */
    for (size_t r = n_responses == 2; r < n_responses; r++) {
        fm_check_interrupts(ctx);
        for (size_t i = 0; i < job.rows.n_tasks; i++)
            FM_ADD_ROW(ctx, &rows,
                       fm_json_make_text(fm_format_feature_value(ctx, grid_feature, job.values[i])),
                       fm_json_make_number(grid_feature->role == FM_NUMBER ? job.values[i] : NAN),
                       fm_json_make_text(schema->n_classes > 0 ? schema->classes[r] : NULL),
                       fm_json_make_number(job.means[i * n_responses + r]));
    }
    return rows;
}
