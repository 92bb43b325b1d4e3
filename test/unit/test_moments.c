/*
 * Tests accumulated moments against the design matrix, and their factor against QR in long double.
 */
#include "support.h"

#include <float.h>
#include <string.h>

#include "core/base/random.h"
#include "core/features/moments.h"

typedef struct sample_table {
    fm_schema schema;
    size_t n_rows;
    double *x, *y, *w;
} sample_table;

static sample_table create_normal_table(fm_context *ctx, size_t n_rows, int32_t n_features)
{
    return (sample_table){fm_make_numeric_schema(ctx, n_features, "x"), n_rows,
                          test_generate_normals(ctx, n_rows * n_features + 8, 1),
                          test_generate_normals(ctx, n_rows, 2)};
}

static double *get_row(const sample_table *table, size_t i)
{
    return table->x + i * table->schema.n_features;
}

static void convert_to_categorical(sample_table *table, int32_t feature, int32_t n_levels)
{
    table->schema.features[feature].role = FM_CATEGORY;
    table->schema.features[feature].n_levels = n_levels;
    for (size_t i = 0; i < table->n_rows; i++)
        get_row(table, i)[feature] = (double)fm_random_to_index(fm_random(feature, i), n_levels);
}

/*
 * Has weights, numeric features with an offset and with NULLs, two categorical ones and a constant.
 */
static sample_table create_mixed_table(fm_context *ctx, size_t n_rows)
{
    sample_table table = create_normal_table(ctx, n_rows, 7);
    convert_to_categorical(&table, 1, 4);
    convert_to_categorical(&table, 4, 3);
    table.w = test_generate_normals(ctx, n_rows, 3);
    for (size_t i = 0; i < n_rows; i++) {
        double *row = get_row(&table, i);
        table.y[i] += row[0] + 2 * row[1] - row[2];
        table.w[i] = exp(table.w[i]);
        row[0] += 1e4;
        row[2] = i % 5 == 0 || i < n_rows / 2 ? NAN : row[2] + 3;
        row[3] = i % 7 == 0 ? NAN : row[3];
        row[4] = i % 11 == 3 ? NAN : row[4];
        row[5] = 0.1;
    }
    return table;
}

/*
 * Accumulates `n_parts` row ranges in blocks of varying size, then serializes and merges the
 * states.
 */
static const fm_moments *accumulate_table(fm_context *ctx, const fm_accumulator *accumulator,
                                          const sample_table *table, size_t n_parts)
{
    const fm_schema *schema = &table->schema;
    int32_t *identity = FM_NEW(ctx, int32_t, 2000);
    const int32_t **levels = FM_NEW(ctx, const int32_t *, schema->n_features);
    for (int32_t i = 0; i < 2000; i++)
        identity[i] = i;
    for (int32_t f = 0; f < schema->n_features; f++)
        levels[f] = identity;
    const fm_code_maps maps = {levels, schema->n_classes ? identity : NULL};

    void *merged = accumulator->create(ctx, NULL, schema);
    for (size_t part = 0; part < n_parts; part++) {
        void *state = n_parts == 1 ? merged : accumulator->create(ctx, NULL, schema);
        const size_t end = table->n_rows * (part + 1) / n_parts;
        for (size_t first = table->n_rows * part / n_parts, size = 3; first < end; size += 61) {
            const fm_block block = {first,
                                    FM_MIN(size, end - first),
                                    schema->n_features,
                                    get_row(table, first),
                                    table->y + first,
                                    table->w ? table->w + first : NULL};
            accumulator->accumulate(ctx, state, schema, &block);
            first += block.n_rows;
        }
        if (n_parts > 1) {
            fm_writer *out = fm_writer_new(ctx, FM_STATE);
            accumulator->write(out, state);
            const fm_reader in = fm_reader_open(ctx, FM_STATE, fm_writer_finish(out));
            accumulator->merge(ctx, merged, schema, accumulator->read(ctx, &in, NULL, schema),
                               &maps);
        }
    }
    return merged;
}

static const fm_design *create_design(fm_context *ctx, const fm_moments *moments,
                                      const sample_table *table, unsigned flags)
{
    const fm_profile profile = fm_moments_compute_profile(ctx, moments, &table->schema);
    return fm_design_new(ctx, &table->schema, &profile, flags);
}

static double *expand_table(fm_context *ctx, const fm_design *design, const sample_table *table)
{
    double *terms = FM_NEW(ctx, double, table->n_rows * design->n_terms);
    fm_design_expand(ctx, design, table->x, table->schema.n_features, table->n_rows, terms,
                     design->n_terms);
    return terms;
}

static void check_profile(fm_context *ctx, const fm_moments *moments, const sample_table *table)
{
    const fm_block rows = {0,        table->n_rows, table->schema.n_features,
                           table->x, table->y,      table->w};
    const fm_profile expected = fm_profile_block(ctx, &table->schema, &rows);
    const fm_profile profile = fm_moments_compute_profile(ctx, moments, &table->schema);
    assert_near(profile.weight, expected.weight, 1e-10);
    for (int32_t f = 0; f < table->schema.n_features; f++) {
        const fm_column_profile *a = &profile.columns[f], *b = &expected.columns[f];
        assert_near(a->mean, b->mean, 1e-10);
        assert_near(a->sd, b->sd, 1e-11 * b->sd);
        assert_near(a->null_fraction, b->null_fraction, 1e-13 * b->null_fraction);
        for (int32_t level = 0; level < table->schema.features[f].n_levels; level++)
            assert_near(a->level_fractions[level], b->level_fractions[level], 1e-13);
    }
}

static void check_class(fm_context *ctx, const fm_moments *moments, const sample_table *table,
                        int32_t k, bool diagonal)
{
    const fm_design *design = create_design(
        ctx, moments, table, FM_DESIGN_CENTER | FM_DESIGN_SCALE | FM_DESIGN_NULL_TERMS);
    const fm_term_moments result = fm_moments_compute_term_moments(ctx, moments, design, k);
    const size_t n = design->n_terms;
    const double *terms = expand_table(ctx, design, table);
    for (size_t a = 0; a < n; a++)
        for (size_t b = a; b < (diagonal ? a + 1 : n); b++) {
            double weight = 0, sum = 0, product = 0;
            for (size_t i = 0; i < table->n_rows; i++) {
                const double w = table->y[i] == k ? table->w[i] : 0, *row = terms + i * n;
                weight += w;
                sum += w * row[a];
                product += w * (row[a] - result.mean[a]) * (row[b] - result.mean[b]);
            }
            assert_near(result.weight, weight, 1e-10);
            assert_near(result.mean[a] * weight, sum, 1e-10);
            assert_near(result.covariance[diagonal ? a : b * n + a] * weight, product, 1e-10);
        }
}

static void test_class_moments_match_design_matrix(void **state)
{
    fm_context *ctx = *state;
    sample_table table = create_mixed_table(ctx, 900);
    table.schema.task = FM_CLASSIFICATION;
    table.schema.n_classes = 4;
    /* Class 1 has no rows, and class 3 has only NULL in one column. */
    for (size_t i = 0; i < table.n_rows; i++)
        table.y[i] = isnan(get_row(&table, i)[3]) && i % 2 ? 3 : table.y[i] > 3 ? 2 : 0;
    const fm_accumulator *accumulators[] = {&fm_moments_accumulator, &fm_covariance_accumulator,
                                            &fm_diagonal_accumulator};
    FOR_EACH_ISA(isa)
    {
        ctx->isa = isa;
        for (size_t s = 0; s < FM_LENGTH(accumulators); s++)
            for (size_t n_parts = 1; n_parts <= 3; n_parts += 2) {
                const fm_moments *moments = accumulate_table(ctx, accumulators[s], &table, n_parts);
                check_profile(ctx, moments, &table);
                for (int32_t k = 0; k < 4; k++)
                    check_class(ctx, moments, &table, k,
                                accumulators[s] == &fm_diagonal_accumulator);
            }
    }
}

/*
 * Computes R by Givens rotations in long double, skipping the columns that are aliased in `factor`.
 */
static long double *compute_reference_factor(fm_context *ctx, const sample_table *table,
                                             const fm_design *design,
                                             const fm_least_squares *factor, bool intercept)
{
    const size_t n = factor->n;
    const double *terms = expand_table(ctx, design, table);
    long double *r = FM_ZEROS_2D(ctx, long double, n, n), *row = FM_NEW(ctx, long double, n);
    for (size_t i = 0; i < table->n_rows; i++) {
        for (size_t j = 0; j < n; j++)
            row[j] = sqrtl(table->w ? table->w[i] : 1) *
                     (j == n - 1      ? table->y[i]
                      : j < intercept ? 1
                                      : terms[i * design->n_terms + j - intercept]);
        for (size_t j = 0; j < n; j++) {
            if (row[j] == 0 || (j < n - 1 && factor->r[j * n + j] == 0))
                continue;
            const long double length = sqrtl(r[j * n + j] * r[j * n + j] + row[j] * row[j]);
            const long double cosine = r[j * n + j] / length, sine = row[j] / length;
            for (size_t k = j; k < n; k++) {
                const long double rotated = cosine * r[j * n + k] + sine * row[k];
                row[k] = cosine * row[k] - sine * r[j * n + k];
                r[j * n + k] = rotated;
            }
        }
    }
    return r;
}

/*
 * `aliased` has one character per column except y: 'a' if aliased. `tolerance` is relative, and
 * applies to the pivots and the solution.
 */
static void check_factor(fm_context *ctx, const sample_table *table, bool intercept,
                         const char *aliased, double tolerance)
{
    const long double *expected = NULL;
    for (int variant = 0; variant < 3; variant++) {
        ctx->isa = variant == 2 ? FM_ISA_BASELINE : fm_detect_isa();
        const fm_moments *moments =
            accumulate_table(ctx, &fm_moments_accumulator, table, variant == 1 ? 3 : 1);
        const fm_design *design = create_design(ctx, moments, table, FM_DESIGN_NULL_TERMS);
        int32_t *terms = FM_NEW(ctx, int32_t, design->n_terms);
        for (int32_t i = 0; i < design->n_terms; i++)
            terms[i] = i;
        const fm_least_squares factor =
            fm_moments_factorize(ctx, moments, design, terms, design->n_terms, intercept);
        const size_t n = factor.n;
        char *actual_aliased = FM_ZEROS(ctx, char, n);
        for (size_t j = 0; j + 1 < n; j++)
            actual_aliased[j] = factor.r[j * n + j] == 0 ? 'a' : '.';
        assert_string_equal(actual_aliased, aliased);

        expected =
            expected ? expected : compute_reference_factor(ctx, table, design, &factor, intercept);
        long double *solution = FM_ZEROS(ctx, long double, n);
        assert_near(factor.r[n * n - 1] / expected[n * n - 1], 1, tolerance);
        for (size_t j = n - 1; j-- > 0;) {
            if (actual_aliased[j] == 'a') {
                assert_true(factor.solution[j] == 0);
                continue;
            }
            solution[j] = expected[j * n + n - 1];
            for (size_t k = j + 1; k + 1 < n; k++)
                solution[j] -= expected[j * n + k] * solution[k];
            solution[j] /= expected[j * n + j];
            assert_near(factor.r[j * n + j] / expected[j * n + j], 1, tolerance);
            assert_near(factor.r[j * n + n - 1] / expected[j * n + n - 1], 1, tolerance);
            assert_near(factor.solution[j] / solution[j], 1, tolerance);
        }
    }
}

static void test_mixed_columns_with_and_without_intercept(void **state)
{
    for (size_t n_rows = 60; n_rows <= 6000; n_rows *= 100) {
        const sample_table table = create_mixed_table(*state, n_rows);
        check_factor(*state, &table, true, ".....a.......aa.", 1e-10);
        check_factor(*state, &table, false, "............aa.", 1e-10);
    }
}

/*
 * The condition number is about 4e9. The normal equations in doubles would lose all digits, while
 * the error of QR is about the condition number times DBL_EPSILON.
 */
static void test_ill_conditioned_polynomial(void **state)
{
    fm_context *ctx = *state;
    for (int variant = 0; variant < 3; variant++) {
        const sample_table table = create_normal_table(ctx, variant == 0 ? 80 : 8000, 10);
        for (size_t i = 0; i < table.n_rows; i++) {
            const double fraction =
                variant == 2 ? (double)i / table.n_rows : fm_random_to_uniform(fm_random(4, i));
            for (int32_t power = 1; power <= 10; power++)
                get_row(&table, i)[power - 1] = pow(-9 + 6 * fraction, power);
            table.y[i] = sin(9 * fraction) + table.y[i] / 1000;
        }
        check_factor(ctx, &table, true, "...........", 4e9 * DBL_EPSILON);
    }
}

static void test_collinear_columns_in_many_rows(void **state)
{
    sample_table table = create_normal_table(*state, 20000, 9);
    convert_to_categorical(&table, 6, 3);
    for (size_t i = 0; i < table.n_rows; i++) {
        double *row = get_row(&table, i);
        row[2] = row[0] / 3 - 0.7 * row[1];
        row[3] = row[0] + 1e-8 * row[3];
        row[5] = i == 15000 ? 1 : 2 * row[4]; /* collinear except for one late row */
        row[7] = 0.1 * row[6] * row[6];       /* a function of the category */
        row[8] = i < 9000 ? 0 : row[8];
        table.y[i] =
            1 + row[0] + row[1] + row[3] + row[4] + row[5] + row[6] + row[8] + 1e-9 * table.y[i];
    }
    check_factor(*state, &table, true, "...a.....aa.", 1e-6);
}

static void test_duration_is_aliased_with_timestamps(void **state)
{
    const sample_table table = create_normal_table(*state, 3000, 3);
    for (size_t i = 0; i < table.n_rows; i++) {
        double *row = get_row(&table, i);
        row[0] = 1.7e9 + 1e7 * row[0];
        row[1] = row[0] + row[2];
    }
    check_factor(*state, &table, true, "...a", 1e-6);
}

static void test_extreme_magnitudes(void **state)
{
    const sample_table table = create_normal_table(*state, 2000, 4);
    for (size_t i = 0; i < table.n_rows; i++) {
        double *row = get_row(&table, i);
        table.y[i] += row[0] + row[1] + row[2] + row[3];
        row[0] *= 1e300;
        row[1] *= 1e-300;
        row[2] *= i < 700 ? 1e-200 : i < 1500 ? 1 : 1e200;
        row[3] *= i < 700 ? 1e100 : i < 1300 ? 0 : 1e-100;
    }
    check_factor(*state, &table, true, ".....", 1e-11);
}

static void test_wide_rows_and_many_levels(void **state)
{
    char aliased[142] = {0};
    sample_table table = create_normal_table(*state, 700, 81);
    convert_to_categorical(&table, 80, 60);
    memset(aliased, '.', 141);
    aliased[140] = 'a';
    check_factor(*state, &table, true, aliased, 1e-9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_class_moments_match_design_matrix),
        CONTEXT_TEST(test_mixed_columns_with_and_without_intercept),
        CONTEXT_TEST(test_ill_conditioned_polynomial),
        CONTEXT_TEST(test_collinear_columns_in_many_rows),
        CONTEXT_TEST(test_duration_is_aliased_with_timestamps),
        CONTEXT_TEST(test_extreme_magnitudes),
        CONTEXT_TEST(test_wide_rows_and_many_levels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
