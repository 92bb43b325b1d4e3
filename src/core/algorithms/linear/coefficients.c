/* A linear model's coefficients in the columns' original units, with their statistics. */
#include <math.h>

#include "core/algorithms/linear/model.h"
#include "core/base/sort.h"
#include "core/math/distributions.h"
#include "core/model/class_scores.h"

#define BATCH_ROWS 4096
/* The sparse terms that fm_linear_list_coefficients() keeps: in all, and at least per score. */
#define MAX_LISTED_SPARSE_TERMS 400
#define MIN_LISTED_SPARSE_TERMS 5
#define MAX_LISTED_SPARSE_TERMS_PER_SCORE 40

void fm_linear_unscale_weights(const fm_linear *linear, double *weights)
{
    const fm_design *design = linear->design;
    for (int32_t t = 0; t < design->n_terms; t++) {
        double *term_weights = weights + (size_t)(1 + t) * linear->n_scores;
        for (size_t k = 0; k < linear->n_scores; k++) {
            term_weights[k] /= design->scale[t];
            weights[k] -= term_weights[k] * design->center[t];
        }
    }
    const fm_stage *stage = linear->stage;
    if (stage && stage->transformer->unscale_coefficients)
        stage->transformer->unscale_coefficients(stage, design, linear->n_scores, weights);
}

const char *fm_linear_format_term_name(fm_context *ctx, const fm_linear *linear, int32_t column)
{
    if (column == 0)
        return "(intercept)";
    const fm_design *design = linear->design;
    if (!linear->stage || fm_design_get_term_type(design, column - 1) != FM_TERM_NULL)
        return fm_design_get_term_name(ctx, design, column - 1);
    /* The features that derive from one input have a single NULL term, named after the input. */
    const int32_t input = fm_stage_find_source(linear->stage, design->term_feature[column - 1]);
    FM_ASSERT(input >= 0);
    return fm_format(ctx, "%s is null", linear->stage->input->features[input].name);
}

typedef struct coefficient_table {
    fm_context *ctx;
    const fm_model *model;
    double *estimates; /* of the design's columns */
    double critical_value;
    fm_json rows;
} coefficient_table;

static coefficient_table create_table(fm_context *ctx, const fm_model *model)
{
    const fm_linear *linear = model->body;
    double *estimates =
        fm_memdup(ctx, linear->weights, fm_linear_count_weights(linear), sizeof(double));
    fm_linear_unscale_weights(linear, estimates);
    return (coefficient_table){
        ctx, model, estimates,
        linear->std_errors ? fm_compute_t_critical_value(0.025, linear->df) : NAN, FM_ARRAY};
}

static void add_row(coefficient_table *table, size_t score, const char *term, double estimate,
                    double error)
{
    const fm_linear *linear = table->model->body;
    const double statistic = error > 0 ? estimate / error : NAN;
    fm_check_interrupts(table->ctx);
    FM_ADD_ROW(table->ctx, &table->rows,
               fm_json_make_text(fm_get_score_label(&table->model->schema, (int32_t)score)),
               fm_json_make_text(term), fm_json_make_number(estimate + 0.0),
               fm_json_make_number(error), fm_json_make_number(statistic),
               fm_json_make_number(2 * fm_compute_t_tail(fabs(statistic), linear->df)),
               fm_json_make_number(estimate - table->critical_value * error),
               fm_json_make_number(estimate + table->critical_value * error));
}

static void add_design_rows(coefficient_table *table, size_t score)
{
    const fm_linear *linear = table->model->body;
    for (int32_t column = 0; column <= linear->design->n_terms; column++) {
        size_t index = (size_t)column * linear->n_scores + score;
        if (linear->status[index] == FM_ABSENT)
            continue;
        /* Unscaling a higher power of a polynomial can make an aliased power nonzero. */
        double estimate = table->estimates[index];
        if (linear->status[index] == FM_ALIASED && estimate == 0)
            estimate = NAN;
        bool has_error = linear->std_errors && linear->status[index] == FM_ESTIMATED;
        add_row(table, score, fm_linear_format_term_name(table->ctx, linear, column), estimate,
                has_error ? linear->std_errors[index] : NAN);
    }
}

static void add_sparse_row(coefficient_table *table, size_t score, size_t row)
{
    const fm_sparse_weights *sparse = &((const fm_linear *)table->model->body)->sparse;
    const double estimate = fm_get_sparse_weight(sparse, row, score);
    if (estimate != 0)
        add_row(table, score,
                fm_format_sparse_term_name(table->ctx, &sparse->layout, &table->model->schema,
                                           sparse->elements[row]),
                estimate, NAN);
}

void fm_linear_stream_coefficients(fm_context *ctx, const fm_model *model, fm_row_consumer *consume,
                                   void *arg)
{
    const fm_linear *linear = model->body;
    coefficient_table table = create_table(ctx, model);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t score = 0; score < linear->n_scores; score++) {
        add_design_rows(&table, score);
        size_t row = 0;
        do {
            for (; row < linear->sparse.n_rows && table.rows.count < BATCH_ROWS; row++)
                add_sparse_row(&table, score, row);
            consume(arg, &table.rows);
            fm_release_to_mark(ctx, mark);
            table.rows = FM_ARRAY;
        } while (row < linear->sparse.n_rows);
    }
}

static void add_largest_sparse_rows(coefficient_table *table, size_t score)
{
    const fm_sparse_weights *sparse = &((const fm_linear *)table->model->body)->sparse;
    const size_t max_count =
        FM_MIN(FM_MAX(MAX_LISTED_SPARSE_TERMS / sparse->n_scores, MIN_LISTED_SPARSE_TERMS),
               MAX_LISTED_SPARSE_TERMS_PER_SCORE);
    double *keys = FM_NEW(table->ctx, double, sparse->n_rows);
    for (size_t row = 0; row < sparse->n_rows; row++)
        keys[row] = -fabs(fm_get_sparse_weight(sparse, row, score));
    uint32_t *order = fm_argsort(table->ctx, keys, sparse->n_rows);
    for (size_t i = 0; i < FM_MIN(max_count, sparse->n_rows); i++)
        add_sparse_row(table, score, order[i]);
    fm_free(table->ctx, order);
    fm_free(table->ctx, keys);
}

fm_json fm_linear_list_coefficients(fm_context *ctx, const fm_model *model)
{
    const fm_linear *linear = model->body;
    coefficient_table table = create_table(ctx, model);
    for (size_t score = 0; score < linear->n_scores; score++) {
        add_design_rows(&table, score);
        if (linear->sparse.n_rows > 0)
            add_largest_sparse_rows(&table, score);
    }
    return table.rows;
}

size_t fm_linear_count_coefficients(fm_context *ctx, const fm_linear *linear)
{
    size_t count = 0;
    for (size_t i = 0; i < fm_linear_count_weights(linear); i++)
        count += linear->status[i] != FM_ABSENT;
    for (size_t i = 0; i < linear->sparse.n_rows * linear->n_scores; i++) {
        fm_check_interrupts_at_row(ctx, i);
        count += linear->sparse.values[i] != 0;
    }
    return count;
}
