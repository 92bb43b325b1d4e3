/*
 * One pass over the rows that sums a linear model's loss, gradient and Hessian, locally or on
 * shards.
 */
#include "core/algorithms/linear/train/objective.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/packed_rows.h"
#include "core/algorithms/linear/train/softmax_hessian.h"
#include "core/base/threads.h"
#include "core/data/store.h"
#include "core/math/matrix.h"

#define MIN_BATCHED_PAIRS 10

/*
 * The sums are the loss, the weight, the gradient by score and packed index, and then for each pair
 * of scores k <= l a matrix over the packed columns. Its dense part is upper triangular, and the
 * rest lower.
 */
enum {
    SUM_LOSS,
    SUM_WEIGHT,
    SUM_GRADIENT = 8 /* aligned to a cache line */
};

/* With an infinite scale every target is 0. */
const fm_loss fm_squared_score_loss = {FM_LOSS_RESIDUAL, .scale = INFINITY,
                                       .min_gradient = -INFINITY, .max_gradient = INFINITY,
                                       .smoothing = 0.5};

typedef struct objective_request {
    const fm_problem *problem;
    const double *beta;
    fm_predictor predictor;
    bool with_hessian;
} objective_request;

void fm_set_predictor_coefficients(fm_predictor *predictor, const fm_problem *problem,
                                   const double *beta)
{
    FM_ASSERT(predictor->n_scores == problem->n_scores);

    const fm_column_packing *packing = &predictor->packing;
    for (size_t j = 0; j < problem->n_columns; j++) {
        size_t packed_index = (size_t)packing->packed_index[problem->columns[j]];
        for (size_t k = 0; k < problem->n_scores; k++)
            predictor->coefficients[fm_get_coefficient_index(packing, problem->n_scores,
                                                             packed_index, k)] = *beta++;
    }
}

void fm_unpack_columns(const fm_predictor *predictor, const fm_problem *problem,
                       const double *packed_values, double factor, double *out)
{
    FM_ASSERT(predictor->n_scores == problem->n_scores);

    const fm_column_packing *packing = &predictor->packing;
    for (size_t j = 0; j < problem->n_columns; j++) {
        size_t packed_index = (size_t)packing->packed_index[problem->columns[j]];
        for (size_t k = 0; k < problem->n_scores; k++)
            *out++ = factor * packed_values[fm_get_coefficient_index(packing, problem->n_scores,
                                                                     packed_index, k)];
    }
}

fm_predictor fm_predictor_new(fm_context *ctx, const fm_problem *problem, const double *beta)
{
    const fm_objective *objective = problem->objective;
    fm_predictor predictor = {.packing = fm_column_packing_new(
                                  ctx, objective->design, &objective->sparse, problem->columns,
                                  problem->n_columns, &objective->transform),
                              .n_scores = problem->n_scores};
    predictor.coefficients =
        FM_ZEROS_2D(ctx, double, problem->n_scores, predictor.packing.n_packed_columns);
    fm_set_predictor_coefficients(&predictor, problem, beta);
    return predictor;
}

void fm_compute_block_scores(fm_context *ctx, const fm_predictor *predictor, const fm_block *rows,
                             double *scores)
{
    const fm_tile_kernels *kernels = FM_KERNELS(ctx, fm_tile);
    fm_tile tile = fm_tile_new(ctx, &predictor->packing, predictor->n_scores, false);
    for (size_t first = 0; first < rows->n_rows; first += tile.capacity) {
        fm_check_interrupts(ctx);
        kernels->load(&tile, rows, first, FM_MIN(tile.capacity, rows->n_rows - first));
        kernels->score(&tile, predictor->coefficients);
        for (size_t r = 0; r < tile.n_rows; r++)
            for (size_t k = 0; k < predictor->n_scores; k++)
                *scores++ = tile.scores[k * FM_TILE_ROWS + r];
    }
    fm_free(ctx, tile.dense);
}

typedef struct scoring_job {
    fm_predictor predictor;
    double *scores;
} scoring_job;

static void score_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    const scoring_job *job = arg;
    (void)part;
    fm_compute_block_scores(ctx, &job->predictor, rows,
                            job->scores + rows->first * job->predictor.n_scores);
}

void fm_compute_dataset_scores(fm_context *ctx, const fm_problem *problem, const double *beta,
                               double *scores)
{
    const fm_dataset *data = ((const fm_objective *)problem->objective)->data;
    fm_mark mark = fm_get_mark(ctx);
    scoring_job job = {fm_predictor_new(ctx, problem, beta), scores};
    fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 0), score_block, &job);
    fm_release_to_mark(ctx, mark);
}

static size_t count_sums(const objective_request *request)
{
    size_t n_scores = request->predictor.n_scores,
           n_packed_columns = request->predictor.packing.n_packed_columns;
    size_t n_pairs = request->with_hessian ? n_scores * (n_scores + 1) / 2 : 0;
    return SUM_GRADIENT + (n_scores + n_pairs * n_packed_columns) * n_packed_columns;
}

/*
 * Each pair of scores has different weights for the same products of columns. With many pairs it is
 * faster to compute those products once, and multiply them by all weights in one matrix product.
 */
static void add_batched_products(fm_context *ctx, const fm_tile *tile, const double *w,
                                 size_t n_pairs, double *products)
{
    const fm_column_packing *packing = tile->packing;
    double *strip = FM_NEW(ctx, double, FM_TILE_ROWS * packing->width);
    size_t end = (packing->n_dense + 3) / 4 * 4;
    for (size_t packed_index = 0; packed_index < packing->n_dense; packed_index++) {
        size_t first = packed_index / 4 * 4;
        FM_KERNELS(ctx, fm_tile)->multiply_column(tile, packed_index, first, end - first, strip);
        fm_multiply_matrices(ctx, n_pairs, end - first, tile->n_rows, 1,
                             fm_view_rows(w, FM_TILE_ROWS), fm_view_rows(strip, packing->width), 1,
                             products + packed_index * packing->n_packed_columns + first,
                             packing->n_packed_columns * packing->n_packed_columns);
    }
    fm_free(ctx, strip);
}

/* `w` has FM_TILE_ROWS weights for each pair of scores. */
static void add_products(fm_context *ctx, const fm_tile *tile, const double *w, size_t n_pairs,
                         double *products)
{
    const fm_column_packing *packing = tile->packing;
    if (n_pairs >= MIN_BATCHED_PAIRS)
        add_batched_products(ctx, tile, w, n_pairs, products);
    for (size_t pair = 0; pair < n_pairs; pair++, w += FM_TILE_ROWS) {
        if (n_pairs < MIN_BATCHED_PAIRS) /* whole vectors, padding included, are faster */
            fm_add_gram(ctx, tile->n_rows, (packing->n_dense + 3) / 4 * 4, tile->dense,
                        packing->width, w, products, packing->n_packed_columns);
        if (packing->n_packed_columns > packing->width)
            FM_KERNELS(ctx, fm_tile)->add_level_products(tile, w, products);
        products += packing->n_packed_columns * packing->n_packed_columns;
        fm_check_interrupts(ctx);
    }
}

static void add_hessian(fm_context *ctx, const fm_tile *tile, const fm_objective *objective,
                        double *products)
{
    if (objective->loss.type != FM_LOSS_SOFTMAX) {
        add_products(ctx, tile, tile->loss.hessians, 1, products);
        return;
    }
    size_t n_scores = tile->loss.n_scores, n_pairs = n_scores * (n_scores + 1) / 2;
    if (n_pairs >= MIN_BATCHED_PAIRS &&
        fm_add_sparse_softmax_hessian(ctx, tile, objective->hessian_tolerance, products))
        return;
    double *weights = FM_NEW_2D(ctx, double, n_pairs, FM_TILE_ROWS), *w = weights;
    for (size_t k = 0; k < n_scores; k++) {
        for (size_t l = k; l < n_scores; l++, w += FM_TILE_ROWS) {
            const double *p = tile->loss.hessians + k * FM_TILE_ROWS;
            const double *q = tile->loss.hessians + l * FM_TILE_ROWS;
            for (size_t r = 0; r < tile->n_rows; r++)
                w[r] = tile->w[r] * p[r] * ((k == l) - q[r]);
        }
    }
    add_products(ctx, tile, weights, n_pairs, products);
    fm_free(ctx, weights);
}

static void add_block(fm_context *ctx, const void *arg, const fm_block *rows, double *sums)
{
    const objective_request *request = arg;
    const fm_objective *objective = request->problem->objective;
    const fm_predictor *predictor = &request->predictor;
    const fm_tile_kernels *kernels = FM_KERNELS(ctx, fm_tile);
    fm_tile tile =
        fm_tile_new(ctx, &predictor->packing, predictor->n_scores, request->with_hessian);
    double *gradient = sums + SUM_GRADIENT;
    double loss = 0, weight = 0;
    for (size_t first = 0; first < rows->n_rows; first += tile.capacity) {
        size_t row = rows->first + first, count = FM_MIN(tile.capacity, rows->n_rows - first);
        if (!fm_is_row_sampled(objective, row))
            continue;
        fm_check_interrupts(ctx);
        weight += kernels->load(&tile, rows, first, count);
        if (objective->gradients) {
            memcpy(tile.loss.gradients, objective->gradients + row, count * sizeof(double));
            memcpy(tile.loss.hessians, objective->hessians + row, count * sizeof(double));
        } else {
            kernels->score(&tile, predictor->coefficients);
            loss += FM_KERNELS(ctx, fm_loss)->evaluate(&objective->loss, &tile.loss);
        }
        kernels->add_gradient(&tile, gradient);
        if (request->with_hessian)
            add_hessian(ctx, &tile, objective,
                        gradient + predictor->n_scores * predictor->packing.n_packed_columns);
    }
    sums[SUM_LOSS] += loss;
    sums[SUM_WEIGHT] += weight;
    fm_free(ctx, tile.dense);
}

typedef struct packed_scan {
    const objective_request *request;
    const double *unscaled_coefficients; /* NULL if every block must be expanded */
    size_t n_parts;
    double *sums[FM_MAX_PARTS];
} packed_scan;

static bool is_block_sampled(const fm_objective *objective, size_t index)
{
    const size_t first = index * objective->data->block_rows;
    const size_t end = FM_MIN(first + objective->data->block_rows, objective->data->n_rows);
    for (size_t row = first; row < end; row += FM_TILE_ROWS)
        if (fm_is_row_sampled(objective, row))
            return true;
    return false;
}

static void scan_packed_part(fm_context *ctx, void *arg, size_t part)
{
    const packed_scan *scan = arg;
    const fm_objective *objective = scan->request->problem->objective;
    const fm_predictor *predictor = &scan->request->predictor;
    const fm_dataset *data = objective->data;
    double *sums = scan->sums[part],
           *buffer = FM_NEW(ctx, double, fm_store_count_buffer_doubles(data));
    fm_packed_sums packed_sums = {
        .gradient = FM_ZEROS(ctx, double, fm_count_unscaled_coefficients(predictor))};
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = part; index < data->n_blocks; index += scan->n_parts) {
        if (!is_block_sampled(objective, index))
            continue;
        const fm_packed_block *packed =
            scan->unscaled_coefficients ? fm_store_get_packed_block(data, index) : NULL;
        fm_block rows = fm_store_read_targets(ctx, data, index);
        if (!packed ||
            !fm_add_packed_block(ctx, objective, predictor->n_scores, scan->unscaled_coefficients,
                                 packed, &rows, &packed_sums)) {
            rows = fm_store_read(ctx, data, index, buffer);
            add_block(ctx, scan->request, &rows, sums);
        }
        fm_release_to_mark(ctx, mark);
    }
    sums[SUM_LOSS] += packed_sums.loss;
    sums[SUM_WEIGHT] += packed_sums.weight;
    fm_add_scaled_gradient(predictor, packed_sums.gradient, sums + SUM_GRADIENT);
}

/* Like fm_dataset_sum(), but expands only the blocks that are sampled and need it. */
static void sum_packed_blocks(fm_context *ctx, const objective_request *request, double *sums,
                              size_t n_sums)
{
    const fm_objective *objective = request->problem->objective;
    packed_scan scan = {.request = request,
                        .n_parts =
                            fm_dataset_choose_part_count(objective->data, n_sums * sizeof *sums),
                        .sums = {sums}};
    if (!request->with_hessian && !objective->gradients && objective->transform.count == 0)
        scan.unscaled_coefficients = fm_unscale_predictor(ctx, &request->predictor);
    fm_copy_or_zero(ctx, sums, NULL, n_sums * sizeof *sums);
    for (size_t part = 1; part < scan.n_parts; part++)
        scan.sums[part] = FM_ZEROS(ctx, double, n_sums);
    fm_parallel_for(ctx, scan.n_parts, scan_packed_part, &scan);
    for (size_t part = 1; part < scan.n_parts; part++) {
        fm_check_interrupts(ctx);
        fm_axpy(ctx, n_sums, 1, scan.sums[part], sums);
    }
}

static void collect_hessian(fm_context *ctx, const objective_request *request,
                            const double *products, double factor, double *hessian)
{
    const fm_problem *problem = request->problem;
    const fm_column_packing *packing = &request->predictor.packing;
    size_t n = fm_count_coefficients(problem), n_scores = problem->n_scores,
           n_packed_columns = packing->n_packed_columns;
    for (size_t k = 0; k < n_scores; k++) {
        for (size_t l = k; l < n_scores; l++, products += n_packed_columns * n_packed_columns) {
            for (size_t i = 0; i < problem->n_columns; i++) {
                fm_check_interrupts(ctx);
                for (size_t j = 0; j < problem->n_columns; j++) {
                    size_t a = (size_t)packing->packed_index[problem->columns[i]];
                    size_t b = (size_t)packing->packed_index[problem->columns[j]];
                    size_t low = FM_MIN(a, b), high = FM_MAX(a, b);
                    double value =
                        factor * products[high < packing->width ? low * n_packed_columns + high
                                                                : high * n_packed_columns + low];
                    hessian[(i * n_scores + k) * n + j * n_scores + l] = value;
                    hessian[(i * n_scores + l) * n + j * n_scores + k] = value;
                }
            }
        }
    }
}

double fm_evaluate_objective(fm_context *ctx, const fm_problem *problem, const double *beta,
                             double *gradient, double *hessian)
{
    const fm_objective *objective = problem->objective;
    fm_mark mark = fm_get_mark(ctx);
    FM_ASSERT((objective->gradients == NULL) == (objective->hessians == NULL));
    objective_request request = {problem, beta, fm_predictor_new(ctx, problem, beta),
                                 hessian != NULL};
    size_t n_sums = count_sums(&request);
    double *sums = FM_NEW(ctx, double, n_sums);
    if (objective->reads_packed_blocks && fm_dataset_is_in_memory(objective->data))
        sum_packed_blocks(ctx, &request, sums, n_sums);
    else
        fm_dataset_sum(ctx, objective->data, &fm_objective_pass, &request, sums, n_sums);

    double factor = objective->gradients ? 1 : 1 / sums[SUM_WEIGHT];
    double loss = factor * sums[SUM_LOSS];
    fm_unpack_columns(&request.predictor, problem, sums + SUM_GRADIENT, factor, gradient);
    if (hessian)
        collect_hessian(ctx, &request,
                        sums + SUM_GRADIENT +
                            problem->n_scores * request.predictor.packing.n_packed_columns,
                        factor, hessian);
    fm_release_to_mark(ctx, mark);
    return loss;
}

/* Requests can carry only a likelihood loss or fm_squared_score_loss. */
static void write_request(fm_writer *out, const void *arg)
{
    const objective_request *request = arg;
    const fm_problem *problem = request->problem;
    const fm_objective *objective = problem->objective;
    fm_design_write(out, objective->design);
    fm_put_integer(out, "objective.loss", objective->loss.type);
    fm_put_number(out, "objective.scale", objective->loss.scale);
    fm_put_bool(out, "objective.has_reference", objective->loss.has_reference);
    fm_put_integer(out, "objective.scores", (int64_t)problem->n_scores);
    fm_put_array(out, "objective.columns", FM_I32, problem->columns, problem->n_columns);
    const fm_column_transform *transform = &objective->transform;
    fm_put_array(out, "objective.replaced", FM_I32, transform->replaced, transform->count);
    fm_put_array(out, "objective.transform", FM_F64, transform->coefficients,
                 transform->count * problem->n_columns);
    fm_put_array(out, "objective.coefficients", FM_F64, request->beta,
                 fm_count_coefficients(problem));
    fm_put_bool(out, "objective.with_hessian", request->with_hessian);
}

static fm_column_transform read_column_transform(const fm_reader *in, const fm_design *design,
                                                 const fm_problem *problem)
{
    fm_column_transform transform;
    fm_get_array_and_count(in, "objective.replaced", FM_I32, &transform.count);
    transform.replaced = fm_get_indexes(in, "objective.replaced", transform.count, 0,
                                        (int32_t)problem->n_columns - 1);
    transform.coefficients =
        fm_get_finite_array(in, "objective.transform", transform.count * problem->n_columns);
    for (size_t m = 0; m < transform.count; m++)
        fm_check_field(in,
                       (m == 0 || transform.replaced[m - 1] < transform.replaced[m]) &&
                           !fm_column_is_level(design, problem->columns[transform.replaced[m]]),
                       "objective.replaced");
    return transform;
}

static const void *read_request(fm_context *ctx, const fm_reader *in, const fm_schema *schema,
                                size_t *n_sums)
{
    fm_objective *objective = FM_ZEROS(ctx, fm_objective, 1);
    fm_loss *loss = &objective->loss;
    objective->design = fm_design_read(in, schema);
    loss->type = (fm_loss_type)fm_get_integer(in, "objective.loss", 0, FM_N_LOSS_TYPES - 1);
    loss->scale = fm_get_number(in, "objective.scale");
    loss->has_reference = fm_get_bool(in, "objective.has_reference");
    if (loss->type == FM_LOSS_RESIDUAL)
        *loss = fm_squared_score_loss;
    fm_check_field(in, schema->task != FM_TRANSFORMATION && loss->type != FM_LOSS_MARGIN,
                   "objective.loss");

    fm_problem *problem = FM_ZEROS(ctx, fm_problem, 1);
    problem->objective = objective;
    problem->n_scores = (size_t)fm_get_integer(in, "objective.scores", 1,
                                               loss->type == FM_LOSS_SOFTMAX ? FM_MAX_CLASSES : 1);
    fm_get_array_and_count(in, "objective.columns", FM_I32, &problem->n_columns);
    const int32_t *columns =
        fm_get_indexes(in, "objective.columns", problem->n_columns, 0, objective->design->n_terms);
    for (size_t j = 1; j < problem->n_columns; j++)
        fm_check_field(in, columns[j - 1] < columns[j], "objective.columns");
    problem->columns = fm_memdup(ctx, columns, problem->n_columns, sizeof *columns);
    objective->transform = read_column_transform(in, objective->design, problem);

    objective_request *request = FM_ZEROS(ctx, objective_request, 1);
    request->problem = problem;
    request->beta =
        fm_get_finite_array(in, "objective.coefficients", fm_count_coefficients(problem));
    request->predictor = fm_predictor_new(ctx, problem, request->beta);
    request->with_hessian = fm_get_bool(in, "objective.with_hessian");
    fm_check_field(
        in, !request->with_hessian || fm_count_coefficients(problem) <= FM_MAX_HESSIAN_COEFFICIENTS,
        "objective.with_hessian");
    *n_sums = count_sums(request);
    return request;
}

const fm_pass fm_objective_pass = {"linear objective", add_block, write_request, read_request};
