/*
 * Tests column profiles, the design matrix, calibration and quickselect against closed-form
 * results.
 */
#include "support.h"

#include <float.h>

#include "core/features/design.h"
#include "core/math/links.h"
#include "core/math/quickselect.h"
#include "core/train/calibration.h"

static void test_profile_is_accurate_at_any_scale(void **state)
{
    (void)state;
    /* A large offset, tiny and huge scales, a constant, all NULL, and a range past DBL_MAX. */
    enum {
        ROWS = 1000,
        FEATURES = 6
    };
    static double x[ROWS][FEATURES];
    for (int i = 0; i < ROWS; i++) {
        const double row[] = {1.7e9 + i, 1e-200 * i, 1e305 * i,
                              0.1,       NAN,        i % 2 ? DBL_MAX : -DBL_MAX};
        for (int f = 0; f < FEATURES; f++)
            x[i][f] = row[f];
    }
    double sd = sqrt((ROWS * ROWS - 1) / 12.0);
    FOR_EACH_ISA(isa)
    {
        fm_context *ctx = test_context_new(isa, 2);
        test_table table = {.n_rows = ROWS, .n_features = FEATURES, .x = x[0]};
        fm_profile profile = fm_profile_dataset(ctx, test_create_dataset(ctx, &table));
        const fm_column_profile *columns = profile.columns;
        assert_near(profile.weight, ROWS, 0);
        assert_near(columns[0].mean, 1.7e9 + 499.5, 0);
        assert_near(columns[0].sd, sd, 1e-10);
        assert_near(columns[1].sd * 1e200, sd, 1e-10);
        assert_near(columns[2].mean / 1e305, 499.5, 1e-10);
        assert_near(columns[2].sd / 1e305, sd, 1e-10);
        assert_true(columns[3].mean == 0.1 && columns[3].sd == 0);
        assert_true(columns[4].null_fraction == 1 && columns[4].mean == 0 && columns[4].sd == 0);
        assert_near(columns[5].sd / DBL_MAX, 1, 1e-12);
        test_context_free(ctx);
    }
}

static void test_design_serialization_round_trip(void **state)
{
    fm_context *ctx = *state;
    const double x[] = {1, 0, 5, 1, NAN, NAN}, w[] = {1, 1, 2};
    const int32_t n_levels[] = {0, 2};
    test_table table = {.n_rows = 3, .n_features = 2, .x = x, .w = w, .n_levels = n_levels};
    const fm_dataset *data = test_create_dataset(ctx, &table);
    fm_profile profile = fm_profile_dataset(ctx, data);
    fm_writer *out = fm_writer_new(ctx, FM_MODEL);
    fm_design_write(out, fm_design_new(ctx, &data->schema, &profile,
                                       FM_DESIGN_CENTER | FM_DESIGN_SCALE | FM_DESIGN_NULL_TERMS));
    fm_reader in = fm_reader_open(ctx, FM_MODEL, fm_writer_finish(out));
    const fm_design *design = fm_design_read(&in, &data->schema);

    const char *names[] = {"x1", "x1 is null", "x2=0", "x2=1", "x2 is null"};
    assert_int_equal(design->n_terms, 5);
    for (int32_t t = 0; t < 5; t++)
        assert_string_equal(fm_design_get_term_name(ctx, design, t), names[t]);

    /* With NULL imputed by the mean of 3, x1 has a variance of (4 + 4) / 4. */
    const double rows[] = {5, 1, NAN, NAN, 3, FM_UNSEEN};
    const double expected[] = {M_SQRT2, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 0.25, 0.25, 0.5};
    double terms[15];
    fm_design_expand(ctx, design, rows, 2, 3, terms, 5);
    for (size_t i = 0; i < 15; i++)
        assert_near(terms[i], expected[i], 1e-15);
}

static void test_calibration_recovers_log_odds(void **state)
{
    /* 3 of 4 rows are correct at a margin of 2. Target smoothing moves 1/10 to the other class. */
    const double margins[] = {2, 2, -2, -2}, y[] = {1, 0, 0, 1}, w[] = {3, 1, 3, 1};
    assert_near(fm_fit_calibration_slope(*state, margins, y, w, 4, 2), log(0.7 / 0.3) / 2, 1e-9);

    /* One row whose class has a margin of 1 over both others. Its smoothed target is 2/3. */
    const double scores[] = {-1, 0, -1};
    assert_near(fm_fit_calibration_slope(*state, scores, y, NULL, 1, 3), log(4), 1e-9);

    const double always_wrong[] = {0, 0, 1, 1};
    assert_true(fm_fit_calibration_slope(*state, margins, always_wrong, NULL, 4, 2) > 0);
}

static void test_probabilities_preserve_tiny_margins(void **state)
{
    (void)state;
    double two[] = {1e-300, 0}, three[] = {-1e-300, 0, -5};
    fm_compute_calibrated_probabilities(1e-3, two, 2, two);
    assert_true(two[1] > 0.5 && two[0] < 0.5);
    fm_compute_calibrated_probabilities(1e-3, three, 3, three);
    assert_true(three[1] > three[0] && three[0] > three[2]);
}

static void test_quickselect_puts_smallest_first(void **state)
{
    for (size_t n_selected = 0; n_selected <= 100; n_selected++) {
        fm_keyed_index items[100];
        for (uint32_t i = 0; i < 100; i++) {
            uint32_t rank = i * 37 % 100;
            items[i] = (fm_keyed_index){floor(rank / 10.0), rank};
        }
        fm_select_smallest(*state, items, 100, n_selected);
        for (size_t i = 0; i < 100; i++)
            assert_int_equal(items[i].index < n_selected, i < n_selected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_profile_is_accurate_at_any_scale),
        CONTEXT_TEST(test_design_serialization_round_trip),
        CONTEXT_TEST(test_calibration_recovers_log_odds),
        cmocka_unit_test(test_probabilities_preserve_tiny_margins),
        CONTEXT_TEST(test_quickselect_puts_smallest_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
