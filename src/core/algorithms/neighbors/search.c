/* The points, distances and neighbor heap that the k-d tree and the brute-force search both use. */
#include "core/algorithms/neighbors/search.h"

#include <float.h>

#define MAX_COORDINATE 0x1p500 /* keeps a query's sum of squares finite */

/* Returns 1, unless the squares of the training rows' terms would overflow or underflow. */
static double choose_scale(fm_context *ctx, const fm_metric_space *space)
{
    const fm_design *design = space->design;
    size_t n_features = (size_t)design->n_features, batch = fm_get_rows_per_batch(space->n_dims);
    double *terms = FM_NEW(ctx, double, FM_MIN(batch, space->n_rows) * space->n_dims);
    bool has_huge_value = false, has_normal_value = false;
    for (size_t first = 0; first < space->n_rows; first += batch) {
        size_t count = FM_MIN(batch, space->n_rows - first);
        fm_design_expand(ctx, design, space->rows + first * n_features, n_features, count, terms,
                         space->n_dims);
        for (size_t i = 0; i < count * space->n_dims; i++) {
            has_huge_value |= fabs(terms[i]) > 0x1p450;
            has_normal_value |= fabs(terms[i]) > 0x1p-300;
        }
        fm_check_interrupts(ctx);
    }
    fm_free(ctx, terms);
    return has_huge_value ? 0x1p-560 : has_normal_value ? 1 : 0x1p700;
}

fm_metric_space fm_metric_space_new(fm_context *ctx, const fm_design *design, double p, bool cosine,
                                    const double *rows, size_t n_rows)
{
    FM_ASSERT(cosine ? p == 2 : p >= 1);
    fm_metric_space space = {.design = design,
                             .p = p,
                             .cosine = cosine,
                             .n_dims = (size_t)design->n_terms + cosine,
                             .rows = rows,
                             .n_rows = n_rows};
    space.scale = cosine ? 1 : choose_scale(ctx, &space);
    return space;
}

/* Between unit vectors, half the squared Euclidean distance is 1 - cos. */
static void normalize_point(double *point, size_t n_terms)
{
    double max_abs = 0, squared_norm = 0;
    for (size_t d = 0; d < n_terms; d++) {
        point[d] = FM_MAX(FM_MIN(point[d], DBL_MAX), -DBL_MAX);
        max_abs = FM_MAX(max_abs, fabs(point[d]));
    }
    point[n_terms] = max_abs == 0;
    if (max_abs == 0)
        return;
    for (size_t d = 0; d < n_terms; d++) {
        point[d] /= max_abs;
        squared_norm += point[d] * point[d];
    }
    double factor = 1 / sqrt(squared_norm);
    for (size_t d = 0; d < n_terms; d++)
        point[d] *= factor;
}

void fm_transform_to_points(const fm_context *ctx, const fm_metric_space *space, const double *x,
                            size_t stride, size_t n_rows, double *out)
{
    fm_design_expand(ctx, space->design, x, stride, n_rows, out, space->n_dims);
    if (space->cosine) {
        for (size_t i = 0; i < n_rows; i++)
            normalize_point(out + i * space->n_dims, space->n_dims - 1);
        return;
    }
    double scale = space->scale;
    for (size_t i = 0; i < n_rows * space->n_dims; i++) {
        double value = out[i] * scale;
        out[i] = fabs(value) < MAX_COORDINATE ? value : copysign(MAX_COORDINATE, value);
    }
}

double *fm_transform_training_points(fm_context *ctx, const fm_metric_space *space)
{
    size_t n_features = (size_t)space->design->n_features,
           batch = fm_get_rows_per_batch(space->n_dims);
    double *points = fm_alloc(ctx, space->n_rows, space->n_dims * sizeof(double));
    for (size_t first = 0; first < space->n_rows; first += batch) {
        fm_transform_to_points(ctx, space, space->rows + first * n_features, n_features,
                               FM_MIN(batch, space->n_rows - first),
                               points + first * space->n_dims);
        fm_check_interrupts(ctx);
    }
    return points;
}

double fm_compute_minkowski_distance(double p, size_t n_dims, const double *a, const double *b)
{
    double max_difference = 0, sum = 0;
    for (size_t d = 0; d < n_dims; d++)
        max_difference = FM_MAX(max_difference, fabs(a[d] - b[d]));
    if (max_difference == 0)
        return 0;
    /* Dividing by the maximum difference prevents the powers from overflowing. */
    bool is_integer_power = p <= 64 && p == (unsigned)p;
    for (size_t d = 0; d < n_dims; d++) {
        double ratio = fabs(a[d] - b[d]) / max_difference;
        sum += is_integer_power ? __builtin_powi(ratio, (int)p) : pow(ratio, p);
    }
    return max_difference * pow(sum, 1 / p);
}

double fm_convert_key_to_distance(const fm_metric_space *space, double key)
{
    if (space->cosine)
        return key / 2;
    return (space->p == 2 ? sqrt(key) : key) / space->scale;
}

void fm_neighbor_heap_clear(fm_keyed_index *heap, size_t k)
{
    for (size_t i = 0; i < k; i++)
        heap[i] = (fm_keyed_index){INFINITY, UINT32_MAX};
}

void fm_neighbor_heap_sift_down(fm_keyed_index *heap, size_t k, fm_keyed_index candidate)
{
    size_t position = 0;
    for (size_t child = 1; child < k; child = 2 * position + 1) {
        child += child + 1 < k && fm_is_key_less(heap[child], heap[child + 1]);
        if (!fm_is_key_less(candidate, heap[child]))
            break;
        heap[position] = heap[child];
        position = child;
    }
    heap[position] = candidate;
}

void fm_neighbor_heap_sort(fm_keyed_index *heap, size_t k)
{
    FM_ASSERT(k >= 1);
    if (k <= FM_MAX_SORTED_NEIGHBORS) {
        for (fm_keyed_index *last = heap + k - 1; heap < last; heap++, last--) {
            fm_keyed_index swapped = *heap;
            *heap = *last;
            *last = swapped;
        }
        return;
    }
    for (; k > 1; k--) {
        fm_keyed_index farthest = heap[0];
        fm_neighbor_heap_sift_down(heap, k - 1, heap[k - 1]);
        heap[k - 1] = farthest;
    }
}
