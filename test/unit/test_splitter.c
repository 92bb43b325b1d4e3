/* Tests the splitter: stratification, keys, duplicates, row ids and independence of row order. */
#include "support.h"

#include "core/base/random.h"
#include "core/data/split/row_identity.h"
#include "core/data/split/splitter.h"

typedef struct row {
    double x, group, time, y;
} row;

#define N_GROUPS 97
#define BOTH_KEYS (FM_KEY_GROUP | FM_KEY_TIME)

static const fm_split_config holdout_config = {1, 0.2, 0};

static fm_dataset *create_dataset(fm_context *ctx, const row *rows, size_t n_rows,
                                  int32_t n_classes, unsigned keys)
{
    fm_schema schema = fm_make_numeric_schema(ctx, 1, "x");

    schema.task = n_classes ? FM_CLASSIFICATION : FM_REGRESSION;
    schema.n_classes = n_classes;
    fm_dataset *data = fm_dataset_new(ctx, &schema, keys, false);
    for (const row *current_row = rows; current_row < rows + n_rows; current_row++) {
        double cells[16] = {current_row->x,
                            keys & FM_KEY_GROUP ? current_row->group : current_row->time,
                            current_row->time};
        fm_dataset_append(data,
                          &(fm_block){.n_rows = 1, .stride = 3, .x = cells, .y = &current_row->y});
    }
    return data;
}

/* 10% of class 1; groups of unequal size; 50 times with ties. */
static row *generate_keyed_rows(fm_context *ctx, size_t n_rows)
{
    row *rows = FM_NEW(ctx, row, n_rows);

    for (size_t i = 0; i < n_rows; i++)
        rows[i] = (row){(double)i, floor(N_GROUPS * pow(fm_random_to_uniform(fm_random(1, i)), 2)),
                        (double)fm_random_to_index(fm_random(2, i), 50), i % 10 == 0};
    return rows;
}

static row *reverse_rows(fm_context *ctx, const row *rows, size_t n_rows)
{
    row *reversed = FM_NEW(ctx, row, n_rows);

    for (size_t i = 0; i < n_rows; i++)
        reversed[i] = rows[n_rows - 1 - i];
    return reversed;
}

static fm_train_test_split split_holdout(fm_context *ctx, const fm_dataset *data)
{
    fm_folds folds = fm_create_outer_folds(ctx, data, holdout_config);
    return fm_get_fold_split(ctx, &folds, 0);
}

static void test_folds_are_stratified(void **state)
{
    row rows[150];
    int counts[5][3] = {0};

    for (int i = 0; i < 150; i++)
        rows[i] = (row){.y = floor(i / 50.0)}; /* three distinct rows */
    fm_folds folds = fm_create_outer_folds(*state, create_dataset(*state, rows, 150, 3, 0),
                                           (fm_split_config){.n_folds = 5});
    for (int i = 0; i < 150; i++)
        counts[folds.partition[i]][i / 50]++;
    for (int cell = 0; cell < 15; cell++)
        assert_int_equal(counts[cell / 3][cell % 3], 10);
    assert_int_equal(folds.duplicates.count, 147);
    assert_false(folds.duplicates.are_replicas);
}

/* Element i of `split` is rows[order[i]], or rows[i] if `order` is NULL. */
static void assert_no_leak(const row *rows, const uint32_t *order, size_t n_rows,
                           fm_train_test_split split, unsigned keys)
{
    bool is_training_group[N_GROUPS] = {0};
    double max_train_time = -1;

    assert_true(fm_has_train_and_test_rows(&split));
    for (size_t i = 0; i < n_rows; i++) {
        const row *current_row = &rows[order ? order[i] : i];

        assert_false(split.train[i] && split.test[i]);
        is_training_group[(int)current_row->group] |= split.train[i];
        max_train_time = split.train[i] ? fmax(max_train_time, current_row->time) : max_train_time;
    }
    for (size_t i = 0; i < n_rows; i++) {
        const row *current_row = &rows[order ? order[i] : i];

        assert_false((keys & FM_KEY_GROUP) && split.test[i] &&
                     is_training_group[(int)current_row->group]);
        assert_false((keys & FM_KEY_TIME) && split.test[i] && current_row->time <= max_train_time);
    }
}

static void test_outer_folds_respect_keys_in_any_row_order(void **state)
{
    fm_context *ctx = *state;
    size_t n_rows = 3000;
    const row *rows = generate_keyed_rows(ctx, n_rows), *reversed = reverse_rows(ctx, rows, n_rows);

    for (unsigned variant = 0; variant < 8; variant++) {
        unsigned keys = variant & BOTH_KEYS;
        fm_split_config config = {variant < 4 ? 4 : 1, 0.25, 7};
        fm_folds folds =
            fm_create_outer_folds(ctx, create_dataset(ctx, rows, n_rows, 2, keys), config);
        fm_folds reversed_folds =
            fm_create_outer_folds(ctx, create_dataset(ctx, reversed, n_rows, 2, keys), config);

        for (int32_t fold = 0; fold < folds.count; fold++) {
            fm_train_test_split split = fm_get_fold_split(ctx, &folds, fold);
            fm_train_test_split other = fm_get_fold_split(ctx, &reversed_folds, fold);

            assert_no_leak(rows, NULL, n_rows, split, keys);
            for (size_t i = 0; i < n_rows; i++) {
                assert_int_equal(split.test[i], other.test[n_rows - 1 - i]);
                assert_int_equal(split.train[i], other.train[n_rows - 1 - i]);
            }
            if (keys != BOTH_KEYS)
                assert_near((double)split.n_test, keys == FM_KEY_TIME && variant < 4 ? 600 : 750,
                            160);
        }
    }
}

/* Many rows differ only in their keys, so the shuffle must order them by those. */
static void test_inner_folds_respect_keys_in_any_row_order(void **state)
{
    fm_context *ctx = *state;
    size_t n_rows = 3000;
    row *rows = generate_keyed_rows(ctx, n_rows);

    for (size_t i = 0; i < n_rows; i++)
        rows[i].x = (double)(i % 7);
    const row *reversed = reverse_rows(ctx, rows, n_rows);
    for (unsigned variant = 0; variant < 8; variant++) {
        unsigned keys = variant & BOTH_KEYS;
        fm_split_config config = {variant < 4 ? 4 : 1, 0.25, 7};
        const fm_dataset *data = create_dataset(ctx, rows, n_rows, 2, keys);
        fm_folds folds = fm_create_inner_folds(ctx, data, config, keys, 3);
        fm_folds reversed_folds = fm_create_inner_folds(
            ctx, create_dataset(ctx, reversed, n_rows, 2, keys), config, keys, 3);

        assert_int_equal(folds.count, config.n_folds);
        for (int32_t fold = 0; fold < folds.count; fold++) {
            fm_train_test_split split = fm_get_fold_split(ctx, &folds, fold);
            fm_train_test_split other = fm_get_fold_split(ctx, &reversed_folds, fold);

            assert_no_leak(rows, fm_dataset_compute_shuffle(ctx, data, 3), n_rows, split, keys);
            assert_memory_equal(split.test, other.test, n_rows);
            assert_memory_equal(split.train, other.train, n_rows);
        }
    }
}

static void test_inner_folds_adapt_to_few_groups_and_times(void **state)
{
    fm_split_config config = {.n_folds = 5};
    row rows[60];

    for (int i = 0; i < 60; i++)
        rows[i] = (row){.x = i, .group = i % 3};
    fm_folds folds = fm_create_inner_folds(*state, create_dataset(*state, rows, 60, 0, BOTH_KEYS),
                                           config, BOTH_KEYS, 0);
    assert_int_equal(folds.count, 3);
    assert_null(folds.period);
    for (int i = 0; i < 60; i++)
        rows[i].group = 0;
    folds = fm_create_inner_folds(*state, create_dataset(*state, rows, 60, 0, BOTH_KEYS), config,
                                  BOTH_KEYS, 0);
    assert_int_equal(folds.count, 5);
    assert_int_equal(fm_get_fold_split(*state, &folds, 0).n_test, 12);
}

/* From 65,536 rows on, the key table is partitioned. */
static void test_large_holdout_separates_independent_duplicates(void **state)
{
    size_t n_rows = 100000, n_test_by_class[2] = {0}, n_test_duplicates = 0;
    row *rows = FM_NEW(*state, row, n_rows);

    for (size_t i = 0; i < n_rows; i++)
        rows[i] = (row){.x = i < 50000 ? -1 : (double)i, .y = i % 1000 == 0};
    const bool *is_test = split_holdout(*state, create_dataset(*state, rows, n_rows, 2, 0)).test;
    for (size_t i = 0; i < n_rows; i++) {
        n_test_by_class[(int)rows[i].y] += is_test[i];
        n_test_duplicates += is_test[i] && i < 50000;
    }
    assert_int_equal(n_test_by_class[0], 19980);
    assert_int_equal(n_test_by_class[1], 20);
    assert_near((double)n_test_duplicates, 10000, 300);
}

static void test_large_holdout_keeps_replicas_together(void **state)
{
    size_t n_distinct = 80000, n_rows = 0;
    row *rows = FM_NEW(*state, row, 2 * n_distinct);

    for (size_t i = 0; i < n_distinct; i++)
        for (int replica = 0; replica < (i % 20 == 0 ? 3 : 1); replica++)
            rows[n_rows++] = (row){.x = (double)i, .y = i % 20 == 0};
    fm_train_test_split split = split_holdout(*state, create_dataset(*state, rows, n_rows, 2, 0));
    for (size_t i = 1; i < n_rows; i++)
        assert_true(rows[i].x != rows[i - 1].x || split.test[i] == split.test[i - 1]);
    assert_near((double)split.n_test, 0.2 * (double)n_rows, 10);
}

/*
 * Generates 3,000 rows whose features have 6 distinct values, with `n_replicas` copies of each
 * positive row. Returns whether the duplicates are classified as replicas.
 */
static bool detect_replicas(fm_context *ctx, int32_t n_features, bool is_noisy, int n_replicas)
{
    size_t n_rows = 0, width = (size_t)n_features;
    double *x = FM_NEW_2D(ctx, double, 3000 * (size_t)n_replicas, width);
    double *y = FM_NEW_2D(ctx, double, 3000, (size_t)n_replicas);

    for (uint64_t i = 0; i < 3000; i++) {
        uint64_t first_code = fm_random_to_index(fm_random(i, 0), 6);
        bool is_positive =
            is_noisy ? fm_random_to_index(fm_random(i, 99), 12) < first_code : first_code == 0;

        for (int replica = 0; replica < (is_positive ? n_replicas : 1); replica++) {
            for (size_t j = 0; j < width; j++)
                x[n_rows * width + j] = (double)fm_random_to_index(fm_random(i, j), 6);
            y[n_rows++] = is_positive;
        }
    }
    const fm_dataset *data =
        test_create_dataset(ctx, &(test_table){n_rows, n_features, x, y, NULL, 2, NULL});
    return fm_analyze_duplicates(ctx, data, FM_NEW(ctx, uint64_t, n_rows)).are_replicas;
}

/* A row has a chance match with probability 1 - exp(-3000 / 6^n_features). */
static void test_replicas_are_duplicates_beyond_chance(void **state)
{
    for (int32_t n_features = 2; n_features <= 10; n_features++) {
        for (int is_noisy = 0; is_noisy < 2; is_noisy++) {
            assert_false(detect_replicas(*state, n_features, is_noisy, 1));
            if (n_features != 5)
                assert_int_equal(detect_replicas(*state, n_features, is_noisy, 3), n_features > 5);
        }
    }
}

static void test_holdout_needs_two_distinct_times(void **state)
{
    row rows[40] = {0};

    assert_int_equal(split_holdout(*state, create_dataset(*state, rows, 40, 0, FM_KEY_TIME)).n_test,
                     0);
    rows[3].time = -1;
    const bool *is_test =
        split_holdout(*state, create_dataset(*state, rows, 40, 0, FM_KEY_TIME)).test;
    for (int i = 0; i < 40; i++)
        assert_int_equal(is_test[i], i != 3);
}

static void test_every_prefix_of_the_order_is_stratified(void **state)
{
    const row *rows = generate_keyed_rows(*state, 1000);
    const uint32_t *order =
        fm_compute_stratified_order(*state, create_dataset(*state, rows, 1000, 2, 0), 0);
    double n_positive = 0;

    for (int i = 0; i < 1000; i++) {
        n_positive += rows[order[i]].y;
        assert_near(n_positive, (i + 1) / 10.0, 1);
    }
}

/* Columns 1 to 7 are the base-3 digits of a row's number, and column 0 is a function of column 7.
 */
static const uint32_t *compute_digit_ids(fm_context *ctx, size_t n_rows, bool is_reversed,
                                         int32_t first_column)
{
    double *x = FM_NEW_2D(ctx, double, n_rows, 8);
    fm_identity_column columns[8];

    for (size_t i = 0; i < n_rows; i++) {
        for (size_t j = 1, number = is_reversed ? n_rows - 1 - i : i; j < 8; j++, number /= 3)
            x[8 * i + j] = (double)(number % 3);
        x[8 * i] = x[8 * i + 7] == 0;
    }
    const fm_dataset *data =
        test_create_dataset(ctx, &(test_table){.n_rows = n_rows, .n_features = 8, .x = x});
    for (int32_t j = 0; j < 8; j++)
        columns[j] = (fm_identity_column){data, j, false};
    return fm_compute_row_ids(ctx, data, columns + first_column, 8 - first_column);
}

static void test_row_ids_ignore_row_order_and_redundant_columns(void **state)
{
    size_t n_rows = 2000;
    const uint32_t *ids = compute_digit_ids(*state, n_rows, false, 0);
    const uint32_t *reversed_ids = compute_digit_ids(*state, n_rows, true, 1);

    for (size_t i = 0; i < n_rows; i++) {
        assert_int_equal(ids[i], reversed_ids[n_rows - 1 - i]);
        for (size_t j = 0; j < i; j++)
            assert_true(ids[i] != ids[j]);
    }
}

static void test_subset_keeps_keys_and_row_ids(void **state)
{
    const row rows[] = {{1, 10, 100}, {2, 20, 200}, {3, 30, 300}};
    fm_dataset *data = create_dataset(*state, rows, 3, 0, BOTH_KEYS);

    data->row_ids = (const uint32_t[]){7, 8, 9};
    const fm_dataset *subset =
        fm_dataset_copy_subset(*state, data, (const bool[]){false, true, false}, NULL, false);
    assert_int_equal(subset->keys, BOTH_KEYS);
    assert_int_equal(subset->row_ids[0], 8);
    assert_near(fm_dataset_copy_column(*state, subset, fm_get_key_column(subset, FM_KEY_TIME))[0],
                200, 0);
}

static void test_stream_splitter_separates_duplicates_but_not_groups(void **state)
{
    fm_stream_splitter by_row =
        fm_create_stream_splitter(*state, holdout_config, 0, 0, FM_UNIT_ROW);
    fm_stream_splitter by_group =
        fm_create_stream_splitter(*state, holdout_config, FM_KEY_GROUP, 0, FM_UNIT_ROW);
    double n_test_rows = 0;

    for (uint64_t i = 0; i < 10000; i++) {
        double group = (double)(i % 100);

        n_test_rows += fm_assign_streamed_row(&by_row, &(fm_streamed_row){.identity_hash = i % 2});
        assert_int_equal(fm_assign_streamed_row(&by_group, &(fm_streamed_row){i, .key = group}),
                         fm_assign_streamed_row(&by_group, &(fm_streamed_row){0, .key = group}));
    }
    assert_near(n_test_rows, 2000, 160);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_folds_are_stratified),
        CONTEXT_TEST(test_outer_folds_respect_keys_in_any_row_order),
        CONTEXT_TEST(test_inner_folds_respect_keys_in_any_row_order),
        CONTEXT_TEST(test_inner_folds_adapt_to_few_groups_and_times),
        CONTEXT_TEST(test_large_holdout_separates_independent_duplicates),
        CONTEXT_TEST(test_large_holdout_keeps_replicas_together),
        CONTEXT_TEST(test_replicas_are_duplicates_beyond_chance),
        CONTEXT_TEST(test_holdout_needs_two_distinct_times),
        CONTEXT_TEST(test_every_prefix_of_the_order_is_stratified),
        CONTEXT_TEST(test_row_ids_ignore_row_order_and_redundant_columns),
        CONTEXT_TEST(test_subset_keeps_keys_and_row_ids),
        CONTEXT_TEST(test_stream_splitter_separates_duplicates_but_not_groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
