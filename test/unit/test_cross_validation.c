/* Tests the out-of-fold predictions of cross-validation. */
#include "support.h"

#include "core/algorithms/tree/train/learners.h"
#include "core/registry/learners.h"
#include "core/train/cross_validation.h"

#define N_ROWS 40
#define N_FOLDS 4

/* A tree on a constant feature predicts the mean of its training targets, here the row indexes. */
static void test_out_of_fold_predictions_come_from_the_training_rows(void **state)
{
    fm_context *ctx = *state;
    fm_schema schema = fm_make_numeric_schema(ctx, 1, "x");

    for (unsigned keys = 0; keys <= FM_KEY_TIME; keys += FM_KEY_TIME) {
        fm_dataset *data = fm_dataset_new(ctx, &schema, keys, false);
        for (int row = 0; row < N_ROWS; row++) {
            double cells[16] = {0, row}, y = row;
            fm_dataset_append(data, &(fm_block){.n_rows = 1, .stride = 2, .x = cells, .y = &y});
        }
        fm_cross_validator cv = fm_cross_validator_new(ctx, data, N_FOLDS, NULL, 0);
        fm_candidate candidate = {.config = fm_train_config_new(ctx, &fm_tree_learner, NULL)};
        size_t n_tested = 0, n_predicted = 0;

        cv.keeps_predictions = true;
        fm_cv_run(ctx, &cv, &candidate, 1, N_FOLDS);
        for (int32_t fold = 0; fold < N_FOLDS; fold++) {
            fm_train_test_split split = fm_get_fold_split(ctx, &cv.folds, fold);
            double sum = 0;

            for (int row = 0; row < N_ROWS; row++)
                sum += split.train[row] * row;
            for (int row = 0; row < N_ROWS; row++)
                if (split.test[row])
                    assert_near(candidate.out_of_fold[row], sum / (double)split.n_train, 1e-5);
            n_tested += split.n_test;
        }
        for (int row = 0; row < N_ROWS; row++)
            n_predicted += !isnan(candidate.out_of_fold[row]);
        assert_int_equal(n_predicted, n_tested);
        assert_int_equal(n_tested, keys ? N_ROWS - N_ROWS / (N_FOLDS + 1) : N_ROWS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_out_of_fold_predictions_come_from_the_training_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
