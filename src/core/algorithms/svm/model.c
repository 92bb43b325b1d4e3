/* Serializes, loads, scores and summarizes kernel SVM models. */
#include "core/algorithms/svm/model.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/math/links.h"

#define MAX_BATCH_DOUBLES 65536 /* limit on a batch's coordinates and sums */

/* A block of support vectors of one group. A group is a class, or the whole of a regression. */
typedef struct vector_block {
    fm_svm_column_block columns;
    size_t group;
    fm_matrix_view coefficients; /* packed if n_coefficients > 1 */
} vector_block;

typedef struct svm_model {
    fm_svm_kernel svm_kernel;
    size_t n_groups, n_coefficients, n_vectors;
    const int32_t *group_sizes;
    size_t n_blocks;
    vector_block *blocks;
    const double *biases;
    const bool *class_has_rows;
    double calibration_slope;
} svm_model;

static size_t count_groups(const fm_schema *schema)
{
    return schema->task == FM_CLASSIFICATION ? (size_t)schema->n_classes : 1;
}

/* Returns the indexes of the rows that have a nonzero coefficient, ordered by group. */
static uint32_t *select_support_vectors(fm_context *ctx, const fm_schema *schema,
                                        const fm_svm_solution *solution, int32_t *group_sizes,
                                        size_t *n_vectors)
{
    const fm_block *rows = solution->rows;
    size_t n_coefficients = fm_svm_count_coefficients(schema);
    uint32_t *row_indexes = FM_NEW(ctx, uint32_t, rows->n_rows);
    *n_vectors = 0;
    for (size_t group = 0; group < count_groups(schema); group++) {
        for (size_t i = 0; i < rows->n_rows; i++) {
            if (schema->task == FM_CLASSIFICATION && (size_t)rows->y[i] != group)
                continue;
            bool is_support_vector = false;
            for (size_t j = 0; j < n_coefficients; j++)
                is_support_vector |= solution->coefficients[i * n_coefficients + j] != 0;
            if (is_support_vector) {
                row_indexes[(*n_vectors)++] = (uint32_t)i;
                group_sizes[group]++;
            }
        }
        fm_check_interrupts(ctx);
    }
    return row_indexes;
}

void fm_kernel_svm_write(fm_context *ctx, fm_writer *out, const fm_schema *schema,
                         const fm_svm_solution *solution)
{
    const fm_svm_kernel *svm_kernel = solution->svm_kernel;
    size_t n_vectors, n_coefficients = fm_svm_count_coefficients(schema);
    int32_t *group_sizes = FM_ZEROS(ctx, int32_t, count_groups(schema));
    const uint32_t *row_indexes =
        select_support_vectors(ctx, schema, solution, group_sizes, &n_vectors);

    fm_design_write(out, svm_kernel->design);
    fm_put_integer(out, "kernel.type", svm_kernel->type);
    fm_put_number(out, "kernel.gamma", svm_kernel->gamma);
    fm_put_number(out, "kernel.coef0", svm_kernel->coef0);
    fm_put_integer(out, "kernel.degree", svm_kernel->degree);
    fm_put_integer(out, "kernel.method", svm_kernel->method);
    fm_put_array(out, "kernel.biases", FM_F64, solution->biases, fm_svm_count_problems(schema));
    if (schema->task == FM_CLASSIFICATION) {
        fm_put_array(out, "kernel.present", FM_BOOL, solution->class_has_rows, schema->n_classes);
        fm_put_number(out, "kernel.slope", solution->calibration_slope);
    }
    fm_put_integer(out, "info.support_vectors", (int64_t)n_vectors);
    fm_put_array(out, "kernel.group_sizes", FM_I32, group_sizes, count_groups(schema));
    double *coefficients =
        fm_put_zeros(out, "kernel.coefficients", FM_F64, n_vectors * n_coefficients);
    for (size_t i = 0; i < n_vectors; i++) {
        memcpy(coefficients + i * n_coefficients,
               solution->coefficients + row_indexes[i] * n_coefficients,
               n_coefficients * sizeof(double));
        fm_check_interrupts(ctx);
    }
    fm_put_rows(out, "kernel.vectors", svm_kernel->design, solution->rows, row_indexes, n_vectors);
}

static fm_svm_kernel load_svm_kernel(const fm_model *model)
{
    const fm_reader *in = &model->fields;
    fm_svm_kernel svm_kernel = {
        .design = fm_design_read(in, &model->schema),
        .type = (fm_svm_kernel_type)fm_get_integer(in, "kernel.type", 0, FM_SVM_KERNEL_SIGMOID),
        .gamma = *fm_get_finite_array(in, "kernel.gamma", 1),
        .coef0 = *fm_get_finite_array(in, "kernel.coef0", 1),
        .degree = (int)fm_get_integer(in, "kernel.degree", 1, FM_SVM_MAX_DEGREE),
        .method = (fm_svm_kernel_method)fm_get_integer(in, "kernel.method", 0, FM_SVM_DIFFERENCES)};
    fm_check_field(in, svm_kernel.gamma > 0, "kernel.gamma");
    fm_check_field(
        in, svm_kernel.type == FM_SVM_KERNEL_RBF || svm_kernel.method == FM_SVM_DOUBLE_PRODUCT,
        "kernel.method");
    return svm_kernel;
}

static void load_support_vectors(fm_context *ctx, const fm_reader *in, svm_model *svm)
{
    svm->group_sizes = fm_get_indexes(in, "kernel.group_sizes", svm->n_groups, 0, INT32_MAX);
    for (size_t group = 0; group < svm->n_groups; group++)
        svm->n_vectors += (size_t)svm->group_sizes[group];
    const fm_design *design = svm->svm_kernel.design;
    const double *coefficients =
        fm_get_finite_array(in, "kernel.coefficients", svm->n_vectors * svm->n_coefficients);
    const double *vectors = fm_get_rows(in, "kernel.vectors", design, svm->n_vectors);

    svm->blocks = FM_NEW(ctx, vector_block, svm->n_vectors / FM_SVM_BLOCK_COLUMNS + svm->n_groups);
    for (size_t group = 0; group < svm->n_groups; group++) {
        for (size_t remaining = (size_t)svm->group_sizes[group]; remaining > 0;) {
            size_t count = FM_MIN(remaining, FM_SVM_BLOCK_COLUMNS);
            fm_matrix_view view = fm_view_rows(coefficients, svm->n_coefficients);
            svm->blocks[svm->n_blocks++] = (vector_block){
                .columns = fm_svm_column_block_new(ctx, &svm->svm_kernel, vectors, NULL, count),
                .group = group,
                .coefficients = svm->n_coefficients > 1
                                    ? fm_pack_matrix(ctx, count, svm->n_coefficients, view)
                                    : view};
            vectors += count * (size_t)design->n_features;
            coefficients += count * svm->n_coefficients;
            remaining -= count;
        }
    }
}

static void load_svm_model(fm_context *ctx, fm_model *model)
{
    const fm_reader *in = &model->fields;
    const fm_schema *schema = &model->schema;
    svm_model *svm = FM_ZEROS(ctx, svm_model, 1);
    svm->svm_kernel = load_svm_kernel(model);
    svm->n_groups = count_groups(schema);
    svm->n_coefficients = fm_svm_count_coefficients(schema);
    svm->biases = fm_get_finite_array(in, "kernel.biases", fm_svm_count_problems(schema));
    if (schema->task == FM_CLASSIFICATION) {
        svm->class_has_rows = fm_get_array(in, "kernel.present", FM_BOOL, svm->n_groups);
        svm->calibration_slope = *fm_get_finite_array(in, "kernel.slope", 1);
        fm_check_field(in, svm->calibration_slope > 0, "kernel.slope");
    }
    load_support_vectors(ctx, in, svm);
    size_t operations_per_vector =
        fm_svm_get_point_width(&svm->svm_kernel) + svm->n_coefficients + 16;
    model->row_cost = 50 + (double)(svm->n_vectors * operations_per_vector) / 24 +
                      (double)(2 * fm_svm_count_problems(schema));
    model->body = svm;
}

/*
 * For each point, group and coefficient index: the sum of coefficient * K over the support vectors.
 */
static void sum_kernel_values(fm_context *ctx, const svm_model *svm, const double *points,
                              size_t n_points, double *tile, double *sums)
{
    size_t n_sums = svm->n_groups * svm->n_coefficients;
    memset(sums, 0, n_points * n_sums * sizeof(double));
    for (const vector_block *block = svm->blocks; block < svm->blocks + svm->n_blocks; block++) {
        double *group_sums = sums + block->group * svm->n_coefficients;
        fm_svm_compute_kernel_block(ctx, &svm->svm_kernel, points, n_points, &block->columns, tile,
                                    FM_SVM_BLOCK_COLUMNS);
        if (svm->n_coefficients > 1) {
            fm_multiply_matrices(ctx, n_points, svm->n_coefficients, block->columns.count, 1,
                                 fm_view_rows(tile, FM_SVM_BLOCK_COLUMNS), block->coefficients, 1,
                                 group_sums, n_sums);
            continue;
        }
        for (size_t i = 0; i < n_points; i++)
            group_sums[i * n_sums] +=
                fm_dot(ctx, block->columns.count, tile + i * FM_SVM_BLOCK_COLUMNS,
                       block->coefficients.data);
    }
}

/* Returns the pair's decision value, signed so that a positive one favors `class_index`. */
static double compute_pair_margin(const svm_model *svm, const double *sums, size_t class_index,
                                  size_t other_class)
{
    FM_ASSERT(class_index < svm->n_groups && other_class < svm->n_groups);
    double sum = sums[class_index * svm->n_coefficients +
                      fm_svm_get_coefficient_index(class_index, other_class)] +
                 sums[other_class * svm->n_coefficients +
                      fm_svm_get_coefficient_index(other_class, class_index)];
    return class_index > other_class
               ? sum + svm->biases[fm_svm_get_pair_index(other_class, class_index)]
               : -(sum + svm->biases[fm_svm_get_pair_index(class_index, other_class)]);
}

/* Scores each class by its one-vs-one votes, plus a tie-breaker in (-1/3, 1/3) from its margins. */
static void count_votes(const svm_model *svm, const double *sums, double *scores)
{
    for (size_t class_index = 0; class_index < svm->n_groups; class_index++) {
        double votes = 0, total = 0;
        for (size_t other_class = 0; other_class < svm->n_groups; other_class++) {
            if (other_class == class_index || !svm->class_has_rows[other_class])
                continue;
            double margin = compute_pair_margin(svm, sums, class_index, other_class);
            votes += margin > 0 || (margin == 0 && class_index < other_class);
            total += margin;
        }
        scores[class_index] =
            svm->class_has_rows[class_index] ? votes + total / (3 * (fabs(total) + 1)) : -1;
    }
}

/* A class's log-odds against the class with the most votes come from that pair's margin. */
static void convert_votes_to_probabilities(const svm_model *svm, const double *sums, double *scores)
{
    size_t best_class = 0;
    for (size_t class_index = 1; class_index < svm->n_groups; class_index++)
        if (scores[class_index] > scores[best_class])
            best_class = class_index;
    for (size_t class_index = 0; class_index < svm->n_groups; class_index++) {
        if (class_index == best_class)
            scores[class_index] = 0;
        else if (svm->class_has_rows[class_index])
            scores[class_index] =
                fmin(compute_pair_margin(svm, sums, class_index, best_class), -DBL_MIN);
        else
            scores[class_index] = FM_EMPTY_CLASS_SCORE;
    }
    fm_compute_calibrated_probabilities(svm->calibration_slope, scores, (int32_t)svm->n_groups,
                                        scores);
}

static void write_row_output(const svm_model *svm, const double *sums, fm_output output,
                             double *out)
{
    if (svm->n_groups == 1) {
        *out = *sums + *svm->biases;
    } else if (svm->n_groups == 2) {
        *out = compute_pair_margin(svm, sums, 1, 0);
        if (output == FM_RESPONSE)
            fm_compute_calibrated_probabilities(svm->calibration_slope, out, 2, out);
    } else {
        count_votes(svm, sums, out);
        if (output == FM_RESPONSE)
            convert_votes_to_probabilities(svm, sums, out);
    }
}

static void score_rows(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                       size_t n_rows, fm_output output, double *out)
{
    const svm_model *svm = model->body;
    size_t width = fm_svm_get_point_width(&svm->svm_kernel),
           n_sums = svm->n_groups * svm->n_coefficients;
    size_t batch =
        FM_MIN(FM_MIN(n_rows, FM_SVM_BLOCK_ROWS), MAX_BATCH_DOUBLES / (width + n_sums) + 1);
    double *tile = fm_alloc(ctx, batch, (FM_SVM_BLOCK_COLUMNS + width + n_sums) * sizeof(double));
    double *points = tile + batch * FM_SVM_BLOCK_COLUMNS, *sums = points + batch * width;
    for (size_t first = 0; first < n_rows; first += batch) {
        size_t count = FM_MIN(batch, n_rows - first);
        for (size_t i = 0; i < count; i++)
            fm_svm_write_left_point(ctx, &svm->svm_kernel, x + (first + i) * stride,
                                    points + i * width);
        sum_kernel_values(ctx, svm, points, count, tile, sums);
        for (size_t i = 0; i < count; i++)
            write_row_output(svm, sums + i * n_sums, output,
                             out + (first + i) * (size_t)fm_get_output_width(model, output));
        fm_check_interrupts(ctx);
    }
}

static void write_summary(const fm_model *model, fm_text *out)
{
    const svm_model *svm = model->body;
    const fm_svm_kernel *svm_kernel = &svm->svm_kernel;
    fm_text_printf(out, "Kernel:          %s", fm_svm_kernel_names[svm_kernel->type]);
    if (svm_kernel->type == FM_SVM_KERNEL_POLY)
        fm_text_printf(out, ", degree %d", svm_kernel->degree);
    if (svm_kernel->type != FM_SVM_KERNEL_LINEAR)
        fm_text_printf(out, ", gamma %g", svm_kernel->gamma);
    if (svm_kernel->type == FM_SVM_KERNEL_POLY || svm_kernel->type == FM_SVM_KERNEL_SIGMOID)
        fm_text_printf(out, ", coef0 %g", svm_kernel->coef0);
    fm_text_printf(out, "\nTerms:           %d\n", svm_kernel->design->n_terms);
    if (svm->n_groups > 2)
        fm_text_printf(out, "Machines:        %zu, one for each pair of classes\n",
                       fm_svm_count_problems(&model->schema));
    else
        fm_text_printf(out, "Intercept:       %g\n", *svm->biases);
    fm_text_printf(out, "Support vectors: %zu\n", svm->n_vectors);
    for (int32_t position = 0; position < model->schema.n_classes; position++) {
        int32_t class_index = fm_get_displayed_class(&model->schema, position);
        fm_text_printf(out, "%8d of class %s\n", svm->group_sizes[class_index],
                       model->schema.classes[class_index]);
    }
}

const fm_model_kind fm_kernel_svm_kind = {
    .name = "kernel", .load = load_svm_model, .score = score_rows, .summarize = write_summary};
