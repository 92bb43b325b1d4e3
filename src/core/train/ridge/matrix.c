/* Copies a dataset's terms to the float32 matrix of a ridge problem, and scales its columns. */
#include <math.h>

#include "core/base/sort.h"
#include "core/train/ridge/problem.h"

/* Bounds the floats of one run. The rarest sparse terms get no column. */
#define MAX_COEFFICIENTS ((size_t)1 << 23)
/* A number that is non-zero in fewer rows is not centered, so that it can be stored sparsely. */
#define MIN_DENSE_FRACTION 0.25
#define MAX_FACTOR 1e9 /* so that a squared norm is a finite float */

typedef struct value_range {
    double min, max;
} value_range;

/* Sums over the rows, of the values that a feature has in the matrix. */
typedef struct feature_sums {
    double count, sum, sum_squares;
} feature_sums;

typedef struct matrix_builder {
    fm_context *ctx;
    const fm_dataset *data;
    const fm_ridge_problem *problem;
    fm_ridge_matrix matrix;
    double *centers, *scales; /* of matrix.design */
    uint32_t *term_counts;    /* the rows in which each term is non-zero */
    value_range *ranges;      /* per feature */
    bool *is_dense;           /* per feature */
} matrix_builder;

static double get_feature_scale(const matrix_builder *builder, int32_t feature)
{
    const double *scales = builder->problem->config.feature_scales;
    return scales ? scales[feature] : 1;
}

static void assign_terms(matrix_builder *builder)
{
    const fm_schema *schema = &builder->data->schema;
    int32_t *first_term = FM_ZEROS(builder->ctx, int32_t, (size_t)schema->n_features + 1);
    for (int32_t f = 0; f < schema->n_features; f++) {
        const int32_t count = fm_count_ridge_terms(&schema->features[f]);
        const bool is_used = get_feature_scale(builder, f) > 0 && count > 0 &&
                             count <= FM_MAX_RIDGE_TERMS - first_term[f];
        builder->scales[f] = is_used;
        builder->ranges[f] = (value_range){INFINITY, -INFINITY};
        first_term[f + 1] = first_term[f] + (is_used ? count : 0);
    }
    builder->matrix.design = (fm_ridge_design){
        schema, builder->centers, builder->scales, first_term,
        builder->problem->config.normalizes_columns ? FM_RIDGE_CLIPPING_LIMIT : INFINITY};
}

static void extend_range(value_range *range, double value)
{
    range->min = value < range->min ? value : range->min;
    range->max = value > range->max ? value : range->max;
}

static void profile_row(const matrix_builder *builder, const double *x)
{
    const fm_ridge_design *design = &builder->matrix.design;
    for (int32_t f = 0; f < design->schema->n_features; f++) {
        const fm_feature *feature = &design->schema->features[f];
        uint32_t *counts = builder->term_counts + design->first_term[f];
        if (design->scales[f] == 0)
            continue;
        if (feature->role == FM_SPARSE) {
            const fm_sparse_vector vector = fm_get_sparse_vector(x[f]);
            value_range range = builder->ranges[f];
            for (size_t i = 0; i < vector.count; i++) {
                counts[vector.entries[i].index]++;
                extend_range(&range, vector.entries[i].value);
            }
            builder->ranges[f] = range;
        } else if (feature->role == FM_CATEGORY) {
            const int32_t level = fm_get_level_term(feature, x[f]);
            if (level >= 0)
                counts[level]++;
        } else {
            counts[0] += fabs(x[f]) > 0;
            extend_range(&builder->ranges[f], x[f]);
        }
    }
}

/* Counts the terms, and sets the centers and scales that give each feature a magnitude near 1. */
static void profile_features(matrix_builder *builder)
{
    fm_context *ctx = builder->ctx;
    const fm_dataset *data = builder->data;
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        for (size_t row = 0; row < block.n_rows; row++) {
            profile_row(builder, block.x + row * block.stride);
            fm_check_interrupts(ctx);
        }
        fm_release_to_mark(ctx, mark);
    }
    for (int32_t f = 0; f < data->schema.n_features; f++) {
        const fm_role role = data->schema.features[f].role;
        const value_range range = builder->ranges[f];
        if (builder->scales[f] == 0 || role == FM_CATEGORY)
            continue;
        uint32_t *count = &builder->term_counts[builder->matrix.design.first_term[f]];
        builder->is_dense[f] =
            role != FM_SPARSE && *count >= MIN_DENSE_FRACTION * (double)data->n_rows;
        const double radius =
            builder->is_dense[f] ? range.max / 2 - range.min / 2 : FM_MAX(range.max, -range.min);
        /* The margin keeps the scale finite when it is later divided by an SD. */
        if (radius > 1e-290) {
            /* With a center of 0, a dense 0 would have no term, like NULL. */
            const double middle = range.min / 2 + range.max / 2;
            builder->centers[f] = !builder->is_dense[f] ? 0 : middle != 0 ? middle : radius / 2;
            builder->scales[f] = 1 / radius;
        } else {
            builder->scales[f] = 0;
            builder->is_dense[f] = false;
            for (int32_t t = 0; t < fm_count_ridge_terms(&data->schema.features[f]); t++)
                count[t] = 0;
        }
    }
}

/* The minimum count that leaves a number of terms within MAX_COEFFICIENTS. */
static uint32_t choose_min_term_count(const matrix_builder *builder, size_t n_terms)
{
    const size_t max_columns = MAX_COEFFICIENTS / builder->problem->width;
    if (n_terms <= max_columns)
        return 1;
    uint64_t *counts = FM_NEW(builder->ctx, uint64_t, n_terms);
    for (size_t term = 0; term < n_terms; term++)
        counts[term] = builder->term_counts[term];
    fm_sort(builder->ctx, counts, NULL, n_terms);
    const uint32_t min_count = (uint32_t)counts[n_terms - 1 - max_columns] + 1;
    fm_free(builder->ctx, counts);
    return min_count;
}

/* Returns the number of sparse entries. */
static size_t assign_columns(matrix_builder *builder)
{
    fm_ridge_matrix *matrix = &builder->matrix;
    const int32_t n_features = builder->data->schema.n_features;
    const int32_t *first_term = matrix->design.first_term;
    const size_t n_terms = (size_t)first_term[n_features];
    const uint32_t min_count = choose_min_term_count(builder, n_terms);
    size_t n_entries = 0;
    matrix->term_columns = FM_ZEROS(builder->ctx, int32_t, n_terms);
    matrix->column_features = FM_ZEROS(builder->ctx, int32_t, n_terms + 1);
    matrix->n_columns = 1;
    for (int32_t f = 0; f < n_features; f++) {
        if (!builder->is_dense[f])
            continue;
        matrix->term_columns[first_term[f]] = (int32_t)matrix->n_columns;
        matrix->column_features[matrix->n_columns++] = f;
    }
    matrix->n_dense = matrix->n_columns;
    for (int32_t f = 0; f < n_features; f++) {
        for (int32_t term = first_term[f]; term < first_term[f + 1]; term++) {
            fm_check_interrupts_at_row(builder->ctx, (size_t)term);
            if (builder->is_dense[f] || builder->term_counts[term] < min_count)
                continue;
            matrix->term_columns[term] = (int32_t)matrix->n_columns;
            matrix->column_features[matrix->n_columns++] = f;
            n_entries += builder->term_counts[term];
        }
    }
    return n_entries;
}

/* Stores a row's entries from index `first` on, and returns their count. NULL becomes NaN. */
static uint32_t store_row(const fm_ridge_matrix *matrix, const fm_term_list *terms, size_t row,
                          size_t first)
{
    float *dense = matrix->dense + row * matrix->n_dense;
    uint32_t count = 0;
    for (size_t column = 0; column < matrix->n_dense; column++)
        dense[column] = column ? NAN : 1;
    for (size_t i = 0; i < terms->count; i++) {
        const fm_sparse_entry term = terms->entries[i];
        const int32_t column = matrix->term_columns[term.index];
        if ((size_t)column < matrix->n_dense)
            dense[column] = column ? term.value : 1;
        else if (term.value != 0)
            matrix->entries[first + count++] = (fm_sparse_entry){column, term.value};
    }
    matrix->spans[row] = (fm_entry_span){first, count, 0};
    return count;
}

static void store_rows(matrix_builder *builder, size_t n_entries)
{
    fm_context *ctx = builder->ctx;
    const fm_dataset *data = builder->data;
    fm_ridge_matrix *matrix = &builder->matrix;
    fm_dataset_reserve_memory(
        ctx, data,
        data->n_rows * (matrix->n_dense * sizeof(float) + sizeof(fm_entry_span)) +
            n_entries * sizeof(fm_sparse_entry) +
            (data->n_rows + matrix->n_columns) * builder->problem->width * 2 * sizeof(float));
    matrix->dense = FM_NEW_2D(ctx, float, data->n_rows, matrix->n_dense);
    matrix->entries = FM_NEW(ctx, fm_sparse_entry, n_entries);
    matrix->spans = FM_NEW(ctx, fm_entry_span, data->n_rows);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0, first = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        fm_term_list terms = {.ctx = ctx};
        for (size_t row = 0; row < block.n_rows; row++) {
            fm_expand_ridge_terms(&matrix->design, block.x + row * block.stride, &terms);
            first += store_row(matrix, &terms,
                               builder->problem->shuffled_indexes[block.first + row], first);
            FM_ASSERT(first <= n_entries);
            fm_check_interrupts(ctx);
        }
        fm_release_to_mark(ctx, mark);
    }
}

static void add_value(feature_sums *sums, double value)
{
    sums->count++;
    sums->sum += value;
    sums->sum_squares += value * value;
}

static feature_sums *sum_features(const matrix_builder *builder)
{
    const fm_ridge_matrix *matrix = &builder->matrix;
    feature_sums *sums = FM_ZEROS(builder->ctx, feature_sums, builder->data->schema.n_features);
    for (size_t row = 0; row < builder->data->n_rows; row++) {
        const float *dense = matrix->dense + row * matrix->n_dense;
        const fm_sparse_entry *entries = matrix->entries + matrix->spans[row].first;
        for (size_t column = 1; column < matrix->n_dense; column++)
            if (dense[column] == dense[column])
                add_value(&sums[matrix->column_features[column]], dense[column]);
        for (size_t i = 0; i < matrix->spans[row].count; i++)
            add_value(&sums[matrix->column_features[entries[i].index]], entries[i].value);
        fm_check_interrupts(builder->ctx);
    }
    return sums;
}

/* The SD over all rows, with 0 for the rows that `sums` lacks. */
static double compute_sd(const feature_sums *sums, double n_centered_rows, double n_rows)
{
    const double variance = (sums->sum_squares - sums->sum * sums->sum / n_centered_rows) / n_rows;
    return sqrt(FM_MAX(variance, 1e-12));
}

/* The factor that gives the features from `first` up to `end` a mean squared norm of 1. */
static double compute_normalizing_factor(const matrix_builder *builder, const feature_sums *sums,
                                         int32_t first, int32_t end)
{
    const double n_rows = (double)builder->data->n_rows;
    double count = 0, sum_squares = 0;
    for (int32_t f = first; f < end; f++) {
        count += builder->is_dense[f] ? n_rows : sums[f].count;
        sum_squares += builder->is_dense[f] ? n_rows : sums[f].sum_squares;
    }
    return sum_squares > 0 ? sqrt(FM_MIN(count, n_rows) / sum_squares) : 1;
}

/* The factor that restores a sparse vector's values, or standardizes a sparse number. */
static double compute_restoring_factor(const matrix_builder *builder, const feature_sums *sums,
                                       int32_t feature)
{
    const fm_role role = builder->data->schema.features[feature].role;
    const double n_rows = (double)builder->data->n_rows;
    if (builder->is_dense[feature] || role == FM_CATEGORY || builder->scales[feature] == 0)
        return 1;
    return 1 / (role == FM_SPARSE ? builder->scales[feature]
                                  : compute_sd(&sums[feature], n_rows, n_rows));
}

static void compute_factors(matrix_builder *builder, const feature_sums *sums)
{
    const fm_schema *schema = &builder->data->schema;
    builder->matrix.factors = FM_NEW(builder->ctx, float, schema->n_features);
    for (int32_t first = 0, end; first < schema->n_features; first = end) {
        for (end = first + 1; end < schema->n_features && schema->features[end].element > 1;)
            end++;
        const double column_factor = compute_normalizing_factor(builder, sums, first, end);
        for (int32_t f = first; f < end; f++) {
            const double factor = builder->problem->config.normalizes_columns
                                      ? column_factor
                                      : compute_restoring_factor(builder, sums, f);
            builder->matrix.factors[f] =
                (float)FM_MIN(factor * get_feature_scale(builder, f), MAX_FACTOR);
        }
    }
}

/* Standardizes the dense columns, applies the factors, and computes the norms. */
static void scale_columns(matrix_builder *builder, const feature_sums *sums)
{
    fm_ridge_matrix *matrix = &builder->matrix;
    const size_t n_rows = builder->data->n_rows;
    float *means = FM_NEW(builder->ctx, float, matrix->n_dense);
    float *inverse_sds = FM_NEW(builder->ctx, float, matrix->n_dense);
    for (size_t column = 1; column < matrix->n_dense; column++) {
        const int32_t f = matrix->column_features[column];
        means[column] = (float)(sums[f].sum / sums[f].count);
        inverse_sds[column] = (float)(1 / compute_sd(&sums[f], sums[f].count, (double)n_rows));
        builder->centers[f] += means[column] / builder->scales[f];
        builder->scales[f] *= inverse_sds[column];
    }
    for (size_t row = 0; row < n_rows; row++) {
        const float limit = (float)matrix->design.max_value;
        float *dense = matrix->dense + row * matrix->n_dense, squared_norm = 0;
        fm_sparse_entry *entries = matrix->entries + matrix->spans[row].first;
        for (size_t column = 1; column < matrix->n_dense; column++) {
            const float value = (dense[column] - means[column]) * inverse_sds[column];
            dense[column] = value != value ? 0 : FM_MAX(FM_MIN(value, limit), -limit);
            dense[column] *= matrix->factors[matrix->column_features[column]];
            squared_norm += dense[column] * dense[column];
        }
        for (size_t i = 0; i < matrix->spans[row].count; i++) {
            entries[i].value *= matrix->factors[matrix->column_features[entries[i].index]];
            squared_norm += entries[i].value * entries[i].value;
        }
        matrix->spans[row].squared_norm = squared_norm + 1;
        matrix->mean_squared_norm += squared_norm / (double)n_rows;
        fm_check_interrupts(builder->ctx);
    }
}

fm_ridge_matrix fm_build_ridge_matrix(fm_context *ctx, const fm_dataset *data,
                                      const fm_ridge_problem *problem)
{
    const size_t n_features = (size_t)data->schema.n_features;
    matrix_builder builder = {.ctx = ctx,
                              .data = data,
                              .problem = problem,
                              .centers = FM_ZEROS(ctx, double, n_features),
                              .scales = FM_NEW(ctx, double, n_features),
                              .ranges = FM_NEW(ctx, value_range, n_features),
                              .is_dense = FM_ZEROS(ctx, bool, n_features)};
    assign_terms(&builder);
    builder.term_counts = FM_ZEROS(ctx, uint32_t, builder.matrix.design.first_term[n_features]);
    profile_features(&builder);
    store_rows(&builder, assign_columns(&builder));
    fm_free(ctx, builder.term_counts);
    const feature_sums *sums = sum_features(&builder);
    compute_factors(&builder, sums);
    scale_columns(&builder, sums);
    return builder.matrix;
}
