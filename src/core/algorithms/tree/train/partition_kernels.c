/* Branch-free partitioning of row indexes by a split, eight rows at a time with AVX2. */
#include "core/algorithms/tree/train/partition_kernels.h"

#include "core/algorithms/tree/train/byte_table.h"
#include "core/math/simd.h"

FM_INLINE bool is_left_row(bool is_wide, bool is_categorical, const fm_partition_rule *rule,
                           size_t row)
{
    uint32_t bin = is_wide ? rule->wide_bin_data[row] : rule->bin_data[row * rule->stride];
    return is_categorical ? rule->bin_goes_left[bin] : bin - rule->first_bin < rule->n_bins;
}

#ifdef __AVX2__
/*
 * For each 8-bit left_mask, one source lane per nibble: left rows in order, then right rows in
 * reverse order.
 */
#define TARGET_LANE(left_mask, i)                                                                  \
    ((left_mask) >> (i)&1 ? __builtin_popcount((left_mask) % (1 << (i)))                           \
                          : 7 - (i) + __builtin_popcount((left_mask) % (1 << (i))))
#define LANE(left_mask, i) ((uint32_t)(i) << 4 * TARGET_LANE(left_mask, i))
#define LANES(s)                                                                                   \
    (LANE(s, 1) | LANE(s, 2) | LANE(s, 3) | LANE(s, 4) | LANE(s, 5) | LANE(s, 6) | LANE(s, 7))
static const uint32_t lane_permutations[] = {EACH_BYTE(LANES)};

/* Bit i is set if rows[i] goes left, for i < 8. */
FM_INLINE unsigned compute_left_mask(bool is_wide, bool is_categorical,
                                     const fm_partition_rule *rule, const uint32_t *rows)
{
    if (!is_wide && !is_categorical) {
        typedef uint8_t bytes __attribute__((vector_size(16)));
        __m128i bins = _mm_setzero_si128();
#define INSERT(i) bins = _mm_insert_epi8(bins, rule->bin_data[rows[i] * rule->stride], i)
        EACH_OF_4(INSERT, 0), EACH_OF_4(INSERT, 4);
        return (uint8_t)_mm_movemask_epi8(
            (__m128i)((bytes)bins - (uint8_t)rule->first_bin < (uint8_t)rule->n_bins));
    }
    unsigned left_mask = 0;
    FM_UNROLL
    for (size_t i = 8; i-- > 0;)
        left_mask = left_mask + left_mask + is_left_row(is_wide, is_categorical, rule, rows[i]);
    return left_mask;
}

/* Returns the left count. Both stores write all 8 lanes, so at least 8 more rows must follow. */
FM_INLINE size_t partition_eight_rows(unsigned left_mask, const uint32_t *rows, uint32_t *left,
                                      uint32_t *right)
{
    __m256i lanes = _mm256_srlv_epi32(_mm256_set1_epi32((int)lane_permutations[left_mask]),
                                      _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    __m256i sorted = _mm256_permutevar8x32_epi32(_mm256_loadu_si256((const __m256i *)rows), lanes);
    _mm256_storeu_si256((__m256i *)left, sorted);
    _mm256_storeu_si256((__m256i *)right, sorted);
    return (size_t)__builtin_popcount(left_mask);
}
#endif

FM_INLINE size_t partition_rows_inline(bool is_wide, bool is_categorical, fm_partition_rule rule,
                                       const uint32_t *rows, size_t n, uint32_t *out)
{
    size_t n_left = 0, i = 0;
#ifdef __AVX2__
    for (; i + 16 <= n; i += 8)
        n_left += partition_eight_rows(compute_left_mask(is_wide, is_categorical, &rule, rows + i),
                                       rows + i, out + n_left, out + (n - 8 - i + n_left));
#endif
    for (; i < n; i++) {
        uint32_t row = rows[i];
        size_t is_left = is_left_row(is_wide, is_categorical, &rule, row);
        out[n_left] = row;
        out[n - 1 - i + n_left] = row;
        n_left += is_left;
    }
    return n_left;
}

static size_t partition_rows(const fm_partition_rule *rule, const uint32_t *rows, size_t n,
                             uint32_t *out)
{
    if (rule->wide_bin_data)
        return rule->bin_goes_left ? partition_rows_inline(true, true, *rule, rows, n, out)
                                   : partition_rows_inline(true, false, *rule, rows, n, out);
    if (rule->bin_goes_left)
        return partition_rows_inline(false, true, *rule, rows, n, out);
    /* Specialize the most frequent case, a narrow numerical column, for a constant stride. */
    fm_partition_rule contiguous_rule = *rule;
    contiguous_rule.stride = 1;
    if (rule->stride == 1)
        return partition_rows_inline(false, false, contiguous_rule, rows, n, out);
    return partition_rows_inline(false, false, *rule, rows, n, out);
}

static void copy_reversed(uint32_t *restrict to, const uint32_t *restrict from, size_t n)
{
    for (size_t i = 0; i < n; i++)
        to[i] = from[n - 1 - i];
}

const fm_partition_kernels FM_KERNEL_TABLE(fm_partition) = {
    .partition_rows = partition_rows,
    .copy_reversed = copy_reversed,
};
