/*
 * A sparse evaluation of the softmax Hessian.
 *
 * A row's Hessian is w x x' times the sum of p_k p_l (e_k - e_l)(e_k - e_l)' over pairs of classes.
 * A class is major in a row if its probability exceeds a threshold, and minor otherwise. Omitting
 * the pairs of two minor classes keeps the sum positive semidefinite, and near separation a row
 * then costs O(classes) blocks instead of O(classes²).
 */
#include "core/algorithms/linear/train/softmax_hessian.h"

/* About 1% of the rounding error of 1 - p, where p is the row's maximum probability. */
#define NEGLIGIBLE_PROBABILITY 1e-18
#define EXACT_MAJOR_THRESHOLD 1e-9 /* its square root */
#define APPROXIMATE_MAJOR_THRESHOLD 1e-3
/* The cost of a block that is added row by row, relative to the dense product. */
#define SPARSE_COST_FACTOR 3

/* A row's scores whose probability is not negligible: the major ones, then the minor ones. */
typedef struct class_list {
    double min_probability, major_threshold;
    size_t major_count, count;
    double minor_probability; /* summed */
    uint16_t scores[FM_MAX_CLASSES];
} class_list;

static double get_probability(const fm_tile *tile, size_t score, size_t row)
{
    return tile->loss.hessians[score * FM_TILE_ROWS + row];
}

static void select_classes(const fm_tile *tile, size_t row, class_list *list)
{
    list->count = 0;
    list->minor_probability = 0;
    for (size_t k = 0; k < tile->loss.n_scores; k++)
        if (get_probability(tile, k, row) > list->major_threshold)
            list->scores[list->count++] = (uint16_t)k;
    list->major_count = list->count;
    for (size_t k = 0; k < tile->loss.n_scores; k++) {
        double p = get_probability(tile, k, row);
        if (p > list->min_probability && p <= list->major_threshold) {
            list->scores[list->count++] = (uint16_t)k;
            list->minor_probability += p;
        }
    }
}

/* The number of blocks that add_row() adds. */
static size_t count_blocks(const class_list *list)
{
    size_t major_count = list->major_count;
    return major_count * (major_count + 1) / 2 + (major_count + 1) * (list->count - major_count);
}

static void add_block(fm_context *ctx, const fm_tile *tile, size_t row, size_t k, size_t l,
                      double weight, double *products)
{
    const size_t n_packed_columns = tile->packing->n_packed_columns, low = FM_MIN(k, l),
                 high = FM_MAX(k, l);
    const size_t pair = low * tile->loss.n_scores - low * (low + 1) / 2 + high;
    FM_KERNELS(ctx, fm_tile)
        ->add_row_products(tile, row, tile->w[row] * weight,
                           products + pair * n_packed_columns * n_packed_columns);
}

static void add_row(fm_context *ctx, const fm_tile *tile, size_t row, const class_list *list,
                    double *products)
{
    for (size_t i = 0; i < list->count; i++) {
        const size_t k = list->scores[i];
        const bool is_major = i < list->major_count;
        const double p = get_probability(tile, k, row);
        add_block(ctx, tile, row, k, k, p * (1 - (is_major ? p : list->minor_probability)),
                  products);
        for (size_t j = i + 1; is_major && j < list->count; j++)
            add_block(ctx, tile, row, k, list->scores[j],
                      -p * get_probability(tile, list->scores[j], row), products);
    }
}

bool fm_add_sparse_softmax_hessian(fm_context *ctx, const fm_tile *tile, double tolerance,
                                   double *products)
{
    FM_ASSERT(tile->loss.n_scores <= FM_MAX_CLASSES);

    const size_t n_scores = tile->loss.n_scores, n_pairs = n_scores * (n_scores + 1) / 2;
    class_list list;
    list.min_probability = FM_MAX(tolerance, NEGLIGIBLE_PROBABILITY);
    list.major_threshold = tolerance > 0 ? APPROXIMATE_MAJOR_THRESHOLD : EXACT_MAJOR_THRESHOLD;
    size_t block_count = 0;
    for (size_t row = 0; row < tile->n_rows; row++) {
        select_classes(tile, row, &list);
        block_count += count_blocks(&list);
        /* Deciding on the rows so far keeps the test cheap when the probabilities are diffuse. */
        if (SPARSE_COST_FACTOR * block_count > n_pairs * FM_MIN(row + 8, tile->n_rows))
            return false;
    }
    for (size_t row = 0; row < tile->n_rows; row++) {
        select_classes(tile, row, &list);
        add_row(ctx, tile, row, &list, products);
        fm_check_interrupts(ctx);
    }
    return true;
}
