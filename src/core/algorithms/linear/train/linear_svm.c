/*
 * The linear SVM. LIBSVM's objective |w|² / 2 + c Σ loss, divided by c times the total weight, is a
 * mean loss with an L2 penalty, so the solvers of the other linear models apply. The intercept is
 * not penalized.
 */
#include "core/algorithms/linear/train/linear_svm.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/train/calibration.h"

/*
 * The sample size for fitting the calibration slope, which usually also suffices to show that the
 * classes overlap.
 */
#define SAMPLE_ROWS 20000
#define MARGIN_TOLERANCE 1e-6
#define ONE_SIDED_INTERCEPT 20            /* gives a probability near 0 or 1 */
#define MAX_JOINT_DUALS ((size_t)1 << 24) /* rows times classes */

typedef struct support_vector_job {
    const fm_loss *loss;
    fm_predictor predictor;
    bool *is_support_vector; /* per row, for any class so far; may be NULL */
    size_t n_misclassified[FM_MAX_PARTS];
} support_vector_job;

/* How far a row is inside a margin, or outside the tube. Of several scores, k is that of class k.
 */
static double compute_max_violation(const fm_loss *loss, double y, const double *scores,
                                    size_t n_scores)
{
    if (loss->type != FM_LOSS_MARGIN)
        return fabs(*scores - (y - loss->center) / loss->scale) - loss->epsilon;
    double max_violation = -INFINITY;
    for (size_t k = 0; k < n_scores; k++) {
        const bool is_positive = y == (n_scores > 1 ? (double)k : loss->positive_class);
        const double violation = 1 - (is_positive ? scores[k] : -scores[k]);
        max_violation = FM_MAX(max_violation, violation);
    }
    return max_violation;
}

static void mark_block_support_vectors(fm_context *ctx, void *arg, const fm_block *rows,
                                       size_t part)
{
    support_vector_job *job = arg;
    const fm_loss *loss = job->loss;
    const size_t n_scores = job->predictor.n_scores;
    double *scores = FM_NEW_2D(ctx, double, FM_TILE_ROWS, n_scores);
    size_t n_misclassified = 0;
    for (size_t first = 0; first < rows->n_rows; first += FM_TILE_ROWS) {
        const fm_block tile =
            fm_slice_block(rows, first, FM_MIN(FM_TILE_ROWS, rows->n_rows - first));
        fm_compute_block_scores(ctx, &job->predictor, &tile, scores);
        for (size_t r = 0; r < tile.n_rows; r++) {
            const double violation =
                compute_max_violation(loss, tile.y[r], scores + r * n_scores, n_scores);
            n_misclassified += violation >= 1;
            if (job->is_support_vector)
                job->is_support_vector[tile.first + r] |= violation >= -MARGIN_TOLERANCE;
        }
    }
    job->n_misclassified[part] += n_misclassified;
}

/* Marks the support vectors in is_support_vector, and returns whether no row is misclassified. */
static bool mark_support_vectors(fm_context *ctx, const fm_problem *problem, const double *beta,
                                 bool *is_support_vector)
{
    const fm_objective *objective = problem->objective;
    fm_mark mark = fm_get_mark(ctx);
    support_vector_job job = {.loss = &objective->loss,
                              .predictor = fm_predictor_new(ctx, problem, beta)};
    job.is_support_vector = is_support_vector;
    fm_dataset_scan(ctx, objective->data, fm_dataset_choose_part_count(objective->data, 0),
                    mark_block_support_vectors, &job);
    fm_release_to_mark(ctx, mark);
    size_t n_misclassified = 0;
    for (size_t part = 0; part < FM_MAX_PARTS; part++)
        n_misclassified += job.n_misclassified[part];
    return n_misclassified == 0;
}

/* As the penalty tends to 0, the squared hinge loss finds a separating hyperplane if one exists. */
static bool is_separable(const fm_linear_fit *linear_fit, const fm_dataset *data)
{
    FM_ASSERT(linear_fit->objective.loss.type == FM_LOSS_MARGIN &&
              linear_fit->problem.n_scores == 1);

    fm_context *ctx = linear_fit->ctx;
    size_t n = linear_fit->problem.n_columns;
    fm_mark mark = fm_get_mark(ctx);
    fm_objective objective = linear_fit->objective;
    objective.data = data;
    objective.loss =
        (fm_loss){FM_LOSS_MARGIN, .scale = 1, .max_gradient = INFINITY, .smoothing = 0.5,
                  .positive_class = linear_fit->objective.loss.positive_class};
    fm_problem problem = linear_fit->problem;
    problem.objective = &objective;
    problem.l2 = FM_NEW(ctx, double, n);
    double *beta = fm_memdup(ctx, linear_fit->beta, n, sizeof *beta);
    fm_hessian_state hessian_state = fm_hessian_state_new(ctx, &problem);
    bool separated = false;
    /* If a smaller penalty no longer lowers the loss, the classes overlap. */
    double last_loss = INFINITY;
    for (int digits = 4; digits <= 16 && !separated; digits += 3) {
        for (size_t j = 0; j < n; j++)
            problem.l2[j] = pow(10, -digits);
        fm_solver solver = {.max_iter = 100, .tol = 1e-5};
        hessian_state.is_valid = false;
        fm_solve_newton(ctx, &problem, &solver, &hessian_state, beta);
        separated = mark_support_vectors(ctx, &problem, beta, NULL);
        if (solver.loss > 0.999 * last_loss && digits >= 10)
            break;
        last_loss = solver.loss;
    }
    fm_release_to_mark(ctx, mark);
    return separated;
}

typedef struct sample_job {
    uint64_t max_hash;
    int32_t n_features;
    bool *keep;
} sample_job;

static void sample_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    const sample_job *job = arg;
    (void)ctx, (void)part;
    for (size_t r = 0; r < rows->n_rows; r++)
        job->keep[rows->first + r] = fm_hash_row(rows, r, job->n_features, 0) <= job->max_hash;
}

/* Samples by a hash of each row's content, so that the result does not depend on row order. */
static const fm_dataset *sample_rows(fm_context *ctx, const fm_dataset *data)
{
    if (data->n_rows <= 2 * (size_t)SAMPLE_ROWS)
        return data;
    sample_job job = {UINT64_MAX / data->n_rows * SAMPLE_ROWS, data->schema.n_features,
                      FM_NEW(ctx, bool, data->n_rows)};
    fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 0), sample_block, &job);
    const fm_dataset *sample = fm_dataset_copy_subset(ctx, data, job.keep, NULL, false);
    fm_free(ctx, job.keep);
    /* Duplicates are sampled together, so the sample is biased if there are few distinct rows. */
    double ratio = (double)sample->n_rows / SAMPLE_ROWS;
    return ratio > 0.9 && ratio < 1.1 ? sample : data;
}

static double fit_calibration_slope(const fm_linear_fit *linear_fit, const fm_dataset *sample)
{
    fm_context *ctx = linear_fit->ctx;
    fm_mark mark = fm_get_mark(ctx);
    fm_objective objective = linear_fit->objective;
    objective.data = sample;
    fm_problem problem = linear_fit->problem;
    problem.objective = &objective;
    size_t n_scores = problem.n_scores = linear_fit->model.n_scores;
    double *weights = FM_NEW(ctx, double, fm_count_coefficients(&problem));
    for (size_t j = 0; j < problem.n_columns; j++)
        memcpy(weights + j * n_scores, linear_fit->weights + (size_t)problem.columns[j] * n_scores,
               n_scores * sizeof *weights);
    double *scores = FM_NEW_2D(ctx, double, sample->n_rows, n_scores);
    fm_compute_dataset_scores(ctx, &problem, weights, scores);
    double slope = fm_fit_calibration_slope(ctx, scores, fm_dataset_copy_targets(ctx, sample),
                                            fm_dataset_copy_weights(ctx, sample), sample->n_rows,
                                            linear_fit->fit->schema->n_classes);
    fm_release_to_mark(ctx, mark);
    return slope;
}

/* The distance from the decision boundary to a score of 1, in the coordinates of the penalty. */
static double compute_margin(const fm_linear_fit *linear_fit, size_t score)
{
    const fm_problem *problem = &linear_fit->problem;
    double sum = 0;
    for (size_t i = score; i < fm_count_coefficients(problem); i += problem->n_scores)
        sum += problem->l2[i] * linear_fit->beta[i] * linear_fit->beta[i];
    return sqrt(linear_fit->alpha / sum);
}

static double get_dual_smoothing(const fm_loss *loss)
{
    return isfinite(loss->max_gradient) ? 0 : loss->smoothing;
}

static bool solve_svm(fm_linear_fit *linear_fit)
{
    const fm_loss *loss = &linear_fit->objective.loss;
    if (fm_linear_suits_dual_ascent(linear_fit) &&
        fm_linear_run_dual_ascent(linear_fit, get_dual_smoothing(loss)))
        return true;
    return isfinite(loss->max_gradient) ? fm_linear_solve_nonsmooth(linear_fit)
                                        : fm_linear_solve_smooth(linear_fit, NULL);
}

/*
 * The best constant score of each class against the rest. If one side has no rows, any score beyond
 * the margin is optimal, and it is ±ONE_SIDED_INTERCEPT.
 */
static double *compute_constant_scores(const fm_linear_fit *linear_fit)
{
    const size_t n_classes = (size_t)linear_fit->fit->schema->n_classes;
    double *totals = FM_NEW_2D(linear_fit->ctx, double, 2, n_classes), *scores = totals + n_classes;
    fm_dataset_sum(linear_fit->ctx, linear_fit->fit->data, &fm_class_totals_pass, NULL, totals,
                   n_classes);
    size_t n_present = 0;
    for (size_t k = 0; k < n_classes; k++)
        n_present += totals[k] > 0;
    for (size_t k = 0; k < n_classes; k++)
        scores[k] = (2 * totals[k] > linear_fit->profile.weight ? 1 : -1) *
                    (totals[k] > 0 && n_present > 1 ? 1 : ONE_SIDED_INTERCEPT);
    return scores;
}

/* Fits all classes in the same passes over sparse rows. Returns whether that applies and converges.
 */
static bool fit_classes_jointly(fm_linear_fit *linear_fit, const double *constant_scores,
                                bool *is_support_vector, double *margins)
{
    const size_t n_scores = linear_fit->model.n_scores;
    if (n_scores == 1 || !fm_linear_has_sparse_features(linear_fit) ||
        linear_fit->fit->n_rows * n_scores > MAX_JOINT_DUALS)
        return false;
    fm_linear_build_problem(linear_fit, n_scores, 1, 1);
    memcpy(linear_fit->beta, constant_scores, n_scores * sizeof *constant_scores);
    if (!fm_linear_suits_dual_ascent(linear_fit) ||
        !fm_linear_run_dual_ascent(linear_fit, get_dual_smoothing(&linear_fit->objective.loss))) {
        fm_free(linear_fit->ctx, linear_fit->beta);
        return false;
    }
    mark_support_vectors(linear_fit->ctx, &linear_fit->problem, linear_fit->beta,
                         is_support_vector);
    for (size_t k = 0; k < n_scores; k++)
        margins[k] = compute_margin(linear_fit, k);
    fm_linear_store_solution(linear_fit, 0, 0);
    return true;
}

static void fit_classes_separately(fm_linear_fit *linear_fit, const double *constant_scores,
                                   const fm_dataset *sample, bool *is_support_vector,
                                   double *margins)
{
    fm_fit *fit = linear_fit->fit;
    const size_t n_scores = linear_fit->model.n_scores;
    fm_linear_build_problem(linear_fit, 1, 1, 1);
    /* Sparse rows are nearly always separable, and the test would cost more than the fit. */
    const bool is_sparse = fm_linear_has_sparse_features(linear_fit);
    bool separable = !is_sparse;
    for (size_t k = 0; k < n_scores; k++) {
        const size_t positive_class = n_scores == 1 ? 1 : k;
        const bool is_one_sided = fabs(constant_scores[positive_class]) == ONE_SIDED_INTERCEPT;
        linear_fit->objective.loss.positive_class = (int32_t)positive_class;
        linear_fit->has_initial_solution = false;
        memset(linear_fit->beta, 0, linear_fit->problem.n_columns * sizeof(double));
        if (is_one_sided || (is_sparse && n_scores > 1))
            linear_fit->beta[0] = constant_scores[positive_class];
        if (!is_one_sided) {
            fit->converged &= solve_svm(linear_fit);
            if (!mark_support_vectors(linear_fit->ctx, &linear_fit->problem, linear_fit->beta,
                                      is_support_vector) &&
                separable)
                separable = is_separable(linear_fit, sample) &&
                            (sample == fit->data || is_separable(linear_fit, fit->data));
        }
        margins[k] = compute_margin(linear_fit, 0);
        fm_linear_store_solution(linear_fit, k, 0);
    }
    if (!is_sparse)
        fm_put_bool(fit->out, "info.separable", separable);
}

static void fit_classifier(fm_linear_fit *linear_fit, bool *is_support_vector)
{
    const fm_dataset *sample = sample_rows(linear_fit->ctx, linear_fit->fit->data);
    const double *constant_scores = compute_constant_scores(linear_fit);
    double *margins = FM_NEW(linear_fit->ctx, double, linear_fit->model.n_scores);
    if (!fit_classes_jointly(linear_fit, constant_scores, is_support_vector, margins))
        fit_classes_separately(linear_fit, constant_scores, sample, is_support_vector, margins);
    linear_fit->model.calibration_slope = fit_calibration_slope(linear_fit, sample);
    fm_put_array(linear_fit->fit->out, "info.margin", FM_F64, margins, linear_fit->model.n_scores);
}

typedef struct target_range {
    double min, max;
} target_range;

static void update_target_range(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    target_range range = ((target_range *)arg)[part];
    (void)ctx;
    for (size_t r = 0; r < rows->n_rows; r++)
        range = (target_range){FM_MIN(range.min, rows->y[r]), FM_MAX(range.max, rows->y[r])};
    ((target_range *)arg)[part] = range;
}

static target_range compute_target_range(fm_context *ctx, const fm_dataset *data)
{
    target_range parts[FM_MAX_PARTS], range = {INFINITY, -INFINITY};
    for (size_t part = 0; part < FM_MAX_PARTS; part++)
        parts[part] = range;
    fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 0), update_target_range, parts);
    for (size_t part = 0; part < FM_MAX_PARTS; part++)
        range = (target_range){fmin(range.min, parts[part].min), fmax(range.max, parts[part].max)};
    return range;
}

bool fm_check_constant_svm_fit(fm_fit *fit, const fm_dataset *data, double *midrange)
{
    target_range targets = compute_target_range(fit->ctx, data);
    *midrange = targets.min + (targets.max - targets.min) / 2;
    if (targets.max - targets.min > 2 * fm_option_get_number(fit->options, "epsilon", 0))
        return false;
    if (targets.max > targets.min)
        fit->notice =
            "all targets lie within \"epsilon\" of one value, so the prediction is constant; "
            "set \"epsilon\" well below the target's standard deviation";
    return true;
}

static void fit_regressor(fm_linear_fit *linear_fit, bool *is_support_vector)
{
    double epsilon = fm_option_get_number(linear_fit->fit->options, "epsilon", 0);
    fm_loss *loss = &linear_fit->objective.loss;
    loss->type = FM_LOSS_RESIDUAL;
    loss->min_gradient = -loss->max_gradient;
    fm_linear_scale_target_by_median(linear_fit);
    loss->epsilon = epsilon / loss->scale;
    fm_linear_build_problem(linear_fit, 1, loss->scale,
                            isfinite(loss->max_gradient) ? 1 : loss->scale);
    double midrange;
    if (fm_check_constant_svm_fit(linear_fit->fit, linear_fit->objective.data, &midrange)) {
        /* A range of constants has zero loss. LIBSVM takes its midpoint. */
        loss->center = midrange;
        linear_fit->fit->converged = true;
    } else {
        linear_fit->fit->converged = solve_svm(linear_fit);
    }
    mark_support_vectors(linear_fit->ctx, &linear_fit->problem, linear_fit->beta,
                         is_support_vector);
    fm_linear_store_solution(linear_fit, 0, loss->center);
}

void fm_fit_linear_svm(fm_fit *fit)
{
    fm_linear_fit linear_fit;
    fm_linear_begin_fit(&linear_fit, fit);
    bool is_squared_hinge = fm_option_equals(fit->options, "loss", "squared_hinge");
    linear_fit.standardize = fm_option_get_bool(fit->options, "standardize");
    linear_fit.alpha =
        fmax(1 / (fm_option_get_number(fit->options, "c", 1) * linear_fit.profile.weight), 1e-100);
    if (fm_linear_has_sparse_features(&linear_fit))
        linear_fit.solver.tol = fm_option_get_number(fit->options, "tol", FM_SPARSE_DUAL_TOL);
    linear_fit.objective.loss =
        (fm_loss){FM_LOSS_MARGIN, .scale = 1, .max_gradient = is_squared_hinge ? INFINITY : 1,
                  .smoothing = 0.5};
    fm_dataset_reserve_memory(fit->ctx, fit->data, 2 * fit->n_rows + ((size_t)16 << 20));
    bool *is_support_vector = FM_ZEROS(fit->ctx, bool, fit->n_rows);
    bool is_classification = fit->schema->task == FM_CLASSIFICATION;
    if (is_classification)
        fit_classifier(&linear_fit, is_support_vector);
    else
        fit_regressor(&linear_fit, is_support_vector);
    int64_t n_support_vectors = 0;
    for (size_t r = 0; r < fit->n_rows; r++)
        n_support_vectors += is_support_vector[r];
    fm_put_integer(fit->out, "info.support_vectors", n_support_vectors);
    fm_linear_finish_fit(&linear_fit, is_classification ? FM_LINK_LOGIT : FM_LINK_IDENTITY);
}
