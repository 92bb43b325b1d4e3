/*
 * Lookup tables for scoring many small trees without traversing them. An ensemble has three
 * scorers, which return bit-identical results:
 *
 *   traversal    Follows each row from the root to a leaf. It needs no tables, and is used when
 *                there are none: for fewer than 4 trees, a tree of over 256 leaves, leaves that
 *                hold class distributions, or tables that would be too large or too slow. It
 *                also scores the first rows after a load, and single rows without masks.
 *   QuickScorer  Scores one row at a time, as ml_predict() does, if no tree has over 64 leaves.
 *                Without it, ml_predict() on 100 trees is 3.8 times slower.
 *   tiles        Scores FM_SCORING_TILE_ROWS rows at a time, as ml_predict_batch() does. A last,
 * partial tile is scored row by row if that is estimated to be cheaper. Without tiles,
 *                ml_predict_batch() on 500 trees is 6.3 times slower.
 *
 * Both ratios are for 100,000 rows of 28 features. add_tree_outputs() in ensemble.c makes the
 * choice.
 *
 * Both table scorers first map each feature value to a bin: 0 for NULL, fm_get_level_bin() for a
 * categorical value, and otherwise 1 + the number of the model's thresholds below the value.
 *
 * In QuickScorer (Lucchese et al., 2015), each tree has a bitvector with one bit per leaf. A split
 * that sends the row right (a false node) clears the leaves of its left subtree, and the lowest
 * remaining bit is the exit leaf. Here the masks of all false nodes are ANDed in advance for each
 * bin of each feature.
 *
 * The tile scorer converts the bins to int8 columns, and applies every split to all rows with SIMD.
 *
 * The tables live as long as the model. Building them costs about as much as traversing a thousand
 * rows, and a join may load a model for a single row. So loading only allocates them, and they are
 * built once, after rows_until_build rows have been scored.
 */
#ifndef FM_TREE_SCORING_TABLES_H
#define FM_TREE_SCORING_TABLES_H

#include "core/algorithms/tree/ensemble_layout.h"
#include "core/math/isa.h"

#define FM_SCORING_TILE_ROWS 512 /* eight of the widest vectors, to hide their latency */
#define FM_SEARCH_FANOUT 16

/* Maps the values of one feature to bins, and each bin to its masks and tile column values. */
typedef struct fm_bin_mapper {
    int32_t feature;
    int32_t n_tests;
    int32_t n_bins;
    int32_t n_columns;
    /*
     * The thresholds of a numerical feature, padded with INFINITY, form the last level of a 16-ary
     * search tree. A node holds the maximum threshold under each child, and the children of node n
     * start at 16 n + 1.
     */
    int32_t search_depth;   /* -1 for a categorical feature */
    int32_t first_bin_node; /* where a search ends if no threshold is below the value */
    double *thresholds;
    uint8_t *masks;  /* QuickScorer: mask_bytes per bin */
    int8_t *columns; /* tiles: per column, the int8 value of each bin */
} fm_bin_mapper;

/* Rows at `first_leaf` advance by `n_left_leaves` if (column value & bit_mask) > threshold. */
typedef struct fm_tile_split {
    uint32_t column_offset; /* in bytes, from the tile's first column */
    int8_t threshold;
    int8_t bit_mask;
    uint8_t first_leaf;
    uint8_t n_left_leaves;
} fm_tile_split;

typedef struct fm_scoring_tables {
    atomic_bool is_ready;
    atomic_bool is_claimed;
    atomic_llong rows_until_build;

    /* Estimated cycles per row. quickscorer_cost is INFINITY if the masks are not built. */
    double traversal_cost, quickscorer_cost, tile_cost;

    int32_t n_mappers;
    fm_bin_mapper *mappers;
    int32_t *feature_to_mapper; /* defined only for features that a test uses */
    size_t bitvector_bytes;     /* 4 or 8 */
    size_t mask_bytes; /* one bitvector per padded tree, rounded up to a cache line; 0 if unused */
    size_t n_columns;
    bool has_categorical;
    fm_tile_split *tile_splits; /* per split */
} fm_scoring_tables;

/* Estimated cycles to traverse all trees for one row. */
double fm_estimate_traversal_cost(const fm_ensemble *ensemble);
/* Returns unbuilt tables, or NULL if the trees are too large or too few to benefit from them. */
fm_scoring_tables *fm_allocate_scoring_tables(fm_context *ctx, const fm_schema *schema,
                                              const fm_ensemble *ensemble);
/*
 * Counts `n_rows` towards rows_until_build, and builds the tables when that is reached. Returns
 * whether they are ready. Thread-safe.
 */
bool fm_prepare_scoring_tables(fm_context *ctx, const fm_ensemble *ensemble, size_t n_rows);

typedef struct fm_scoring_tables_kernels {
    fm_ensemble_scorer *score_by_quickscorer;
    fm_ensemble_scorer *score_by_tiles;
} fm_scoring_tables_kernels;
FM_DECLARE_KERNELS(fm_scoring_tables);

#endif
