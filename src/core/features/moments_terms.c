/* Derives a profile, a covariance matrix or a least-squares factor from accumulated moments. */
#include "core/features/moments_sums.h"

/* A centered sum of squares below this fraction of the raw one is double-double rounding error. */
#define VARIANCE_ROUNDING_RATIO 1e-27
#define MIN_WEIGHT 1e-100

/* Returns the cross product of columns i and j about their means. */
static double compute_centered_product(const fm_moment_sums *sums, size_t i, size_t j, fm_dd mean_j)
{
    const fm_dd sum_i = fm_moment_sums_get_product(sums, i, sums->layout->ones_column);
    return fm_dd_subtract(fm_moment_sums_get_product(sums, i, j), fm_dd_multiply(sum_i, mean_j))
        .high;
}

static double compute_centered_squares(const fm_moment_sums *sums, size_t j, fm_dd mean)
{
    const double squares = compute_centered_product(sums, j, j, mean);
    return squares > VARIANCE_ROUNDING_RATIO * fm_moment_sums_get_product(sums, j, j).high ? squares
                                                                                           : 0;
}

static fm_dd compute_column_mean(const fm_moment_sums *sums, size_t j, fm_dd weight)
{
    return fm_dd_divide(fm_moment_sums_get_product(sums, j, sums->layout->ones_column), weight);
}

static fm_moment_sums *merge_classes(fm_context *ctx, const fm_moments *moments)
{
    if (moments->n_classes == 1)
        return moments->classes[0];
    fm_dense_layout *layout = fm_memdup(ctx, &moments->layout, 1, sizeof *layout);
    layout->form = FM_SQUARES_ONLY;
    fm_moment_sums *merged = fm_moment_sums_new(ctx, layout);
    for (int32_t k = 0; k < moments->n_classes; k++)
        if (moments->classes[k])
            fm_moment_sums_merge(ctx, merged, moments->classes[k], NULL);
    return merged;
}

static double compute_level_fraction(const fm_moment_sums *sums, int32_t feature, int32_t level)
{
    const size_t column = fm_moment_sums_find_indicator(sums, feature, level);
    return column ? fm_moment_sums_get_product(sums, column, column).high /
                        fm_moment_sums_get_weight(sums).high
                  : 0;
}

fm_profile fm_moments_compute_profile(fm_context *ctx, const fm_moments *moments,
                                      const fm_schema *schema)
{
    fm_profile profile = fm_profile_new(ctx, schema);
    const fm_mark mark = fm_get_mark(ctx);
    fm_moment_sums *sums = merge_classes(ctx, moments);
    fm_moment_sums_finalize_products(ctx, sums);
    profile.weight = fm_moment_sums_get_weight(sums).high;
    if (profile.weight < MIN_WEIGHT)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Multiply the weights by a constant.",
                "the sum of the weights is below the minimum of %g", MIN_WEIGHT);

    for (int32_t f = 0; f < schema->n_features; f++) {
        fm_column_profile *column = &profile.columns[f];
        column->null_fraction = compute_level_fraction(sums, f, FM_NULL_LEVEL);
        if (moments->layout.feature_to_column[f] < 0) {
            for (int32_t level = 0; level < schema->features[f].n_levels; level++)
                column->level_fractions[level] = compute_level_fraction(sums, f, level);
            fm_check_interrupts(ctx);
            continue;
        }
        const size_t j = (size_t)moments->layout.feature_to_column[f];
        const fm_dd non_null_weight = fm_moment_sums_get_non_null_weight(sums, j);
        if (sums->magnitude[j] == FM_MAGNITUDE_EMPTY)
            continue;
        const fm_dd mean = non_null_weight.high > 0 ? compute_column_mean(sums, j, non_null_weight)
                                                    : fm_dd_from_double(0);
        column->mean = fm_dd_add(fm_dd_from_double(sums->origin[j]), mean).high / sums->scale[j];
        column->sd =
            sqrt(compute_centered_squares(sums, j, mean) / profile.weight) / sums->scale[j];
    }
    fm_release_to_mark(ctx, mark);
    return profile;
}

/* Relates a term to a column of fm_moment_sums: term = (column + offset) / scale. */
typedef struct term_source {
    bool has_column; /* if false, the column is all zeros */
    size_t column;
    fm_dd offset;
    double scale;
    fm_dd mean;     /* of the column */
    double squares; /* about the mean */
} term_source;

static term_source make_column_source(const fm_moment_sums *sums, size_t column, fm_dd offset,
                                      double scale)
{
    const fm_dd mean = compute_column_mean(sums, column, fm_moment_sums_get_weight(sums));
    return (term_source){true,  column, offset,
                         scale, mean,   compute_centered_squares(sums, column, mean)};
}

static term_source make_target_source(const fm_moment_sums *sums)
{
    const size_t j = sums->layout->n_numeric;
    return make_column_source(sums, j, fm_dd_from_double(sums->origin[j]), sums->scale[j]);
}

static term_source make_term_source(const fm_moment_sums *sums, const fm_design *design,
                                    int32_t term)
{
    const int32_t feature = design->term_feature[term];
    const fm_term_type type = fm_design_get_term_type(design, term);
    if (type != FM_TERM_VALUE) {
        const int32_t level =
            type == FM_TERM_NULL ? FM_NULL_LEVEL : term - design->first_term[feature];
        const size_t column = fm_moment_sums_find_indicator(sums, feature, level);
        return column ? make_column_source(sums, column, fm_dd_from_double(0), 1)
                      : (term_source){.scale = 1};
    }
    const size_t j = (size_t)sums->layout->feature_to_column[feature];
    if (sums->magnitude[j] == FM_MAGNITUDE_EMPTY)
        return (term_source){.offset = fm_dd_two_sum(design->mean[term], -design->center[term]),
                             .scale = design->scale[term]};
    return make_column_source(
        sums, j, fm_dd_two_sum(sums->origin[j], -design->center[term] * sums->scale[j]),
        design->scale[term] * sums->scale[j]);
}

/* Finalizes the products, and imputes each NULL by its term's mean. */
static void impute_means(fm_context *ctx, fm_moment_sums *sums, const fm_design *design)
{
    fm_moment_sums_finalize_products(ctx, sums);
    for (size_t j = 0; j < sums->layout->n_numeric; j++) {
        const int32_t feature = sums->layout->sorted_features[j];
        if (sums->magnitude[j] == FM_MAGNITUDE_EMPTY || design->features[feature].role == FM_SPARSE)
            continue;
        const double mean = design->mean[design->first_term[feature]];
        fm_moment_sums_raise_magnitude(ctx, sums, j, fm_classify_magnitude(mean));
        if (fm_moment_sums_find_indicator(sums, feature, FM_NULL_LEVEL))
            fm_moment_sums_move_origin(ctx, sums, j, mean * sums->scale[j]);
    }
}

static double compute_term_mean(const term_source *a)
{
    return fm_dd_add(a->offset, a->mean).high / a->scale;
}

static double compute_covariance(const fm_moment_sums *sums, const term_source *a,
                                 const term_source *b)
{
    if (a->squares == 0 || b->squares == 0)
        return 0;
    const double product =
        a == b ? a->squares : compute_centered_product(sums, a->column, b->column, b->mean);
    return product / fm_moment_sums_get_weight(sums).high / a->scale / b->scale;
}

static void fill_moments(fm_context *ctx, const fm_moment_sums *sums, const fm_design *design,
                         fm_term_moments *result)
{
    const size_t n = (size_t)design->n_terms;
    const bool only_squares = sums->layout->form == FM_SQUARES_ONLY;
    term_source *sources = FM_NEW(ctx, term_source, n);
    for (size_t i = 0; i < n; i++) {
        sources[i] = make_term_source(sums, design, (int32_t)i);
        result->mean[i] = compute_term_mean(&sources[i]);
        const double variance = compute_covariance(sums, &sources[i], &sources[i]);
        if (!isfinite(variance))
            fm_fail(ctx, FM_DATA_EXCEPTION, "Rescale the column, or set \"standardize\" to true.",
                    "the variance of \"%s\" is too large for a float8",
                    fm_design_get_term_name(ctx, design, (int32_t)i));
        result->covariance[only_squares ? i : i * n + i] = variance;
        for (size_t j = 0; !only_squares && j < i; j++)
            result->covariance[i * n + j] = result->covariance[j * n + i] =
                compute_covariance(sums, &sources[i], &sources[j]);
        fm_check_interrupts(ctx);
    }
    if (sums->layout->has_target) {
        const term_source target = make_target_source(sums);
        result->target_mean = compute_term_mean(&target);
        result->target_variance = compute_covariance(sums, &target, &target);
        for (size_t i = 0; !only_squares && i < n; i++)
            result->target_covariance[i] = compute_covariance(sums, &sources[i], &target);
    }
    fm_free(ctx, sources);
}

fm_term_moments fm_moments_compute_term_moments(fm_context *ctx, const fm_moments *moments,
                                                const fm_design *design, int32_t class_index)
{
    FM_ASSERT(class_index >= 0);
    FM_ASSERT(design->n_features == moments->layout.n_features);
    const size_t n = (size_t)design->n_terms;
    const size_t n_rows = moments->layout.form == FM_SQUARES_ONLY ? 1 : n;
    fm_term_moments result = {.mean = FM_ZEROS(ctx, double, (n_rows + 2) * n)};
    result.target_covariance = result.mean + n;
    result.covariance = result.mean + 2 * n;
    fm_moment_sums *sums = class_index < moments->n_classes ? moments->classes[class_index] : NULL;
    if (sums) {
        impute_means(ctx, sums, design);
        result.n_rows = sums->n_rows;
        result.weight = fm_moment_sums_get_weight(sums).high;
        fill_moments(ctx, sums, design, &result);
    }
    return result;
}

/* Returns the weighted sum of (column + offset). */
static fm_dd compute_offset_sum(const fm_moment_sums *sums, const term_source *a)
{
    return fm_dd_multiply(fm_dd_add(a->mean, a->offset), fm_moment_sums_get_weight(sums));
}

/* With an intercept, the offsets would lose precision, so they are applied after factorization. */
static fm_dd_array gather_products(fm_context *ctx, const fm_moment_sums *sums, size_t n,
                                   const term_source *sources, bool intercept,
                                   fm_column_norm *norms)
{
    const fm_dd_array products = fm_dd_array_new(ctx, fm_get_triangle_size(n));
    const double sqrt_weight = sqrt(fm_moment_sums_get_weight(sums).high);
    for (size_t i = 0; i < n; i++) {
        const term_source *a = &sources[i];
        const fm_dd_array row = fm_get_triangle_row(products, i);
        for (size_t j = 0; j <= i; j++) {
            const term_source *b = &sources[j];
            if (a->has_column && b->has_column)
                fm_dd_array_set(row, j, fm_moment_sums_get_product(sums, a->column, b->column));
            if (intercept)
                continue;
            const fm_dd sum_b = fm_dd_multiply(b->mean, fm_moment_sums_get_weight(sums));
            fm_dd_array_add(row, j, fm_dd_multiply(a->offset, sum_b));
            fm_dd_array_add(row, j, fm_dd_multiply(b->offset, compute_offset_sum(sums, a)));
        }
        const double norm = sqrt(fmax(0, row.high[i]));
        const bool is_value = a->has_column && a->column < sums->layout->ones_column;
        const double origin = is_value ? sums->origin[a->column] : 0;
        norms[i] = fm_make_column_norm(intercept && is_value ? sqrt(a->squares) : norm,
                                       norm + fabs(origin) * sqrt_weight);
        fm_check_interrupts(ctx);
    }
    return products;
}

static void solve_coefficients(fm_context *ctx, fm_dd_array factor, const term_source *sources,
                               bool intercept, fm_least_squares *result)
{
    const size_t last = result->n - 1;
    const fm_dd_array solution = fm_dd_array_new(ctx, result->n);
    fm_dd_regress_column(ctx, factor, last, solution);
    if (intercept) {
        fm_dd_array_add(solution, 0, sources[last].offset);
        for (size_t j = 1; j < last; j++)
            fm_dd_array_add(
                solution, 0,
                fm_dd_negate(fm_dd_multiply(fm_dd_array_get(solution, j), sources[j].offset)));
    }
    for (size_t j = 0; j < last; j++)
        if (solution.high[j] != 0)
            result->solution[j] = solution.high[j] * (sources[j].scale / sources[last].scale);
}

fm_least_squares fm_moments_factorize(fm_context *ctx, const fm_moments *moments,
                                      const fm_design *design, const int32_t *terms, size_t n_terms,
                                      bool intercept)
{
    FM_ASSERT(moments->layout.form == FM_EXACT_PRODUCTS && moments->layout.has_target);
    fm_moment_sums *sums = moments->classes[0];
    impute_means(ctx, sums, design);
    const size_t n = intercept + n_terms + 1;
    fm_least_squares result = {.n = n,
                               .r = FM_ZEROS(ctx, double, (n + 1) * n),
                               .weight = fm_moment_sums_get_weight(sums).high,
                               .sum_log_weights = sums->sum_log_weights};
    result.solution = result.r + n * n;

    const fm_mark mark = fm_get_mark(ctx);
    term_source *sources = FM_NEW(ctx, term_source, n);
    if (intercept)
        sources[0] = make_column_source(sums, sums->layout->ones_column, fm_dd_from_double(0), 1);
    for (size_t t = 0; t < n_terms; t++)
        sources[intercept + t] = make_term_source(sums, design, terms[t]);
    sources[n - 1] = make_target_source(sums);

    fm_column_norm *norms = FM_NEW(ctx, fm_column_norm, n);
    const fm_dd_array factor = gather_products(ctx, sums, n, sources, intercept, norms);
    fm_dd_cholesky(ctx, n, factor, norms, n - 1);
    solve_coefficients(ctx, factor, sources, intercept, &result);
    for (size_t j = 0; j < n; j++) {
        const fm_dd_array row = fm_get_triangle_row(factor, j);
        for (size_t i = 0; i <= j; i++)
            result.r[i * n + j] = row.high[i] / sources[j].scale;
        if (intercept)
            result.r[j] = compute_term_mean(&sources[j]) * factor.high[0];
        result.rank += j + 1 < n && row.high[j] != 0;
        fm_check_interrupts(ctx);
    }
    fm_release_to_mark(ctx, mark);
    return result;
}
