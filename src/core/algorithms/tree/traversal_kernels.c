/*
 * The traversal scorer, which needs no tables and handles trees of any size.
 *
 * A cursor is the position of one row in one tree. A batch of cursors advances one level at a time:
 * short scalar loops load the splits, tests and feature values, so that cache misses overlap, and
 * vector code then moves to the children. No branch depends on a feature value.
 */
#include "core/algorithms/tree/traversal_kernels.h"

#include "core/base/assert.h"
#include "core/math/simd.h"

#define MAX_CURSORS 256
#define CURSOR_CAPACITY (MAX_CURSORS + FM_LANES)
#define LOW_HALF UINT64_C(0xFFFFFFFF)
#define LEVELS_PER_COMPACTION 3

/*
 * Each cursor is at a subtree. A finished cursor stays at its leaf, and reads split 0, whose result
 * is ignored.
 */
typedef struct cursor_batch {
    size_t count;
    uint64_t positions[CURSOR_CAPACITY]; /* first split | first leaf << 32 */
    uint64_t states[CURSOR_CAPACITY];    /* split count | result index << 32 | row << 48 */

    fm_split splits[CURSOR_CAPACITY];
    double thresholds[CURSOR_CAPACITY], values[CURSOR_CAPACITY];
    uint64_t test_attributes[CURSOR_CAPACITY];
} cursor_batch;

/* The feature, type and default_right of `test`, as one word. */
FM_INLINE uint64_t get_test_attributes(const fm_test *test)
{
    uint64_t word;

    memcpy(&word, (const char *)test + offsetof(fm_test, feature), sizeof word);
    return word;
}

FM_INLINE void fetch_split_inputs(const fm_ensemble *ensemble, const double *x, size_t stride,
                                  cursor_batch *batch)
{
    const fm_split *splits = ensemble->splits;
    const fm_test *tests = ensemble->tests;
    size_t count = batch->count;

    for (size_t first = 0; first < count; first += FM_LANES)
        FM_UNROLL for (size_t i = first; i < first + FM_LANES; i++) batch->splits[i] =
            splits[(uint32_t)batch->positions[i]];
    for (size_t first = 0; first < count; first += FM_LANES) {
        FM_UNROLL
        for (size_t i = first; i < first + FM_LANES; i++) {
            const fm_test *test = &tests[batch->splits[i].test];

            batch->thresholds[i] = test->threshold;
            batch->test_attributes[i] = get_test_attributes(test);
            batch->values[i] = x[(batch->states[i] >> 48) * stride + test->feature];
        }
    }
}

/* Level lists need a scalar search, so each result is rewritten as the test `value > 0`. */
static void evaluate_list_tests(const fm_ensemble *ensemble, cursor_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        const fm_test *test = &ensemble->tests[batch->splits[i].test];

        if (test->type == FM_TEST_LEVEL_LIST) {
            batch->values[i] = fm_evaluate_test(ensemble, test, batch->values[i]);
            batch->thresholds[i] = 0;
        }
    }
}

FM_INLINE fm_vec_u64 load_words(const void *from)
{
    return (fm_vec_u64)fm_load_i64(from);
}

/* fm_evaluate_test() for a vector of cursors. Adding 2^52 puts a level's bin in the low bits. */
FM_INLINE fm_vec_u64 evaluate_tests(const cursor_batch *batch, size_t first)
{
    static const fm_test bitset_test = {.type = FM_TEST_BITSET},
                         default_right_test = {.default_right = true};
    fm_vec value = fm_load(batch->values + first), threshold = fm_load(batch->thresholds + first);
    fm_vec_u64 test_attributes = load_words(batch->test_attributes + first);
    fm_vec_i64 is_missing_right =
        ~(value <= threshold) & ((test_attributes & get_test_attributes(&default_right_test)) != 0);
    fm_vec bin = fm_max(value, fm_splat(-FM_FIRST_LEVEL_BIN)) + (0x1p52 + FM_FIRST_LEVEL_BIN);
    fm_vec_u64 in_bitset = -((fm_vec_u64)threshold >> ((fm_vec_u64)bin & 63) & 1);

    return (fm_vec_u64)fm_select((test_attributes & get_test_attributes(&bitset_test)) == 0,
                                 (fm_vec)((value > threshold) | is_missing_right),
                                 (fm_vec)in_bitset);
}

/* fm_get_child() for every cursor. */
FM_INLINE void advance_cursors(cursor_batch *batch)
{
    for (size_t i = 0, count = batch->count; i < count; i += FM_LANES) {
        fm_vec_u64 state = load_words(batch->states + i),
                   is_active = (fm_vec_u64)((state & LOW_HALF) != 0);
        fm_vec_u64 right = evaluate_tests(batch, i) & is_active,
                   n_left_splits = load_words(batch->splits + i) >> 32 & is_active;
        fm_vec_u64 position = load_words(batch->positions + i) + 1 +
                              ((n_left_splits | (n_left_splits + 1) << 32) & right);

        state = (state & (right | ~LOW_HALF)) + (n_left_splits ^ right);
        position &= (fm_vec_u64)((state & LOW_HALF) != 0) | ~LOW_HALF;
        fm_store_i64((int64_t *)batch->positions + i, (fm_vec_i64)position);
        fm_store_i64((int64_t *)batch->states + i, (fm_vec_i64)state);
    }
}

/* Writes each cursor's current leaf to `leaves`, and removes the finished cursors. */
FM_INLINE void remove_finished_cursors(cursor_batch *batch, int32_t *leaves)
{
    size_t n_active = 0;

    for (size_t i = 0, count = batch->count; i < count; i++) {
        uint64_t position = batch->positions[i], state = batch->states[i];

        leaves[(uint16_t)(state >> 32)] = (int32_t)(position >> 32);
        batch->positions[n_active] = position;
        batch->states[n_active] = state;
        n_active += (uint32_t)state != 0;
    }
    batch->count = n_active;
    memset(batch->positions + n_active, 0, sizeof(fm_vec));
    memset(batch->states + n_active, 0, sizeof(fm_vec));
}

/* A single cursor has no cache misses to overlap, so a scalar loop is fastest. */
static int32_t finish_traversal(fm_context *ctx, const fm_ensemble *ensemble, const double *x,
                                fm_subtree subtree)
{
    for (unsigned level = 1; !fm_is_leaf(subtree); level++) {
        const fm_test *test = &ensemble->tests[ensemble->splits[subtree.split].test];

        subtree = fm_get_child(ensemble->splits, subtree,
                               fm_evaluate_test(ensemble, test, x[test->feature]));
        if (level % 4096 == 0)
            fm_check_interrupts(ctx);
    }
    return subtree.leaf;
}

/* Sets leaves[t * n_rows + row] to the leaf that `row` reaches in tree t. */
static void find_leaves(fm_context *ctx, const fm_ensemble *ensemble, const fm_stored_tree *trees,
                        size_t n_trees, const double *x, size_t stride, size_t n_rows,
                        int32_t *leaves)
{
    FM_ASSERT(n_trees * n_rows <= MAX_CURSORS);
    cursor_batch batch;

    batch.count = 0;
    for (size_t t = 0; t < n_trees; t++) {
        for (size_t row = 0; row < n_rows; row++, batch.count++) {
            batch.positions[batch.count] = (uint32_t)trees[t].first_split;
            batch.states[batch.count] = (uint32_t)trees[t].n_splits | batch.count << 32 | row << 48;
        }
    }
    remove_finished_cursors(&batch, leaves);
    /* Few cursors finish before the depth of a balanced tree, so remove none until then. */
    int levels = 63 - __builtin_clzll((uint64_t)trees->n_splits + 1);
    for (unsigned n_compactions = 1; batch.count > 1;
         n_compactions++, levels = LEVELS_PER_COMPACTION) {
        for (; levels > 0; levels--) {
            if (n_rows == 1)
                fetch_split_inputs(ensemble, x, 0, &batch);
            else
                fetch_split_inputs(ensemble, x, stride, &batch);
            if (ensemble->has_level_lists)
                evaluate_list_tests(ensemble, &batch);
            advance_cursors(&batch);
        }
        remove_finished_cursors(&batch, leaves);
        if (n_compactions % 64 == 0)
            fm_check_interrupts(ctx);
    }
    if (batch.count == 1) {
        int32_t split = (int32_t)batch.positions[0];
        fm_subtree subtree = {split, split + (int32_t)batch.states[0],
                              (int32_t)(batch.positions[0] >> 32)};

        leaves[(uint16_t)(batch.states[0] >> 32)] =
            finish_traversal(ctx, ensemble, x + (batch.states[0] >> 48) * stride, subtree);
    }
}

static void add_leaf_values(const fm_stored_tree *trees, size_t n_trees, const int32_t *leaves,
                            size_t n_rows, double *sums, size_t n_scores)
{
    FM_ASSERT(n_trees % FM_TREE_GROUP_SIZE == 0);
    for (size_t t = 0; t < n_trees; t += FM_TREE_GROUP_SIZE) {
        for (size_t row = 0; row < n_rows; row++) {
            const int32_t *leaf = leaves + t * n_rows + row;

            sums[row * n_scores] +=
                (trees[t].values[leaf[0]] + trees[t + 1].values[leaf[n_rows]]) +
                (trees[t + 2].values[leaf[2 * n_rows]] + trees[t + 3].values[leaf[3 * n_rows]]);
        }
    }
}

static void add_leaf_distributions(const fm_ensemble *ensemble, const fm_stored_tree *trees,
                                   size_t n_trees, const int32_t *leaves, size_t n_rows,
                                   double *sums)
{
    for (size_t t = 0; t < n_trees; t++) {
        for (size_t row = 0; row < n_rows; row++) {
            fm_class_distribution distribution =
                fm_get_leaf_distribution(ensemble, trees[t].first_leaf + *leaves++);

            for (int32_t i = 0; i < distribution.count; i++)
                sums[row * ensemble->n_scores + distribution.classes[i]] +=
                    distribution.probabilities[i];
        }
    }
}

/* Applies each batch of trees to all rows, while those trees are in cache. */
static void add_trees(fm_context *ctx, const fm_ensemble *ensemble, const fm_stored_tree *trees,
                      size_t n_trees, const double *x, size_t stride, size_t n_rows, double *sums)
{
    size_t max_batch_rows = FM_MIN(n_rows, MAX_CURSORS / FM_TREE_GROUP_SIZE);
    size_t max_batch_trees = MAX_CURSORS / max_batch_rows / FM_TREE_GROUP_SIZE * FM_TREE_GROUP_SIZE;
    int32_t leaves[MAX_CURSORS];

    for (size_t t = 0; t < n_trees; t += max_batch_trees) {
        for (size_t row = 0; row < n_rows; row += max_batch_rows) {
            size_t n_batch_trees = FM_MIN(max_batch_trees, n_trees - t);
            size_t n_batch_rows = FM_MIN(max_batch_rows, n_rows - row);
            double *row_sums = sums + row * ensemble->n_scores;

            find_leaves(ctx, ensemble, trees + t, n_batch_trees, x + row * stride, stride,
                        n_batch_rows, leaves);
            if (ensemble->leaf_distributions)
                add_leaf_distributions(ensemble, trees + t, n_batch_trees, leaves, n_batch_rows,
                                       row_sums);
            else
                add_leaf_values(trees + t, n_batch_trees, leaves, n_batch_rows, row_sums,
                                ensemble->n_scores);
            fm_check_interrupts(ctx);
        }
    }
}

static void score_by_traversal(fm_context *ctx, const fm_ensemble *ensemble, const double *x,
                               size_t stride, size_t n_rows, double *sums)
{
    size_t n_padded_trees = ensemble->padded_trees_per_score;

    if (n_rows == 0)
        return;
    if (ensemble->leaf_distributions) {
        add_trees(ctx, ensemble, ensemble->trees, ensemble->n_trees, x, stride, n_rows, sums);
        return;
    }
    for (int32_t score = 0; score < ensemble->n_scores; score++)
        add_trees(ctx, ensemble, ensemble->padded_trees + score * n_padded_trees, n_padded_trees, x,
                  stride, n_rows, sums + score);
}

const fm_traversal_kernels FM_KERNEL_TABLE(fm_traversal) = {score_by_traversal};
