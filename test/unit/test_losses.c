/* Tests every entry of fm_loss_definitions in float32 and float64, and the link functions. */
#include "support.h"

#include <string.h>

#include "core/algorithms/tree/train/objective.h"
#include "core/base/text.h"
#include "core/math/losses.h"

#define N_ROWS ((size_t)16)
#define MAX_SCORES ((size_t)3)
#define QUANTILE 0.3
#define STEP 1e-5 /* of the central differences */

typedef struct sample {
    size_t n_scores;
    double y[N_ROWS], w[N_ROWS];
    double scores[MAX_SCORES * FM_TILE_ROWS];
    double gradients[MAX_SCORES * FM_TILE_ROWS], hessians[MAX_SCORES * FM_TILE_ROWS];
} sample;

/* Targets are integers and scores are not, so no residual is near a breakpoint. */
static sample make_sample(const fm_loss_definition *definition)
{
    sample rows = {.n_scores = definition->type == FM_LOSS_SOFTMAX ? MAX_SCORES : 1};
    size_t n_values = definition->domain == FM_TARGET_CLASS ? FM_MAX(rows.n_scores, 2) : 5;
    for (size_t r = 0; r < N_ROWS; r++) {
        rows.y[r] = (double)(r % n_values) - (definition->domain == FM_TARGET_REAL ? 2 : 0);
        rows.w[r] = 0.5 + (double)(r % 3);
        for (size_t k = 0; k < rows.n_scores; k++)
            rows.scores[k * FM_TILE_ROWS + r] = (double)((3 * r + 5 * k) % 7) / 2 - 1.45;
    }
    return rows;
}

/* A nonsmooth loss is evaluated with the given `smoothing`. */
static double evaluate_sample(fm_context *ctx, const fm_loss_definition *definition,
                              double smoothing, sample *rows)
{
    fm_loss loss = fm_make_loss(definition, QUANTILE);
    if (!definition->is_smooth)
        loss.smoothing = smoothing;
    return FM_KERNELS(ctx, fm_loss)
        ->evaluate(&loss, &(fm_loss_rows){.n_rows = N_ROWS,
                                          .n_scores = rows->n_scores,
                                          .scores = rows->scores,
                                          .y = rows->y,
                                          .w = rows->w,
                                          .gradients = rows->gradients,
                                          .hessians = rows->hessians});
}

/* The diagonal of the weighted Hessian. For softmax the kernel returns probabilities. */
static double get_hessian(const sample *rows, size_t k, size_t r)
{
    double value = rows->hessians[k * FM_TILE_ROWS + r];
    return rows->n_scores > 1 ? rows->w[r] * value * (1 - value) : value;
}

static void check_finite_differences(fm_context *ctx, const fm_loss_definition *definition)
{
    sample rows = make_sample(definition);
    evaluate_sample(ctx, definition, 1, &rows);
    for (size_t k = 0; k < rows.n_scores; k++) {
        for (size_t r = 0; r < N_ROWS; r++) {
            size_t i = k * FM_TILE_ROWS + r;
            sample above = rows, below = rows;
            above.scores[i] += STEP;
            below.scores[i] -= STEP;
            double difference = evaluate_sample(ctx, definition, 1, &above) -
                                evaluate_sample(ctx, definition, 1, &below);
            assert_near(rows.gradients[i], difference / (2 * STEP), 1e-7);
            assert_near(get_hessian(&rows, k, r),
                        (above.gradients[i] - below.gradients[i]) / (2 * STEP), 1e-7);
        }
    }
}

static void test_derivatives_match_finite_differences(void **state)
{
    (void)state;
    FOR_EACH_ISA(isa)
    {
        fm_context *ctx = test_context_new(isa, 1);
        for (const fm_loss_definition *definition = fm_loss_definitions; definition->name;
             definition++) {
            check_finite_differences(ctx, definition);
        }
        test_context_free(ctx);
    }
}

/* Sets `gradients`, n_scores x N_ROWS, by the float32 kernel with unit scales. */
static void compute_boosting_gradients(fm_context *ctx, const fm_loss_definition *definition,
                                       sample *rows, fm_gradient *gradients)
{
    double base[MAX_SCORES] = {0}, scores[MAX_SCORES * N_ROWS], losses[2] = {0};
    float scratch[MAX_SCORES * FM_GRADIENT_BLOCK_ROWS];
    fm_gradient_sums sums[MAX_SCORES] = {0};
    for (size_t k = 0; k < rows->n_scores; k++)
        memcpy(scores + k * N_ROWS, rows->scores + k * FM_TILE_ROWS, N_ROWS * sizeof *scores);
    fm_binned_table table = {.n_rows = N_ROWS, .y = rows->y, .w = rows->w};
    fm_tree_objective objective = {.loss = definition,
                                   .table = &table,
                                   .n_scores = rows->n_scores,
                                   .quantile = definition->has_quantile ? QUANTILE : 0.5,
                                   .base = base,
                                   .target_scale = 1,
                                   .weight_scale = 1};
    /* A huge threshold disables the tie break of the nonsmooth losses. */
    fm_gradient_state boosting = {.objective = &objective,
                                  .scores = scores,
                                  .gradients = gradients,
                                  .threshold =
                                      definition->has_threshold ? FM_HUBER_THRESHOLD : 1e30};
    FM_KERNELS(ctx, fm_tree_objective)
        ->compute_gradients(&boosting, 0, N_ROWS, scratch, sums, losses);
}

static void check_boosting_gradients(fm_context *ctx, const fm_loss_definition *definition)
{
    sample rows = make_sample(definition);
    fm_gradient gradients[MAX_SCORES * N_ROWS];
    evaluate_sample(ctx, definition, 1e-9, &rows);
    compute_boosting_gradients(ctx, definition, &rows, gradients);

    /* Boosting halves the absolute loss, and scales the softmax Hessian by K / (K - 1). */
    double gradient_factor = definition->is_smooth || definition->has_quantile ? 1 : 0.5;
    double hessian_factor = rows.n_scores > 1 ? MAX_SCORES / (MAX_SCORES - 1.0) : 1;
    for (size_t k = 0; k < rows.n_scores; k++) {
        for (size_t r = 0; r < N_ROWS; r++) {
            double expected_hessian = definition->needs_leaf_renewal
                                          ? rows.w[r]
                                          : hessian_factor * get_hessian(&rows, k, r);
            assert_near(gradients[k * N_ROWS + r].negative_gradient,
                        -gradient_factor * rows.gradients[k * FM_TILE_ROWS + r], 1e-5);
            assert_near(gradients[k * N_ROWS + r].hessian, expected_hessian, 1e-5);
        }
    }
}

static void test_float32_gradients_match_float64(void **state)
{
    (void)state;
    FOR_EACH_ISA(isa)
    {
        fm_context *ctx = test_context_new(isa, 1);
        for (const fm_loss_definition *definition = fm_loss_definitions; definition->name;
             definition++) {
            check_boosting_gradients(ctx, definition);
        }
        test_context_free(ctx);
    }
}

/* The Huber loss is homogeneous only if its threshold is scaled too, so it is skipped. */
static void test_losses_scale_by_their_exponent(void **state)
{
    const double factor = 4;
    for (const fm_loss_definition *definition = fm_loss_definitions; definition->name;
         definition++) {
        if (definition->domain == FM_TARGET_CLASS || definition->has_threshold)
            continue;
        sample rows = make_sample(definition);
        double expected = evaluate_sample(*state, definition, 1e-12, &rows) *
                          pow(factor, definition->scale_exponent);
        fm_apply_inverse_link(definition->link, 0, N_ROWS, rows.scores);
        for (size_t r = 0; r < N_ROWS; r++) {
            rows.y[r] *= factor;
            rows.scores[r] = fm_apply_link(definition->link, factor * rows.scores[r]);
        }
        assert_near(evaluate_sample(*state, definition, 1e-12, &rows), expected, 1e-8);
    }
}

static void test_link_of_mean_minimizes_loss(void **state)
{
    for (const fm_loss_definition *definition = fm_loss_definitions; definition->name;
         definition++) {
        sample rows = make_sample(definition);
        if (definition->initial_score != FM_INITIAL_MEAN || rows.n_scores > 1)
            continue;
        double sum = 0, total_weight = 0, gradient = 0;
        for (size_t r = 0; r < N_ROWS; r++) {
            sum += rows.w[r] * rows.y[r];
            total_weight += rows.w[r];
        }
        for (size_t r = 0; r < N_ROWS; r++)
            rows.scores[r] = fm_apply_link(definition->link, sum / total_weight);
        evaluate_sample(*state, definition, 1, &rows);
        for (size_t r = 0; r < N_ROWS; r++)
            gradient += rows.gradients[r];
        assert_near(gradient, 0, 1e-12);
    }
}

static void test_option_choices_match_table(void **state)
{
    static const fm_option declarations[] = {
        {"loss", FM_OPTION_CHOICE, .choices = FM_REGRESSION_LOSS_NAMES}, {0}};
    const fm_option *const tables[] = {declarations, NULL};
    fm_context *ctx = *state;
    const char *names = NULL;
    for (const fm_loss_definition *definition = fm_loss_definitions; definition->name;
         definition++) {
        if (definition->domain == FM_TARGET_CLASS)
            continue;
        fm_json value = {.type = FM_JSON_TEXT, .key = "loss", .text = definition->name};
        fm_json given = {.type = FM_JSON_OBJECT, .items = &value, .count = 1};
        fm_options options = fm_options_parse(ctx, "test", tables, &given);
        assert_ptr_equal(fm_get_loss_definition(&options, 0), definition);
        names = names ? fm_format(ctx, "%s %s", names, definition->name) : definition->name;
    }
    assert_string_equal(names, FM_REGRESSION_LOSS_NAMES);

    fm_options defaults = fm_options_parse(ctx, "test", tables, NULL);
    assert_string_equal(fm_get_loss_definition(&defaults, 0)->name, "squared");
    assert_int_equal(fm_get_loss_definition(&defaults, 2)->type, FM_LOSS_LOGISTIC);
    assert_int_equal(fm_get_loss_definition(&defaults, 3)->type, FM_LOSS_SOFTMAX);
}

static void check_negative_target(fm_context *ctx, void *index)
{
    fm_check_target_domain(ctx, &fm_loss_definitions[*(size_t *)index], "y", 2);
}

static void test_negative_target_fails_outside_domain(void **state)
{
    for (size_t i = 0; fm_loss_definitions[i].name; i++) {
        bool should_fail = fm_loss_definitions[i].domain == FM_TARGET_NON_NEGATIVE;
        assert_int_equal(test_run(*state, check_negative_target, &i),
                         should_fail ? TEST_FAILED : TEST_RETURNED);
    }
}

static void test_links_round_trip(void **state)
{
    (void)state;
    for (const fm_loss_definition *definition = fm_loss_definitions; definition->name;
         definition++) {
        bool is_binary = definition->domain == FM_TARGET_CLASS;
        double values[2 * N_ROWS];
        for (size_t r = 0; r < N_ROWS; r++)
            values[r] = fm_apply_link(definition->link, ((double)r + 0.5) / N_ROWS);
        fm_apply_inverse_link(definition->link, is_binary ? 2 : 0, N_ROWS, values);
        for (size_t r = 0; r < N_ROWS; r++) {
            double expected = ((double)r + 0.5) / N_ROWS;
            assert_near(values[is_binary ? 2 * r + 1 : r], expected, 1e-15);
            if (is_binary)
                assert_near(values[2 * r], 1 - expected, 1e-15);
        }
    }
}

static void test_softmax_does_not_overflow(void **state)
{
    const double expected[] = {0.2, 0.3, 0.5, 0, 1, 0};
    double values[] = {1000 + log(0.2), 1000 + log(0.3), 1000 + log(0.5), -1e308, 1e308, 0};
    (void)state;
    fm_apply_inverse_link(FM_LINK_LOGIT, 3, 2, values);
    for (size_t i = 0; i < FM_LENGTH(expected); i++)
        assert_near(values[i], expected[i], 1e-12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_derivatives_match_finite_differences),
                                       cmocka_unit_test(test_float32_gradients_match_float64),
                                       CONTEXT_TEST(test_losses_scale_by_their_exponent),
                                       CONTEXT_TEST(test_link_of_mean_minimizes_loss),
                                       CONTEXT_TEST(test_option_choices_match_table),
                                       CONTEXT_TEST(test_negative_target_fails_outside_domain),
                                       cmocka_unit_test(test_links_round_trip),
                                       cmocka_unit_test(test_softmax_does_not_overflow)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
