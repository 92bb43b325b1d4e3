/* Serializes the packed trees into model fields, deduplicating their tests. */
#include <string.h>

#include "core/algorithms/tree/ensemble_pack.h"
#include "core/base/assert.h"
#include "core/base/random.h"

/* The hash table is capped to stay in cache. Once it is half full, new tests are not indexed. */
#define MAX_TEST_SLOTS (1 << 17)

/* The distinct tests so far, each represented by the first split that uses it. */
typedef struct test_table {
    fm_context *ctx;
    struct test_entry {
        const fm_packed_split *split;
        const int32_t *levels; /* NULL for a threshold test */
    } * entries;
    size_t count, capacity, n_sets, n_levels;
    struct test_slot {
        uint32_t hash;
        int32_t entry_number; /* index in `entries` + 1; 0 marks an empty slot */
    } * slots;
    size_t n_slots;
} test_table;

static bool are_tests_equal(struct test_entry a, struct test_entry b)
{
    if (a.split->feature != b.split->feature || a.split->default_left != b.split->default_left)
        return false;
    if (!a.levels)
        return a.split->threshold == b.split->threshold;
    return a.split->set.count == b.split->set.count &&
           memcmp(a.levels, b.levels, a.split->set.count * sizeof(int32_t)) == 0;
}

static uint64_t hash_test(struct test_entry test)
{
    uint64_t hash = 0;

    if (!test.levels)
        memcpy(&hash, &test.split->threshold, sizeof hash);
    for (int32_t i = 0; test.levels && i < test.split->set.count; i++)
        hash = fm_random(hash, test.levels[i]);
    return fm_random(hash, (uint64_t)test.split->feature * 2 + test.split->default_left);
}

/* Returns the index of an equal test, after adding `test` if the hash table has none. */
static int32_t intern_test(test_table *table, struct test_entry test)
{
    uint64_t hash = hash_test(test);
    size_t slot = (hash >> 32) & (table->n_slots - 1);

    for (; table->slots[slot].entry_number > 0; slot = (slot + 1) & (table->n_slots - 1)) {
        int32_t index = table->slots[slot].entry_number - 1;

        if (table->slots[slot].hash == (uint32_t)hash &&
            are_tests_equal(table->entries[index], test))
            return index;
    }
    if (table->count == table->capacity) {
        table->capacity = 2 * table->capacity + 64;
        table->entries = fm_realloc(table->ctx, table->entries, table->capacity, sizeof test);
    }
    if (table->count < table->n_slots / 2)
        table->slots[slot] = (struct test_slot){(uint32_t)hash, (int32_t)table->count + 1};
    table->n_sets += test.levels != NULL;
    table->n_levels += test.levels ? test.split->set.count : 0;
    table->entries[table->count] = test;
    return (int32_t)table->count++;
}

static void put_tests(const test_table *table, fm_writer *out)
{
    const struct test_entry *tests = table->entries;

    int32_t *features = fm_put_zeros(out, "test_features", FM_I32, table->count);
    for (size_t i = 0; i < table->count; i++)
        features[i] = tests[i].split->feature;
    fm_check_interrupts(table->ctx);

    double *thresholds = fm_put_zeros(out, "test_thresholds", FM_F64, table->count);
    for (size_t i = 0, set = 0; i < table->count; i++)
        thresholds[i] = tests[i].levels ? (double)set++ : tests[i].split->threshold;
    fm_check_interrupts(table->ctx);

    uint8_t *default_left = fm_put_zeros(out, "test_missing_left", FM_BOOL, table->count);
    for (size_t i = 0; i < table->count; i++)
        default_left[i] = tests[i].split->default_left;
    fm_check_interrupts(table->ctx);

    int32_t *starts = fm_put_zeros(out, "set_starts", FM_I32, table->n_sets + 1);
    for (size_t i = 0, set = 0; i < table->count; i++) {
        if (tests[i].levels) {
            starts[set + 1] = starts[set] + tests[i].split->set.count;
            set++;
        }
    }
    int32_t *levels = fm_put_zeros(out, "set_levels", FM_I32, table->n_levels);
    for (size_t i = 0; i < table->count; i++) {
        if (tests[i].levels) {
            memcpy(levels, tests[i].levels, tests[i].split->set.count * sizeof *levels);
            levels += tests[i].split->set.count;
        }
    }
}

static void put_splits(const fm_ensemble_writer *writer, int32_t n_trees, size_t n_splits,
                       fm_writer *out)
{
    test_table table = {.ctx = writer->ctx, .n_slots = 2};

    while (table.n_slots < FM_MIN(2 * n_splits, MAX_TEST_SLOTS))
        table.n_slots *= 2;
    table.slots = FM_ZEROS(writer->ctx, struct test_slot, table.n_slots);

    fm_split *stored = fm_put_zeros(out, "splits", FM_I32, 2 * n_splits);
    for (int32_t t = 0; t < n_trees; t++) {
        const fm_packed_tree *tree = writer->trees[t];

        for (int32_t i = 0; i < tree->n_splits; i++) {
            struct test_entry test = {&tree->splits[i], NULL};

            if (i % 4096 == 0)
                fm_check_interrupts(writer->ctx);
            if (fm_is_categorical_feature(writer, test.split->feature))
                test.levels = tree->levels + test.split->set.first;
            *stored++ = (fm_split){intern_test(&table, test), test.split->n_left_splits};
        }
    }
    put_tests(&table, out);
    fm_free(writer->ctx, table.slots);
    fm_free(writer->ctx, table.entries);
}

/* Writes the concatenation of each tree's array `member`. `count` is an expression in `tree`. */
#define PUT_CONCATENATED(name, type, member, count)                                                \
    do {                                                                                           \
        size_t total = 0;                                                                          \
        for (int32_t t = 0; t < n_trees; t++) {                                                    \
            const fm_packed_tree *tree = writer->trees[t];                                         \
            total += (count);                                                                      \
        }                                                                                          \
        char *to = fm_put_zeros(out, name, type, total);                                           \
        for (int32_t t = 0; t < n_trees; t++) {                                                    \
            const fm_packed_tree *tree = writer->trees[t];                                         \
            memcpy(to, tree->member, (count) * sizeof *tree->member);                              \
            to += (count) * sizeof *tree->member;                                                  \
            fm_check_interrupts(writer->ctx);                                                      \
        }                                                                                          \
    } while (0)

static void put_class_distributions(const fm_ensemble_writer *writer, int32_t n_trees,
                                    size_t n_leaves, fm_writer *out)
{
    int32_t n_classes = writer->spec.schema->n_classes, n_distributions = 0;

    int32_t *distributions = fm_put_zeros(out, "leaf_mixes", FM_I32, n_leaves);
    for (int32_t t = 0; t < n_trees; t++) {
        const fm_packed_tree *tree = writer->trees[t];

        for (int32_t i = 0; i <= tree->n_splits; i++)
            *distributions++ = tree->leaf_distributions[i] +
                               (tree->leaf_distributions[i] < n_classes ? 0 : n_distributions);
        n_distributions += tree->n_distributions;
        fm_check_interrupts(writer->ctx);
    }
    int32_t *starts = fm_put_zeros(out, "mix_starts", FM_I32, (size_t)n_distributions + 1);
    for (int32_t t = 0; t < n_trees; t++)
        for (int32_t i = 0; i < writer->trees[t]->n_distributions; i++, starts++)
            starts[1] = starts[0] + writer->trees[t]->distribution_sizes[i];
    PUT_CONCATENATED("mix_classes", FM_I32, distribution_classes, tree->n_probabilities);
    PUT_CONCATENATED("mix_shares", FM_F64, distribution_probabilities, tree->n_probabilities);
}

static void put_covers(const fm_ensemble_writer *writer, int32_t n_trees, size_t n_leaves,
                       fm_writer *out)
{
    for (int32_t i = 0; i < n_trees; i++) {
        if (!writer->trees[i]->covers_fit_floats) {
            PUT_CONCATENATED("leaf_covers", FM_F64, covers, tree->n_splits + 1);
            return;
        }
    }
    float *covers = fm_put_zeros(out, "leaf_covers", FM_F32, n_leaves);
    for (int32_t t = 0; t < n_trees; t++) {
        for (int32_t i = 0; i <= writer->trees[t]->n_splits; i++)
            *covers++ = (float)writer->trees[t]->covers[i];
        fm_check_interrupts(writer->ctx);
    }
}

/* The total gain per feature. Each averaged tree is normalized to sum to 1, as in scikit-learn. */
static void put_importance(const fm_ensemble_writer *writer, int32_t n_trees, fm_writer *out)
{
    int32_t n_features = writer->spec.schema->n_features;
    double *importance = fm_put_zeros(out, "importance", FM_F64, n_features);

    for (int32_t f = 0; writer->spec.initial_gains && f < n_features; f++)
        importance[f] = writer->spec.initial_gains[f] / FM_MAX(n_trees, 1);
    for (int32_t t = 0; t < n_trees; t++) {
        const fm_packed_tree *tree = writer->trees[t];
        bool by_feature = writer->spec.omit_node_stats;
        const double *gains = by_feature ? tree->importance : tree->gains;
        int32_t count = by_feature ? n_features : tree->n_splits;
        double total = 0;

        for (int32_t i = 0; i < count; i++)
            total += gains[i] > 0 && isfinite(gains[i]) ? gains[i] : 0;
        for (int32_t i = 0; i < count; i++)
            if (gains[i] > 0 && isfinite(gains[i]))
                importance[by_feature ? i : (int32_t)tree->splits[i].feature] +=
                    gains[i] / (writer->spec.averaged ? total : n_trees);
    }
}

void fm_ensemble_write(fm_ensemble_writer *writer, int32_t n_trees, fm_writer *out)
{
    FM_ASSERT(n_trees > 0 || !writer->spec.averaged);
    const fm_ensemble_spec *spec = &writer->spec;
    size_t n_splits = 0;
    int32_t depth = 0;

    fm_put_bool(out, "averaged", spec->averaged);
    fm_put_integer(out, "link", fm_encode_link(spec->link, spec->schema->n_classes));
    fm_put_array(out, "base", FM_F64, spec->base, fm_get_score_count(spec->schema));

    int32_t *tree_splits = fm_put_zeros(out, "tree_splits", FM_I32, n_trees);
    for (int32_t t = 0; t < n_trees; t++) {
        FM_ASSERT(writer->trees[t] != NULL);
        tree_splits[t] = writer->trees[t]->n_splits;
        n_splits += tree_splits[t];
        depth = FM_MAX(depth, writer->trees[t]->depth);
    }
    size_t n_leaves = n_splits + n_trees;
    fm_put_integer(out, "info.trees", n_trees);
    fm_put_integer(out, "info.leaves", (int64_t)n_leaves);
    fm_put_integer(out, "info.depth", depth);
    put_importance(writer, n_trees, out);
    if (spec->has_null)
        fm_put_array(out, "has_null", FM_BOOL, spec->has_null, spec->schema->n_features);

    put_splits(writer, n_trees, n_splits, out);
    put_covers(writer, n_trees, n_leaves, out);
    if (writer->has_distributions)
        put_class_distributions(writer, n_trees, n_leaves, out);
    else
        PUT_CONCATENATED("leaf_values", FM_F64, values, tree->n_splits + 1);
    if (!spec->omit_node_stats) {
        PUT_CONCATENATED("node_rows", FM_F64, rows, 2 * (size_t)tree->n_splits + 1);
        PUT_CONCATENATED("node_impurities", FM_F64, impurities, 2 * (size_t)tree->n_splits + 1);
        PUT_CONCATENATED("split_gains", FM_F64, gains, tree->n_splits);
    }
}
