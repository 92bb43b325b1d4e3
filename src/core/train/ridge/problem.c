/* Creates a ridge problem: its row order, scaled targets and weights, and folds. */
#include "core/train/ridge/problem.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/data/shuffle.h"
#include "core/data/split/splitter.h"

#define MIN_VALIDATED_ROWS 20
#define SOFTMAX_FOLDS 5 /* each costs a run, whereas the folds of one score share theirs */
#define MIN_AUTOCORRELATION_PAIRS 32
#define MAX_AUTOCORRELATION_ROWS ((size_t)256)
#define MIN_UNIT_LAMBDA 1e-12

/* Frees `values`, which are in the dataset's order. */
static double *shuffle_values(fm_context *ctx, const fm_ridge_problem *problem, double *values)
{
    double *shuffled = FM_NEW(ctx, double, problem->n_rows);
    for (size_t row = 0; row < problem->n_rows; row++) {
        shuffled[problem->shuffled_indexes[row]] = values ? values[row] : 1;
        fm_check_interrupts_at_row(ctx, row);
    }
    fm_free(ctx, values);
    return shuffled;
}

/* Divides `values` by the power of two that leaves all below 2 in magnitude, and returns it. */
static double normalize_values(double *values, size_t count)
{
    double magnitude = 0x1p-900;
    for (size_t i = 0; i < count; i++)
        magnitude = FM_MAX(magnitude, fabs(values[i]));
    const double scale = ldexp(1, ilogb(magnitude));
    for (size_t i = 0; i < count; i++)
        values[i] /= scale;
    return scale;
}

static void store_weights(fm_context *ctx, const fm_dataset *data, fm_ridge_problem *problem)
{
    double *w = shuffle_values(ctx, problem, fm_dataset_copy_weights(ctx, data)), mean = 0;
    normalize_values(w, problem->n_rows);
    for (size_t row = 0; row < problem->n_rows; row++)
        mean += w[row];
    mean /= (double)problem->n_rows;
    for (size_t row = 0; row < problem->n_rows; row++)
        problem->w[row] = (float)(w[row] / mean);
    fm_free(ctx, w);
}

static void winsorize_targets(fm_context *ctx, const fm_ridge_problem *problem, double *y)
{
    const size_t n_clipped =
        (size_t)(problem->config.winsorized_fraction * (double)problem->n_rows);
    if (!n_clipped)
        return;
    uint32_t *order = fm_argsort(ctx, y, problem->n_rows);
    for (size_t i = 0, last = problem->n_rows - 1; i < n_clipped; i++) {
        y[order[i]] = y[order[n_clipped]];
        y[order[last - i]] = y[order[last - n_clipped]];
    }
    fm_free(ctx, order);
}

static void scale_regression_targets(fm_context *ctx, fm_ridge_problem *problem, double *y)
{
    const size_t n_rows = problem->n_rows;
    const bool is_poisson = problem->config.loss == FM_LOSS_POISSON;
    winsorize_targets(ctx, problem, y);
    /* The caller refuses negative counts. */
    for (size_t row = 0; is_poisson && row < n_rows; row++)
        y[row] = FM_MAX(y[row], 0);
    const double magnitude = normalize_values(y, n_rows);
    double shift = 0, variance = 0;
    for (size_t row = 0; row < n_rows; row++)
        shift += problem->w[row] * (y[row] - y[0]) / (double)n_rows;
    const double mean = y[0] + shift, center = is_poisson ? 0 : mean;
    for (size_t row = 0; row < n_rows; row++)
        variance += problem->w[row] * (y[row] - mean) * (y[row] - mean) / (double)n_rows;
    const double spread = FM_MAX(is_poisson ? mean : sqrt(variance), 1e-15);
    const double unit = is_poisson ? spread : ldexp(1, ilogb(spread));
    for (size_t row = 0; row < n_rows; row++)
        y[row] = (y[row] - center) / unit;
    problem->target_center = magnitude * center;
    problem->score_scale = is_poisson ? 1 : magnitude * unit;
    problem->loss_scale = is_poisson ? magnitude * unit : 1;
}

/* The Hessian of the loss at the best constant, per class with several scores. */
static double compute_null_hessian(const fm_ridge_problem *problem)
{
    double mean = 0;
    if (problem->config.loss != FM_LOSS_LOGISTIC)
        return 1 / (double)problem->n_scores;
    for (size_t row = 0; row < problem->n_rows; row++)
        mean += problem->w[row] * problem->y[row] / (double)problem->n_rows;
    return mean * (1 - mean);
}

static void assign_folds(fm_context *ctx, const fm_dataset *data, fm_ridge_problem *problem)
{
    for (size_t row = 0; row < problem->n_rows; row++) {
        problem->training_folds[row] = 1u << FM_RIDGE_FULL_FOLD;
        problem->test_folds[row] = FM_RIDGE_FULL_FOLD;
    }
    if (problem->n_rows < MIN_VALIDATED_ROWS)
        return;
    const fm_mark mark = fm_get_mark(ctx);
    const fm_split_config config = {.n_folds =
                                        problem->n_scores > 1 ? SOFTMAX_FOLDS : FM_RIDGE_FULL_FOLD,
                                    .seed = problem->config.seed};
    /* Folds by both keys test few rows, and the others would have no out-of-fold score. */
    const unsigned keys = data->keys & FM_KEY_GROUP ? FM_KEY_GROUP : data->keys;
    const fm_folds folds = fm_create_inner_folds(ctx, data, config, keys, config.seed);
    const fm_mark fold_mark = fm_get_mark(ctx);
    /* The last folds come first, since they have the most training rows in a time-series split. */
    for (int32_t fold = folds.count; fold-- > 0; fm_release_to_mark(ctx, fold_mark)) {
        const fm_train_test_split split = fm_get_fold_split(ctx, &folds, fold);
        if (!fm_has_train_and_test_rows(&split))
            continue;
        problem->folds[problem->n_folds++] = fold;
        for (size_t row = 0; row < problem->n_rows; row++) {
            problem->training_folds[row] |= (uint16_t)(split.train[row] << fold);
            problem->test_folds[row] = split.test[row] ? (uint8_t)fold : problem->test_folds[row];
        }
    }
    fm_release_to_mark(ctx, mark);
}

fm_ridge_problem *fm_create_ridge_problem(fm_context *ctx, const fm_dataset *data,
                                          const fm_ridge_config *config)
{
    const size_t n_rows = data->n_rows, n_scores = (size_t)fm_get_score_count(&data->schema);
    FM_ASSERT(n_rows > 0 && config->loss != FM_LOSS_MARGIN);
    fm_ridge_problem *problem = FM_NEW(ctx, fm_ridge_problem, 1);
    *problem = (fm_ridge_problem){
        .config = *config,
        .n_rows = n_rows,
        .n_scores = n_scores,
        .width = (n_scores + FM_RIDGE_LANES - 1) / FM_RIDGE_LANES * FM_RIDGE_LANES,
        .shuffled_indexes = fm_compute_shuffled_indexes(ctx, data, config->seed),
        .y = FM_NEW(ctx, float, n_rows),
        .w = FM_NEW(ctx, float, n_rows),
        .score_scale = 1,
        .loss_scale = 1,
        .training_folds = FM_NEW(ctx, uint16_t, n_rows),
        .test_folds = FM_NEW(ctx, uint8_t, n_rows)};
    if (data->schema.task == FM_CLASSIFICATION)
        problem->config.loss = n_scores > 1 ? FM_LOSS_SOFTMAX : FM_LOSS_LOGISTIC;
    store_weights(ctx, data, problem);
    double *y = shuffle_values(ctx, problem, fm_dataset_copy_targets(ctx, data));
    if (data->schema.task == FM_REGRESSION)
        scale_regression_targets(ctx, problem, y);
    for (size_t row = 0; row < n_rows; row++)
        problem->y[row] = (float)y[row];
    fm_free(ctx, y);
    assign_folds(ctx, data, problem);
    problem->matrix = fm_build_ridge_matrix(ctx, data, problem);
    problem->unit_lambda =
        FM_MAX(problem->matrix.mean_squared_norm * compute_null_hessian(problem), MIN_UNIT_LAMBDA);
    return problem;
}

double fm_compute_element_autocorrelation(fm_context *ctx, const fm_ridge_problem *problem)
{
    const fm_ridge_matrix *matrix = &problem->matrix;
    double products = 0, squares = 0;
    size_t n_pairs = 0;
    for (size_t column = 2; column < matrix->n_dense; column++) {
        const int32_t f = matrix->column_features[column];
        if (matrix->design.schema->features[f].element <= 1 ||
            matrix->column_features[column - 1] != f - 1)
            continue;
        n_pairs++;
        for (size_t row = 0; row < FM_MIN(problem->n_rows, MAX_AUTOCORRELATION_ROWS); row++) {
            const float *pair = matrix->dense + row * matrix->n_dense + column - 1;
            products += 2.0 * pair[0] * pair[1];
            squares += (double)pair[0] * pair[0] + (double)pair[1] * pair[1];
        }
        fm_check_interrupts(ctx);
    }
    return n_pairs >= MIN_AUTOCORRELATION_PAIRS && squares > 0 ? products / squares : 0;
}
