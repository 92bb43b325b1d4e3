/* Estimates the scorers' costs, and allocates and builds the tables of scoring_tables.h. */
#include "core/algorithms/tree/scoring_tables.h"

#include <sched.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/sort.h"

#define MAX_TILE_LEAVES 256
#define MAX_QUICKSCORER_LEAVES 64
#define MAX_MASK_BYTES ((size_t)12 << 20)
#define MAX_TILE_COLUMNS 4096
/*
 * build_tables() cannot check for interrupts, because other threads wait for it to finish. These
 * limits bound its running time.
 */
#define MAX_SPLITS 1000000
#define MAX_TABLE_ENTRIES 8e6

/* Thresholds per int8 tile column of a numerical feature. NULL maps to INT8_MIN or INT8_MAX. */
#define THRESHOLDS_PER_COLUMN 255
#define SETS_PER_COLUMN 7

double fm_estimate_traversal_cost(const fm_ensemble *ensemble)
{
    double mean_leaves = 1 + ensemble->n_splits / FM_MAX(1.0, ensemble->n_trees);

    return 40 + ensemble->n_trees * (8 + 9 * log2(mean_leaves));
}

static bool is_categorical(const fm_bin_mapper *mapper)
{
    return mapper->search_depth < 0;
}

static void set_search_tree_size(fm_bin_mapper *mapper, int32_t n_thresholds)
{
    mapper->search_depth = mapper->first_bin_node = 0;
    for (int64_t level_nodes = 1; level_nodes <= n_thresholds; level_nodes *= FM_SEARCH_FANOUT) {
        mapper->search_depth++;
        mapper->first_bin_node += (int32_t)level_nodes;
    }
}

/* The last level ends with the node that holds the first padding key. */
static size_t count_search_keys(const fm_bin_mapper *mapper)
{
    size_t n_nodes =
        mapper->first_bin_node / FM_SEARCH_FANOUT + (mapper->n_bins - 2) / FM_SEARCH_FANOUT + 1;

    return is_categorical(mapper) ? 0 : n_nodes * FM_SEARCH_FANOUT;
}

/*
 * Creates a bin mapper, with upper bounds on its sizes, for each feature that a test uses. Returns
 * the number of table entries to compute for the tile columns.
 */
static double create_bin_mappers(fm_context *ctx, const fm_schema *schema,
                                 const fm_ensemble *ensemble, fm_scoring_tables *tables)
{
    int32_t *n_tests = tables->feature_to_mapper = FM_ZEROS(ctx, int32_t, schema->n_features);
    double n_entries = 0;

    for (int32_t i = 0; i < ensemble->n_tests; i++)
        n_tests[ensemble->tests[i].feature]++;
    tables->mappers = FM_NEW(ctx, fm_bin_mapper, FM_MIN(schema->n_features, ensemble->n_tests));
    for (int32_t j = 0; j < schema->n_features; j++) {
        fm_bin_mapper mapper = {.feature = j, .n_tests = n_tests[j], .search_depth = -1};

        if (mapper.n_tests == 0)
            continue;
        if (schema->features[j].role == FM_CATEGORY) {
            mapper.n_bins = schema->features[j].n_levels + FM_FIRST_LEVEL_BIN;
            mapper.n_columns = (mapper.n_tests + SETS_PER_COLUMN - 1) / SETS_PER_COLUMN;
            n_entries += (double)mapper.n_tests * mapper.n_bins;
            tables->has_categorical = true;
        } else {
            mapper.n_bins = mapper.n_tests + 2;
            mapper.n_columns =
                2 * ((mapper.n_tests + THRESHOLDS_PER_COLUMN - 1) / THRESHOLDS_PER_COLUMN);
            set_search_tree_size(&mapper, mapper.n_tests);
            n_entries += (double)mapper.n_columns * mapper.n_bins;
        }
        tables->n_columns += mapper.n_columns;
        tables->feature_to_mapper[j] = tables->n_mappers;
        tables->mappers[tables->n_mappers++] = mapper;
    }
    return n_entries;
}

/* Returns the total bytes of the QuickScorer masks, or 0 if QuickScorer is not to be used. */
static size_t compute_mask_bytes(const fm_ensemble *ensemble, fm_scoring_tables *tables)
{
    size_t n_padded_trees = (size_t)ensemble->n_scores * ensemble->padded_trees_per_score,
           n_bins = 0;
    double n_entries = 0;

    tables->bitvector_bytes = ensemble->max_tree_splits < 32 ? 4 : 8;
    tables->mask_bytes = (n_padded_trees * tables->bitvector_bytes + 63) / 64 * 64;
    for (int32_t c = 0; c < tables->n_mappers; c++)
        n_bins += tables->mappers[c].n_bins;
    for (int32_t i = 0; tables->has_categorical && i < ensemble->n_splits; i++) {
        int32_t feature = ensemble->tests[ensemble->splits[i].test].feature;
        const fm_bin_mapper *mapper = &tables->mappers[tables->feature_to_mapper[feature]];

        n_entries += is_categorical(mapper) ? mapper->n_bins : 0;
    }
    tables->quickscorer_cost =
        tables->n_mappers * (25 + (double)tables->mask_bytes / 16) + 2.0 * (double)n_padded_trees;
    if (ensemble->max_tree_splits >= MAX_QUICKSCORER_LEAVES ||
        n_bins * tables->mask_bytes > MAX_MASK_BYTES || n_entries > MAX_TABLE_ENTRIES ||
        tables->quickscorer_cost > tables->traversal_cost) {
        tables->quickscorer_cost = INFINITY;
        tables->mask_bytes = 0;
    }
    return n_bins * tables->mask_bytes;
}

static void allocate_arrays(fm_context *ctx, const fm_ensemble *ensemble, fm_scoring_tables *tables,
                            size_t total_mask_bytes)
{
    size_t n_keys = 0, n_bytes = 0;

    for (const fm_bin_mapper *mapper = tables->mappers;
         mapper < tables->mappers + tables->n_mappers; mapper++) {
        n_keys += count_search_keys(mapper);
        n_bytes += (size_t)mapper->n_columns * mapper->n_bins;
    }
    uint8_t *masks = FM_NEW(ctx, uint8_t, total_mask_bytes);
    double *keys = FM_NEW(ctx, double, n_keys);
    int8_t *bytes = FM_NEW(ctx, int8_t, n_bytes);
    for (fm_bin_mapper *mapper = tables->mappers; mapper < tables->mappers + tables->n_mappers;
         mapper++) {
        mapper->masks = masks;
        mapper->thresholds = keys;
        mapper->columns = bytes;
        masks += mapper->n_bins * tables->mask_bytes;
        keys += count_search_keys(mapper);
        bytes += (size_t)mapper->n_columns * mapper->n_bins;
    }
    tables->tile_splits = FM_NEW(ctx, fm_tile_split, ensemble->n_splits);
}

fm_scoring_tables *fm_allocate_scoring_tables(fm_context *ctx, const fm_schema *schema,
                                              const fm_ensemble *ensemble)
{
    if (ensemble->leaf_distributions || ensemble->n_trees < FM_TREE_GROUP_SIZE ||
        ensemble->n_splits == 0 || ensemble->max_tree_splits >= MAX_TILE_LEAVES ||
        ensemble->n_splits > MAX_SPLITS || ensemble->n_trees > MAX_SPLITS ||
        ensemble->n_tests > ensemble->n_splits)
        return NULL;

    fm_mark mark = fm_get_mark(ctx);
    fm_scoring_tables *tables = FM_ZEROS(ctx, fm_scoring_tables, 1);
    double n_entries = create_bin_mappers(ctx, schema, ensemble, tables);

    tables->traversal_cost = fm_estimate_traversal_cost(ensemble);
    tables->tile_cost = 16.0 * tables->n_mappers + (double)tables->n_columns +
                        ensemble->n_splits / 28.0 + ensemble->n_trees;
    if (n_entries > MAX_TABLE_ENTRIES || tables->n_columns > MAX_TILE_COLUMNS ||
        tables->tile_cost > tables->traversal_cost) {
        fm_release_to_mark(ctx, mark);
        return NULL;
    }

    size_t total_mask_bytes = compute_mask_bytes(ensemble, tables);
    double build_cost = 2.0 * (double)total_mask_bytes + 5 * n_entries + 200.0 * ensemble->n_tests +
                        40.0 * ensemble->n_splits;
    allocate_arrays(ctx, ensemble, tables, total_mask_bytes);
    atomic_init(&tables->rows_until_build, (long long)(build_cost / tables->traversal_cost));
    return tables;
}

/* A test's rank among the distinct thresholds of its feature, and its form for the tile scorer. */
typedef struct mapped_test {
    int32_t rank;
    fm_tile_split tile_split;
} mapped_test;

/* Returns the test indexes, sorted by feature and then by threshold. */
static uint32_t *sort_tests(fm_context *ctx, const fm_ensemble *ensemble)
{
    const fm_scoring_tables *tables = ensemble->tables;
    uint32_t *by_threshold = fm_argsort(ctx, ensemble->test_thresholds, ensemble->n_tests);
    uint32_t *sorted = FM_NEW(ctx, uint32_t, ensemble->n_tests);
    int32_t *next = FM_NEW(ctx, int32_t, tables->n_mappers);

    for (int32_t c = 0, first = 0; c < tables->n_mappers; first += tables->mappers[c++].n_tests)
        next[c] = first;
    for (int32_t i = 0; i < ensemble->n_tests; i++)
        sorted[next[tables->feature_to_mapper[ensemble->tests[by_threshold[i]].feature]]++] =
            by_threshold[i];
    return sorted;
}

static void build_search_tree(const fm_ensemble *ensemble, fm_bin_mapper *mapper,
                              const uint32_t *tests, mapped_test *mapped)
{
    int32_t n_thresholds = 0;

    for (int32_t i = 0; i < mapper->n_tests; i++) {
        n_thresholds += i == 0 || ensemble->tests[tests[i]].threshold !=
                                      ensemble->tests[tests[i - 1]].threshold;
        mapped[tests[i]].rank = n_thresholds - 1;
    }
    FM_ASSERT(n_thresholds + 2 <= mapper->n_bins);
    mapper->n_bins = n_thresholds + 2;
    set_search_tree_size(mapper, n_thresholds);

    size_t n_keys = count_search_keys(mapper);
    for (size_t key = 0; key < n_keys; key++)
        mapper->thresholds[key] = INFINITY;
    /* Key k is the maximum of node k + 1, so a node's last key is copied to its parent. */
    for (int32_t i = 0; i < mapper->n_tests; i++) {
        size_t key = mapper->first_bin_node - 1 + mapped[tests[i]].rank;

        mapper->thresholds[key] = ensemble->tests[tests[i]].threshold;
        for (; key > FM_SEARCH_FANOUT && (key + 1) % FM_SEARCH_FANOUT == 0;
             key = key / FM_SEARCH_FANOUT - 1)
            mapper->thresholds[key / FM_SEARCH_FANOUT - 1] = mapper->thresholds[key];
    }
}

/* Tests use the same column if they have the same threshold range and default direction. */
static void fill_numerical_columns(const fm_ensemble *ensemble, fm_bin_mapper *mapper,
                                   size_t first_column, const uint32_t *tests, mapped_test *mapped)
{
    int32_t first_rank = -THRESHOLDS_PER_COLUMN, column_by_default[2] = {-1, -1};

    for (int32_t i = 0; i < mapper->n_tests; i++) {
        mapped_test *test = &mapped[tests[i]];
        bool default_right = ensemble->tests[tests[i]].default_right;

        if (test->rank >= first_rank + THRESHOLDS_PER_COLUMN) {
            first_rank = test->rank;
            column_by_default[0] = column_by_default[1] = -1;
        }
        if (column_by_default[default_right] < 0) {
            int8_t *bytes = mapper->columns + (size_t)mapper->n_columns * mapper->n_bins;

            bytes[0] = default_right ? INT8_MAX : INT8_MIN;
            for (int32_t bin = 1; bin < mapper->n_bins; bin++)
                bytes[bin] = (int8_t)FM_MIN(INT8_MIN + FM_MAX(bin - 1 - first_rank, 0), INT8_MAX);
            column_by_default[default_right] = mapper->n_columns++;
        }
        test->tile_split =
            (fm_tile_split){.column_offset = (first_column + column_by_default[default_right]) *
                                             FM_SCORING_TILE_ROWS,
                            .threshold = (int8_t)(INT8_MIN + test->rank - first_rank),
                            .bit_mask = -1};
    }
}

static void fill_categorical_columns(const fm_ensemble *ensemble, fm_bin_mapper *mapper,
                                     size_t first_column, const uint32_t *tests,
                                     mapped_test *mapped)
{
    mapper->n_columns = (mapper->n_tests + SETS_PER_COLUMN - 1) / SETS_PER_COLUMN;
    memset(mapper->columns, 0, (size_t)mapper->n_columns * mapper->n_bins);
    for (int32_t i = 0; i < mapper->n_tests; i++) {
        size_t column = i / SETS_PER_COLUMN;
        int8_t *bytes = mapper->columns + column * mapper->n_bins;
        int8_t bit = (int8_t)(1 << i % SETS_PER_COLUMN);

        for (int32_t bin = 0; bin < mapper->n_bins; bin++)
            if (fm_evaluate_test(ensemble, &ensemble->tests[tests[i]], bin - FM_FIRST_LEVEL_BIN))
                bytes[bin] = (int8_t)(bytes[bin] | bit);
        mapped[tests[i]].tile_split = (fm_tile_split){
            .column_offset = (first_column + column) * FM_SCORING_TILE_ROWS, .bit_mask = bit};
    }
}

static void clear_leaves(const fm_scoring_tables *tables, const fm_bin_mapper *mapper, int32_t bin,
                         size_t tree_index, uint64_t leaf_bits)
{
    void *bitvectors = mapper->masks + bin * tables->mask_bytes;

    if (tables->bitvector_bytes == 4)
        ((uint32_t *)bitvectors)[tree_index] &= ~(uint32_t)leaf_bits;
    else
        ((uint64_t *)bitvectors)[tree_index] &= ~leaf_bits;
}

/* A threshold test is recorded only in the first bin that goes right; see accumulate_masks(). */
static void add_split_to_masks(const fm_ensemble *ensemble, int32_t split, int32_t rank,
                               size_t tree_index)
{
    const fm_scoring_tables *tables = ensemble->tables;
    const fm_test *test = &ensemble->tests[ensemble->splits[split].test];
    const fm_bin_mapper *mapper = &tables->mappers[tables->feature_to_mapper[test->feature]];
    uint64_t leaf_bits = ((UINT64_C(1) << tables->tile_splits[split].n_left_leaves) - 1)
                         << tables->tile_splits[split].first_leaf;

    if (test->default_right)
        clear_leaves(tables, mapper, 0, tree_index, leaf_bits);
    if (!is_categorical(mapper))
        clear_leaves(tables, mapper, rank + 2, tree_index, leaf_bits);
    for (int32_t bin = 1; is_categorical(mapper) && bin < mapper->n_bins; bin++)
        if (fm_evaluate_test(ensemble, test, bin - FM_FIRST_LEVEL_BIN))
            clear_leaves(tables, mapper, bin, tree_index, leaf_bits);
}

/* A value that goes right in one bin does so in all higher bins: AND each mask into the next. */
static void accumulate_masks(const fm_scoring_tables *tables, const fm_bin_mapper *mapper)
{
    size_t size = tables->mask_bytes;
    uint8_t *end = mapper->masks + mapper->n_bins * size;

    for (uint8_t *position = mapper->masks + 2 * size; position < end;
         position += sizeof(uint64_t)) {
        uint64_t mask, previous;

        memcpy(&mask, position, sizeof mask);
        memcpy(&previous, position - size, sizeof previous);
        mask &= previous;
        memcpy(position, &mask, sizeof mask);
    }
}

static void add_tree_to_tables(const fm_ensemble *ensemble, size_t tree_index,
                               const mapped_test *mapped)
{
    FM_ASSERT(ensemble->padded_trees[tree_index].n_splits < MAX_TILE_LEAVES);
    const fm_scoring_tables *tables = ensemble->tables;
    fm_subtree stack[MAX_TILE_LEAVES];
    size_t stack_size = 0;

    stack[stack_size++] = fm_get_root(&ensemble->padded_trees[tree_index]);
    while (stack_size > 0) {
        for (fm_subtree subtree = stack[--stack_size]; !fm_is_leaf(subtree);
             subtree = fm_get_child(ensemble->splits, subtree, false)) {
            fm_split split = ensemble->splits[subtree.split];
            fm_tile_split *tile_split = &tables->tile_splits[subtree.split];

            *tile_split = mapped[split.test].tile_split;
            tile_split->first_leaf = (uint8_t)subtree.leaf;
            tile_split->n_left_leaves = (uint8_t)(split.n_left_splits + 1);
            if (tables->mask_bytes > 0)
                add_split_to_masks(ensemble, subtree.split, mapped[split.test].rank, tree_index);
            stack[stack_size++] = fm_get_child(ensemble->splits, subtree, true);
        }
    }
}

static void build_tables(const fm_ensemble *ensemble, const uint32_t *tests, mapped_test *mapped)
{
    fm_scoring_tables *tables = ensemble->tables;
    fm_bin_mapper *end = tables->mappers + tables->n_mappers;

    tables->n_columns = 0;
    for (fm_bin_mapper *mapper = tables->mappers; mapper < end; tests += mapper++->n_tests) {
        mapper->n_columns = 0;
        if (is_categorical(mapper)) {
            fill_categorical_columns(ensemble, mapper, tables->n_columns, tests, mapped);
        } else {
            build_search_tree(ensemble, mapper, tests, mapped);
            fill_numerical_columns(ensemble, mapper, tables->n_columns, tests, mapped);
        }
        tables->n_columns += mapper->n_columns;
        memset(mapper->masks, 0xFF, mapper->n_bins * tables->mask_bytes);
    }
    for (size_t tree_index = 0;
         tree_index < (size_t)ensemble->n_scores * ensemble->padded_trees_per_score; tree_index++)
        add_tree_to_tables(ensemble, tree_index, mapped);
    for (const fm_bin_mapper *mapper = tables->mappers; mapper < end; mapper++)
        if (!is_categorical(mapper))
            accumulate_masks(tables, mapper);
}

bool fm_prepare_scoring_tables(fm_context *ctx, const fm_ensemble *ensemble, size_t n_rows)
{
    fm_scoring_tables *tables = ensemble->tables;

    if (atomic_load_explicit(&tables->is_ready, memory_order_acquire))
        return true;
    if (atomic_fetch_sub(&tables->rows_until_build, (long long)n_rows) > (long long)n_rows)
        return false;

    /*
     * Allocate before setting is_claimed: build_tables() then cannot fail, so waiting for it is
     * safe.
     */
    const uint32_t *tests = sort_tests(ctx, ensemble);
    mapped_test *mapped = FM_ZEROS(ctx, mapped_test, ensemble->n_tests);
    if (!atomic_exchange(&tables->is_claimed, true)) {
        build_tables(ensemble, tests, mapped);
        atomic_store_explicit(&tables->is_ready, true, memory_order_release);
    }
    while (!atomic_load_explicit(&tables->is_ready, memory_order_acquire))
        sched_yield();
    return true;
}
