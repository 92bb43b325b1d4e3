/* The QuickScorer and tile scorers. scoring_tables.h describes both. */
#include "core/algorithms/tree/scoring_tables.h"
#include "core/base/assert.h"
#include "core/math/simd.h"

typedef int8_t byte_vec __attribute__((vector_size(FM_VECTOR_BYTES), may_alias));
typedef uint8_t leaf_vec __attribute__((vector_size(FM_VECTOR_BYTES), may_alias));

/* Vectors of leaf indexes that stay in registers while one tree is applied. */
#define STRIP_VECTORS 8
#define LINE_VECTORS (64 / FM_VECTOR_BYTES)
#define MASK_BATCH_SIZE 32
#define PREFETCH_LINES_PER_GROUP 80
/* The search depth for 16 to 255 thresholds, for which the search is unrolled. */
#define COMMON_SEARCH_DEPTH 2

/* The number of a search node's thresholds that are below `value`; 0 for NaN. */
FM_INLINE size_t count_smaller_thresholds(const double *thresholds, fm_vec value)
{
#if FM_VECTOR_BYTES == 64
    return (unsigned)__builtin_popcount(_cvtmask16_u32(
        _mm512_kunpackb(_mm512_cmp_pd_mask(value, fm_load(thresholds), _CMP_GT_OQ),
                        _mm512_cmp_pd_mask(value, fm_load(thresholds + 8), _CMP_GT_OQ))));
#elif FM_VECTOR_BYTES == 32
    /* Packing permutes the lanes, which does not affect the count. */
    __m256i low = _mm256_packs_epi32((__m256i)(fm_load(thresholds) < value),
                                     (__m256i)(fm_load(thresholds + 4) < value));
    __m256i high = _mm256_packs_epi32((__m256i)(fm_load(thresholds + 8) < value),
                                      (__m256i)(fm_load(thresholds + 12) < value));

    return (unsigned)__builtin_popcount(_mm256_movemask_epi8(_mm256_packs_epi16(low, high))) / 2;
#else
    unsigned below = 0;

    FM_UNROLL
    for (size_t i = 0; i < FM_SEARCH_FANOUT; i += FM_LANES)
        below |= fm_mask_bits(fm_load(thresholds + i) < value) << i;
    return __builtin_ctz(~below);
#endif
}

FM_INLINE size_t find_child_node(const double *thresholds, size_t node, double value)
{
    return node * FM_SEARCH_FANOUT + 1 +
           count_smaller_thresholds(thresholds + node * FM_SEARCH_FANOUT, fm_splat(value));
}

FM_INLINE size_t map_value_to_bin(const fm_bin_mapper *mapper, int32_t depth, double value)
{
    if (depth < 0)
        return fm_get_level_bin(value);

    size_t node = find_child_node(mapper->thresholds, 0, value);
    for (int32_t level = 1; level < depth; level++)
        node = find_child_node(mapper->thresholds, node, value);
    return node - mapper->first_bin_node + !isnan(value);
}

/* Sets `bitvectors` to the AND of the masks of the row's bins, over all features. */
FM_INLINE void intersect_masks(const fm_scoring_tables *tables, const double *x, void *bitvectors)
{
    size_t n_bytes = tables->mask_bytes;

    for (int32_t first = 0; first < tables->n_mappers; first += MASK_BATCH_SIZE) {
        int32_t count = FM_MIN(MASK_BATCH_SIZE, tables->n_mappers - first);
        const uint8_t *masks[MASK_BATCH_SIZE];

        for (int32_t i = 0; i < count; i++) {
            const fm_bin_mapper *mapper = &tables->mappers[first + i];
            double value = x[mapper->feature];
            size_t bin = mapper->search_depth == COMMON_SEARCH_DEPTH
                             ? map_value_to_bin(mapper, COMMON_SEARCH_DEPTH, value)
                             : map_value_to_bin(mapper, mapper->search_depth, value);

            masks[i] = mapper->masks + bin * n_bytes;
        }
        for (size_t offset = 0; offset < n_bytes; offset += 64) {
            fm_vec_i32 intersection[LINE_VECTORS];
            byte_vec *line = (byte_vec *)((char *)bitvectors + offset);

            FM_UNROLL
            for (size_t v = 0; v < LINE_VECTORS; v++)
                intersection[v] = first > 0 ? (fm_vec_i32)line[v] : fm_splat_i32(-1);
#pragma GCC unroll 4
            for (int32_t i = 0; i < count; i++) {
                FM_UNROLL
                for (size_t v = 0; v < LINE_VECTORS; v++)
                    intersection[v] &= (fm_vec_i32)((const byte_vec *)(masks[i] + offset))[v];
            }
            FM_UNROLL
            for (size_t v = 0; v < LINE_VECTORS; v++)
                line[v] = (byte_vec)intersection[v];
        }
    }
}

FM_INLINE double get_exit_leaf_value(const fm_stored_tree *padded_trees, const void *bitvectors,
                                     size_t tree_index, bool is_64_bit)
{
    return padded_trees[tree_index]
        .values[is_64_bit ? __builtin_ctzll(((const uint64_t *)bitvectors)[tree_index])
                          : __builtin_ctz(((const uint32_t *)bitvectors)[tree_index])];
}

FM_INLINE void add_exit_leaf_values(const fm_ensemble *ensemble, const void *bitvectors,
                                    bool is_64_bit, double *sums)
{
    const fm_stored_tree *padded_trees = ensemble->padded_trees;
    size_t t = 0;

    for (int32_t score = 0; score < ensemble->n_scores; score++) {
        double sum = sums[score];

        for (size_t end = t + ensemble->padded_trees_per_score; t < end; t += FM_TREE_GROUP_SIZE)
            sum += (get_exit_leaf_value(padded_trees, bitvectors, t, is_64_bit) +
                    get_exit_leaf_value(padded_trees, bitvectors, t + 1, is_64_bit)) +
                   (get_exit_leaf_value(padded_trees, bitvectors, t + 2, is_64_bit) +
                    get_exit_leaf_value(padded_trees, bitvectors, t + 3, is_64_bit));
        sums[score] = sum;
    }
}

static void score_by_quickscorer(fm_context *ctx, const fm_ensemble *ensemble, const double *x,
                                 size_t stride, size_t n_rows, double *sums)
{
    FM_ASSERT(ensemble->tables->is_ready && ensemble->tables->mask_bytes > 0);
    const fm_scoring_tables *tables = ensemble->tables;
    _Alignas(64) char stack_buffer[16384];
    void *bitvectors = tables->mask_bytes <= sizeof stack_buffer
                           ? stack_buffer
                           : fm_alloc(ctx, tables->mask_bytes, 1);

    for (size_t row = 0; row < n_rows; row++, x += stride, sums += ensemble->n_scores) {
        intersect_masks(tables, x, bitvectors);
        if (tables->bitvector_bytes == 8)
            add_exit_leaf_values(ensemble, bitvectors, true, sums);
        else
            add_exit_leaf_values(ensemble, bitvectors, false, sums);
        if (row % 16 == 15)
            fm_check_interrupts(ctx);
    }
}

/* Searches one level at a time for all rows, to overlap the latency of the dependent loads. */
static void map_column_to_bins(fm_bin_mapper mapper, const double *x, size_t stride, size_t n_rows,
                               uint32_t *restrict bins)
{
    double values[FM_SCORING_TILE_ROWS];

    if (mapper.search_depth < 0) {
        for (size_t row = 0; row < n_rows; row++)
            bins[row] = fm_get_level_bin(x[row * stride + mapper.feature]);
        return;
    }
#pragma GCC unroll 4
    for (size_t row = 0; row < n_rows; row++)
        bins[row] =
            find_child_node(mapper.thresholds, 0, values[row] = x[row * stride + mapper.feature]);
    for (int32_t level = 1; level < mapper.search_depth; level++) {
#pragma GCC unroll 4
        for (size_t row = 0; row < n_rows; row++)
            bins[row] = find_child_node(mapper.thresholds, bins[row], values[row]);
    }
    for (size_t row = 0; row < n_rows; row++)
        bins[row] += !isnan(values[row]) - mapper.first_bin_node;
}

static void fill_tile_columns(const fm_scoring_tables *tables, const double *x, size_t stride,
                              size_t n_rows, int8_t *restrict columns)
{
    uint32_t bins[FM_SCORING_TILE_ROWS] = {0}; /* rows from n_rows on stay in the NULL bin */

    for (const fm_bin_mapper *mapper = tables->mappers;
         mapper < tables->mappers + tables->n_mappers; mapper++) {
        map_column_to_bins(*mapper, x, stride, n_rows, bins);
        for (int32_t c = 0; c < mapper->n_columns; c++, columns += FM_SCORING_TILE_ROWS) {
            const int8_t *bytes = mapper->columns + (size_t)c * mapper->n_bins;

            FM_UNROLL
            for (size_t row = 0; row < FM_SCORING_TILE_ROWS; row++)
                columns[row] = bytes[bins[row]];
        }
    }
}

FM_INLINE leaf_vec apply_tile_split(leaf_vec leaves, byte_vec bytes,
                                    const fm_tile_split *tile_split)
{
#if FM_VECTOR_BYTES == 64
    /* Intrinsics keep the comparisons in mask registers, which the compiler would not. */
    __mmask64 right =
        _mm512_cmpgt_epi8_mask((__m512i)bytes, _mm512_set1_epi8(tile_split->threshold));
    __mmask64 moves = _mm512_mask_cmpeq_epi8_mask(right, (__m512i)leaves,
                                                  _mm512_set1_epi8((char)tile_split->first_leaf));

    return (leaf_vec)_mm512_mask_add_epi8((__m512i)leaves, moves, (__m512i)leaves,
                                          _mm512_set1_epi8((char)tile_split->n_left_leaves));
#else
    return leaves + ((leaf_vec)(leaves == tile_split->first_leaf) &
                     ((leaf_vec)(bytes > tile_split->threshold) & tile_split->n_left_leaves));
#endif
}

/*
 * Every row starts at the leftmost leaf. With the splits in preorder, the rows that reach a split
 * are exactly those at its first_leaf, and those that go right skip the leaves of its left subtree.
 */
FM_INLINE void find_leaves(const fm_tile_split *tile_splits, int32_t n_splits,
                           const int8_t *columns, bool has_categorical, uint8_t *out)
{
    for (size_t row = 0; row < FM_SCORING_TILE_ROWS; row += STRIP_VECTORS * sizeof(byte_vec)) {
        leaf_vec leaves[STRIP_VECTORS] = {0};

        for (const fm_tile_split *tile_split = tile_splits; tile_split < tile_splits + n_splits;
             tile_split++) {
            const byte_vec *bytes = (const byte_vec *)(columns + tile_split->column_offset + row);
            int8_t bit_mask = (int8_t)(has_categorical ? tile_split->bit_mask : -1);

            FM_UNROLL
            for (size_t v = 0; v < STRIP_VECTORS; v++)
                leaves[v] = apply_tile_split(leaves[v], bytes[v] & bit_mask, tile_split);
        }
        FM_UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++)
            ((leaf_vec *)(out + row))[v] = leaves[v];
    }
}

/* Not inlined, so that the compiler does not emulate vector gathers, which are twice as slow. */
__attribute__((noinline)) static void add_tree_group(const fm_scoring_tables *tables,
                                                     const fm_stored_tree *padded_trees,
                                                     const int8_t *columns, double *sums)
{
    _Alignas(64) uint8_t leaves[FM_TREE_GROUP_SIZE][FM_SCORING_TILE_ROWS];

    for (size_t t = 0; t < FM_TREE_GROUP_SIZE; t++) {
        const fm_tile_split *tile_splits = tables->tile_splits + padded_trees[t].first_split;

        if (tables->has_categorical)
            find_leaves(tile_splits, padded_trees[t].n_splits, columns, true, leaves[t]);
        else
            find_leaves(tile_splits, padded_trees[t].n_splits, columns, false, leaves[t]);
    }

    const double *a = padded_trees[0].values, *b = padded_trees[1].values;
    const double *c = padded_trees[2].values, *d = padded_trees[3].values;
    FM_UNROLL
    for (size_t row = 0; row < FM_SCORING_TILE_ROWS; row++)
        sums[row] +=
            (a[leaves[0][row]] + b[leaves[1][row]]) + (c[leaves[2][row]] + d[leaves[3][row]]);
}

static void score_by_tiles(fm_context *ctx, const fm_ensemble *ensemble, const double *x,
                           size_t stride, size_t n_rows, double *sums)
{
    FM_ASSERT(ensemble->tables->is_ready);
    const fm_scoring_tables *tables = ensemble->tables;
    int8_t *columns = fm_alloc(ctx, tables->n_columns, FM_SCORING_TILE_ROWS);
    size_t n_scores = ensemble->n_scores;
    double tile_sums[FM_SCORING_TILE_ROWS] = {0};

    for (size_t first = 0; first < n_rows; first += FM_SCORING_TILE_ROWS) {
        size_t count = FM_MIN(FM_SCORING_TILE_ROWS, n_rows - first);
        const fm_stored_tree *padded_trees = ensemble->padded_trees;
        size_t prefetch_offset = (first + count) * stride;
        size_t prefetch_end = FM_MIN(first + count + FM_SCORING_TILE_ROWS, n_rows) * stride;

        fill_tile_columns(tables, x + first * stride, stride, count, columns);
        for (size_t score = 0; score < n_scores; score++) {
            for (size_t row = 0; row < count; row++)
                tile_sums[row] = sums[(first + row) * n_scores + score];
            for (int32_t t = 0; t < ensemble->padded_trees_per_score; t += FM_TREE_GROUP_SIZE) {
                /* Prefetch the next tile's rows while the trees are evaluated. */
                for (int i = 0; i < PREFETCH_LINES_PER_GROUP && prefetch_offset < prefetch_end;
                     i++, prefetch_offset += 8)
                    __builtin_prefetch(x + prefetch_offset, 0, 2);
                add_tree_group(tables, padded_trees, columns, tile_sums);
                padded_trees += FM_TREE_GROUP_SIZE;
                fm_check_interrupts(ctx);
            }
            for (size_t row = 0; row < count; row++)
                sums[(first + row) * n_scores + score] = tile_sums[row];
        }
    }
}

const fm_scoring_tables_kernels FM_KERNEL_TABLE(fm_scoring_tables) = {score_by_quickscorer,
                                                                      score_by_tiles};
