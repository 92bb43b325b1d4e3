/*
 * Trains a kernel SVM: merges equal rows, solves one dual problem per pair of classes, and
 * calibrates the probabilities on out-of-fold margins.
 */
#include "core/algorithms/svm/kernel_svm.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/svm/model.h"
#include "core/base/threads.h"
#include "core/data/split/splitter.h"
#include "core/train/calibration.h"

#define PILOT_ROWS 2000
#define PILOT_CLASSES 16
#define MAX_CACHE_BYTES ((size_t)1 << 30)
#define MIN_CALIBRATION_FOLDS 5
#define MAX_CALIBRATION_FOLDS 20
#define CALIBRATION_ROWS 1000 /* enough to estimate the slope within a few percent */
#define MIN_ROWS_FOR_FOLDS 30 /* fewer distinct rows are calibrated on in-sample margins */

typedef struct svm_trainer {
    const fm_schema *schema;
    fm_svm_settings settings;
    fm_block rows;                  /* distinct */
    const uint32_t *merge_starts;   /* per row, its first index before merging; then the end */
    const double *unmerged_weights; /* NULL if all are 1 */
    double *class_weights;
    bool *class_has_rows;
    size_t *class_starts; /* in class_rows, and then its end */
    uint32_t *class_rows;

    double *coefficients; /* per row and other class */
    fm_svm_problem *problems;
    size_t n_calibration_rows;        /* rows used for calibration */
    const uint32_t *calibration_rows; /* ascending */
    const int32_t
        *calibration_indexes; /* per row, its index in calibration_rows or -1; may be NULL */
    double *scores;           /* per calibration row, each class's margin over the row's class */
} svm_trainer;

/*
 * Equal rows, which are adjacent after the shuffle, become one row with the sum of their weights.
 */
static void merge_equal_rows(const fm_fit *fit, svm_trainer *trainer)
{
    fm_block rows = fm_copy_shuffled_rows(fit->ctx, fit->data, fit->config->seed);
    double *x = (double *)rows.x, *y = (double *)rows.y;
    double *w = FM_NEW(fit->ctx, double, rows.n_rows);
    uint32_t *starts = FM_NEW(fit->ctx, uint32_t, rows.n_rows + 1);
    size_t count = 0, bytes = rows.stride * sizeof(double);
    for (size_t i = 0; i < rows.n_rows; i++) {
        if (count == 0 || y[i] != y[count - 1] ||
            memcmp(x + i * rows.stride, x + (count - 1) * rows.stride, bytes) != 0) {
            memmove(x + count * rows.stride, x + i * rows.stride, bytes);
            y[count] = y[i];
            starts[count] = (uint32_t)i;
            w[count++] = 0;
        }
        w[count - 1] += rows.w ? rows.w[i] : 1;
        fm_check_interrupts(fit->ctx);
    }
    starts[count] = (uint32_t)rows.n_rows;
    trainer->merge_starts = starts;
    trainer->unmerged_weights = rows.w;
    rows.n_rows = count;
    rows.w = w;
    trainer->rows = rows;
}

/* The rows of two classes, merged in order. */
static uint32_t *merge_class_rows(fm_context *ctx, const svm_trainer *trainer, size_t a, size_t b,
                                  size_t *count)
{
    size_t i = trainer->class_starts[a], i_end = trainer->class_starts[a + 1];
    size_t j = trainer->class_starts[b], j_end = trainer->class_starts[b + 1];
    *count = (i_end - i) + (j_end - j);
    uint32_t *rows = FM_NEW(ctx, uint32_t, *count);
    for (size_t p = 0; p < *count; p++) {
        bool from_a = j == j_end || (i < i_end && trainer->class_rows[i] < trainer->class_rows[j]);
        rows[p] = trainer->class_rows[from_a ? i++ : j++];
    }
    return rows;
}

static void fit_pair(fm_context *ctx, void *arg, size_t index)
{
    const svm_trainer *trainer = arg;
    size_t n_other_classes = fm_svm_count_coefficients(trainer->schema);
    size_t b =
        (size_t)((1 + sqrt(1 + 8 * (double)index)) / 2); /* inverts fm_svm_get_pair_index() */
    size_t a = index - fm_svm_get_pair_index(0, b);
    FM_ASSERT(a < b && b < (size_t)trainer->schema->n_classes);
    fm_svm_problem *problem = &trainer->problems[index];
    if (!trainer->class_has_rows[a] || !trainer->class_has_rows[b]) {
        *problem = (fm_svm_problem){.bias = trainer->class_has_rows[b] - trainer->class_has_rows[a],
                                    .converged = true};
        for (size_t i = 0; i < trainer->n_calibration_rows; i++)
            if (trainer->rows.y[trainer->calibration_rows[i]] == (double)a ||
                trainer->rows.y[trainer->calibration_rows[i]] == (double)b)
                trainer->scores[i * (n_other_classes + 1) + (trainer->class_has_rows[a] ? b : a)] =
                    n_other_classes > 1 ? FM_EMPTY_CLASS_SCORE : -1;
        return;
    }

    fm_mark mark = fm_get_mark(ctx);
    size_t count;
    const uint32_t *rows = merge_class_rows(ctx, trainer, a, b, &count);
    *problem = (fm_svm_problem){.n_points = count,
                                .rows = rows,
                                .coefficients = FM_NEW(ctx, double, count),
                                .margins = FM_NEW(ctx, double, count)};
    fm_svm_solve_classification(ctx, &trainer->settings, &trainer->rows, (double)b, problem);
    for (size_t p = 0; p < count; p++) {
        size_t row_class = (size_t)trainer->rows.y[rows[p]], other_class = a + b - row_class;
        trainer->coefficients[rows[p] * n_other_classes +
                              fm_svm_get_coefficient_index(row_class, other_class)] =
            problem->coefficients[p];
        if (trainer->calibration_indexes && trainer->calibration_indexes[rows[p]] >= 0)
            trainer->scores[(size_t)trainer->calibration_indexes[rows[p]] * (n_other_classes + 1) +
                            other_class] =
                other_class == b ? problem->margins[p] : -problem->margins[p];
    }
    fm_release_to_mark(ctx, mark);
}

static void fit_regression(fm_context *ctx, svm_trainer *trainer)
{
    fm_mark mark = fm_get_mark(ctx);
    uint32_t *rows = FM_NEW(ctx, uint32_t, trainer->rows.n_rows);
    for (uint32_t row = 0; row < trainer->rows.n_rows; row++)
        rows[row] = row;
    *trainer->problems = (fm_svm_problem){
        .n_points = trainer->rows.n_rows, .rows = rows, .coefficients = trainer->coefficients};
    fm_svm_solve_regression(ctx, &trainer->settings, &trainer->rows, trainer->problems);
    fm_release_to_mark(ctx, mark);
}

/* nu is feasible only if each class of a pair has at least nu / 2 of the pair's total weight. */
static void check_nu(fm_context *ctx, const svm_trainer *trainer)
{
    int32_t min_weight_class = -1, max_weight_class = 0;
    for (int32_t k = 0; k < trainer->schema->n_classes; k++) {
        if (trainer->class_has_rows[k] &&
            (min_weight_class < 0 ||
             trainer->class_weights[k] < trainer->class_weights[min_weight_class]))
            min_weight_class = k;
        if (trainer->class_weights[k] > trainer->class_weights[max_weight_class])
            max_weight_class = k;
    }
    double max_nu = 2 / (1 + trainer->class_weights[max_weight_class] /
                                 trainer->class_weights[min_weight_class]);
    if (trainer->settings.nu > max_nu * (1 + 1e-12))
        fm_fail(ctx, FM_DATA_EXCEPTION,
                fm_format(ctx, "Lower \"nu\" below %.3g, or set \"class_weight\" to \"balanced\".",
                          max_nu),
                "\"nu\" %g is infeasible, as class \"%s\" is too rare relative to \"%s\"",
                trainer->settings.nu, trainer->schema->classes[min_weight_class],
                trainer->schema->classes[max_weight_class]);
}

/* Returns how many problems to solve concurrently, and divides the kernel cache among them. */
static size_t allocate_cache_budget(fm_context *ctx, svm_trainer *trainer, size_t max_points)
{
    size_t required_bytes = fm_svm_estimate_memory(&trainer->settings.svm_kernel, max_points);
    size_t available_bytes = fm_get_available_memory(ctx), n_threads = (size_t)ctx->n_threads;
    if (required_bytes > available_bytes)
        fm_fail(ctx, FM_OUT_OF_MEMORY,
                "Raise fitmodel.max_memory, train on a sample, or use the linear kernel.",
                "a kernel svm on %zu rows needs another %zu MB of memory, but %zu MB are available",
                trainer->rows.n_rows, (required_bytes >> 20) + 1, available_bytes >> 20);
    bool is_parallel = fm_svm_count_problems(trainer->schema) >= 2 * n_threads &&
                       required_bytes < available_bytes / (2 * n_threads);
    size_t n_concurrent = is_parallel ? n_threads : 1;
    /* A search runs several fits at once, so most of the budget stays free. */
    trainer->settings.cache_bytes =
        FM_MIN((available_bytes - n_concurrent * required_bytes) / (ctx->in_task ? 16 : 2),
               MAX_CACHE_BYTES) /
        n_concurrent;
    return n_concurrent;
}

/* Fills the per-class arrays. Returns an upper bound on the rows of one problem. */
static size_t group_rows_by_class(fm_context *ctx, svm_trainer *trainer)
{
    size_t n_classes = (size_t)trainer->schema->n_classes, max_class_rows = 0;
    size_t *counts = FM_ZEROS(ctx, size_t, n_classes);
    trainer->class_weights = FM_ZEROS(ctx, double, n_classes);
    trainer->class_has_rows = FM_ZEROS(ctx, bool, n_classes);
    for (size_t row = 0; row < trainer->rows.n_rows; row++) {
        size_t row_class = (size_t)trainer->rows.y[row];
        trainer->class_weights[row_class] += trainer->rows.w[row];
        trainer->class_has_rows[row_class] = true;
        counts[row_class]++;
        max_class_rows = FM_MAX(max_class_rows, counts[row_class]);
    }
    trainer->class_starts = FM_ZEROS(ctx, size_t, n_classes + 1);
    trainer->class_rows = FM_NEW(ctx, uint32_t, trainer->rows.n_rows);
    for (size_t row_class = 0; row_class < n_classes; row_class++)
        trainer->class_starts[row_class + 1] = trainer->class_starts[row_class] + counts[row_class];
    for (uint32_t row = 0; row < trainer->rows.n_rows; row++) {
        size_t row_class = (size_t)trainer->rows.y[row];
        trainer->class_rows[trainer->class_starts[row_class + 1] - counts[row_class]--] = row;
    }
    return FM_MIN(trainer->rows.n_rows, 2 * max_class_rows);
}

static void fit_problems(fm_context *ctx, svm_trainer *trainer)
{
    size_t n_problems = fm_svm_count_problems(trainer->schema),
           n_other_classes = fm_svm_count_coefficients(trainer->schema);
    trainer->coefficients = FM_ZEROS_2D(ctx, double, trainer->rows.n_rows, n_other_classes);
    trainer->problems = FM_NEW(ctx, fm_svm_problem, n_problems);
    if (trainer->schema->task == FM_REGRESSION) {
        allocate_cache_budget(ctx, trainer, trainer->rows.n_rows);
        fit_regression(ctx, trainer);
        return;
    }
    trainer->scores = FM_ZEROS_2D(ctx, double, trainer->n_calibration_rows, n_other_classes + 1);
    size_t n_concurrent = allocate_cache_budget(ctx, trainer, group_rows_by_class(ctx, trainer));
    check_nu(ctx, trainer);
    if (n_concurrent > 1) {
        fm_parallel_for(ctx, n_problems, fit_pair, trainer);
        return;
    }
    for (size_t index = 0; index < n_problems; index++) {
        fit_pair(ctx, trainer, index);
        fm_check_interrupts(ctx);
    }
}

/* The fraction of support vectors in a pilot fit on PILOT_ROWS rows of the first PILOT_CLASSES. */
static double estimate_support_fraction(fm_context *ctx, const svm_trainer *trainer)
{
    fm_mark mark = fm_get_mark(ctx);
    const fm_block *rows = &trainer->rows;
    fm_schema schema = *trainer->schema;
    schema.n_classes = FM_MIN(schema.n_classes, PILOT_CLASSES);
    size_t count = 0, capacity = FM_MIN(rows->n_rows, PILOT_ROWS),
           n_other_classes = fm_svm_count_coefficients(&schema);
    double *x = fm_alloc(ctx, capacity, (rows->stride + 2) * sizeof(double));
    double *y = x + capacity * rows->stride, *w = y + capacity;
    for (size_t i = 0; i < rows->n_rows && count < capacity; i++) {
        if (schema.task == FM_CLASSIFICATION && rows->y[i] >= schema.n_classes)
            continue;
        memcpy(x + count * rows->stride, rows->x + i * rows->stride, rows->stride * sizeof(double));
        y[count] = rows->y[i];
        w[count++] = rows->w[i];
        fm_check_interrupts(ctx);
    }
    svm_trainer pilot = {.schema = &schema,
                         .settings = trainer->settings,
                         .rows = {.n_rows = count, .stride = rows->stride, .x = x, .y = y, .w = w}};
    double support_fraction = 0;
    if (count > 0)
        fit_problems(ctx, &pilot);
    for (size_t row = 0; row < count; row++)
        if (fm_norm(ctx, n_other_classes, pilot.coefficients + row * n_other_classes) > 0)
            support_fraction += 1 / (double)count;
    fm_release_to_mark(ctx, mark);
    return support_fraction;
}

static void check_model_size(fm_context *ctx, const svm_trainer *trainer)
{
    size_t n_rows = trainer->rows.n_rows;
    size_t max_rows = fm_get_max_stored_rows((size_t)trainer->schema->n_features +
                                             fm_svm_count_coefficients(trainer->schema));
    if (n_rows <= max_rows)
        return;
    double support_fraction =
        trainer->settings.nu > 0 ? trainer->settings.nu : estimate_support_fraction(ctx, trainer);
    if (support_fraction * (double)n_rows > (double)max_rows)
        fm_fail(
            ctx, FM_LIMIT_EXCEEDED,
            fm_format(
                ctx,
                "About %.0f%% of the rows would be support vectors, and the limit is %zu. Train "
                "on a sample, or use the linear kernel or boosting.",
                100 * support_fraction, max_rows),
            "a kernel svm of %zu rows would exceed the model size limit of %zu MB", n_rows,
            FM_MAX_MODEL_BYTES >> 20);
}

static size_t count_calibration_rows(size_t n_rows)
{
    return FM_MAX(CALIBRATION_ROWS, n_rows / MAX_CALIBRATION_FOLDS);
}

/*
 * Creates folds that are indexed by the rows before merging. For a large table, a single fold has
 * enough test rows.
 */
static fm_folds create_calibration_folds(const fm_fit *fit)
{
    size_t n_folds =
        FM_MAX(fit->n_rows / count_calibration_rows(fit->n_rows), MIN_CALIBRATION_FOLDS);
    fm_split_config config = {.n_folds = (int32_t)n_folds, .seed = fit->config->seed};
    FM_ASSERT(n_folds <= MAX_CALIBRATION_FOLDS);
    return fm_create_inner_folds(fit->ctx, fit->data, config, fit->data->keys, fit->config->seed);
}

/*
 * The distinct rows' weights in a fold. With `are_independent`, a weight is a count of independent
 * observations, of which the fold holds out only one.
 */
static const double *compute_fold_weights(fm_context *ctx, const svm_trainer *trainer,
                                          const bool *is_training, bool are_independent)
{
    double *weights = FM_ZEROS(ctx, double, trainer->rows.n_rows);
    for (size_t row = 0; row < trainer->rows.n_rows; row++) {
        for (size_t i = trainer->merge_starts[row]; i < trainer->merge_starts[row + 1]; i++) {
            double weight = trainer->unmerged_weights ? trainer->unmerged_weights[i] : 1;
            weights[row] += is_training[i] ? weight : are_independent ? fmax(weight - 1, 0) : 0;
            fm_check_interrupts_at_row(ctx, i);
        }
    }
    return weights;
}

/*
 * Selects folds in reverse order, until they test 90% of count_calibration_rows(). A distinct row
 * is tested in the fold that tests the first of its merged rows.
 */
static void select_calibration_folds(const fm_fit *fit, svm_trainer *trainer, const fm_folds *folds)
{
    fm_context *ctx = fit->ctx;
    size_t n_rows = trainer->rows.n_rows, n_tested = 0;
    size_t min_tested = count_calibration_rows(n_rows) * 9 / 10;
    bool are_independent = !fit->data->keys && !folds->duplicates.are_replicas;
    const double **fold_weights = FM_NEW(ctx, const double *, folds->count);
    int32_t *test_folds = FM_NEW(ctx, int32_t, n_rows), n_folds = 0;
    memset(test_folds, -1, n_rows * sizeof *test_folds);
    for (int32_t fold = folds->count; fold-- > 0 && n_tested < min_tested;) {
        fm_train_test_split split = fm_get_fold_split(ctx, folds, fold);
        size_t n_tested_before = n_tested;
        for (size_t row = 0; split.n_train > 0 && row < n_rows; row++) {
            if (split.test[trainer->merge_starts[row]]) {
                test_folds[row] = n_folds;
                n_tested++;
            }
        }
        if (n_tested > n_tested_before)
            fold_weights[n_folds++] =
                compute_fold_weights(ctx, trainer, split.train, are_independent);
        fm_free(ctx, split.train);
        fm_free(ctx, split.test);
    }
    trainer->settings.n_folds = n_folds;
    trainer->settings.fold_weights = fold_weights;
    trainer->settings.test_folds = test_folds;
}

/* The test rows of the folds, or without folds all rows. */
static void select_calibration_rows(fm_context *ctx, svm_trainer *trainer)
{
    uint32_t *calibration_rows = FM_NEW(ctx, uint32_t, trainer->rows.n_rows);
    int32_t *indexes = FM_NEW(ctx, int32_t, trainer->rows.n_rows);
    for (uint32_t row = 0; row < trainer->rows.n_rows; row++) {
        bool is_calibration_row =
            !trainer->settings.n_folds || trainer->settings.test_folds[row] >= 0;
        indexes[row] = is_calibration_row ? (int32_t)trainer->n_calibration_rows : -1;
        if (is_calibration_row)
            calibration_rows[trainer->n_calibration_rows++] = row;
    }
    trainer->calibration_rows = calibration_rows;
    trainer->calibration_indexes = indexes;
}

static double fit_calibration(fm_context *ctx, const svm_trainer *trainer)
{
    double *y = FM_NEW_2D(ctx, double, 2, trainer->n_calibration_rows),
           *w = y + trainer->n_calibration_rows;
    for (size_t i = 0; i < trainer->n_calibration_rows; i++) {
        y[i] = trainer->rows.y[trainer->calibration_rows[i]];
        w[i] = trainer->rows.w[trainer->calibration_rows[i]];
        if (trainer->schema->n_classes == 2)
            trainer->scores[i] = trainer->scores[2 * i + 1] - trainer->scores[2 * i];
    }
    return fm_fit_calibration_slope(ctx, trainer->scores, y, w, trainer->n_calibration_rows,
                                    trainer->schema->n_classes);
}

void fm_fit_kernel_svm(fm_fit *fit)
{
    fm_context *ctx = fit->ctx;
    bool is_classification = fit->schema->task == FM_CLASSIFICATION;
    fm_folds folds = is_classification ? create_calibration_folds(fit) : (fm_folds){0};
    svm_trainer trainer = {.schema = fit->schema};
    merge_equal_rows(fit, &trainer);
    trainer.settings = fm_resolve_svm_settings(fit, &trainer.rows);
    check_model_size(ctx, &trainer);
    if (is_classification && trainer.rows.n_rows >= MIN_ROWS_FOR_FOLDS)
        select_calibration_folds(fit, &trainer, &folds);
    if (is_classification)
        select_calibration_rows(ctx, &trainer);
    fit_problems(ctx, &trainer);

    size_t n_problems = fm_svm_count_problems(fit->schema);
    double *biases = FM_NEW(ctx, double, n_problems);
    int64_t n_iterations = 0;
    for (size_t index = 0; index < n_problems; index++) {
        biases[index] = trainer.problems[index].bias;
        n_iterations += trainer.problems[index].n_iterations;
        fit->converged &= trainer.problems[index].converged;
    }
    fm_put_integer(fit->out, "info.iterations", n_iterations);
    if (!is_classification && trainer.settings.nu > 0)
        fm_put_number(fit->out, "option.epsilon", trainer.problems->epsilon);
    fm_kernel_svm_write(ctx, fit->out, fit->schema,
                        &(fm_svm_solution){.svm_kernel = &trainer.settings.svm_kernel,
                                           .rows = &trainer.rows,
                                           .coefficients = trainer.coefficients,
                                           .biases = biases,
                                           .class_has_rows = trainer.class_has_rows,
                                           .calibration_slope = is_classification
                                                                    ? fit_calibration(ctx, &trainer)
                                                                    : 1});
    fit->kind = &fm_kernel_svm_kind;
}
