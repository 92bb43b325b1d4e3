/*
 * Builds, stores and searches an inverted index. A query visits only the coordinates where both it
 * and a row are non-zero, because
 *
 *     |a - b|^2 = |a|^2 + |b|^2 - 2 sum(a * b)
 *     |a - b|_1 = |a|_1 + |b|_1 - 2 sum(min(|a|, |b|) where the signs agree)
 *
 * The norms and the sum, called the overlap, add up the same float64 terms in the same order if the
 * points are equal. So their distance is exactly 0.
 */
#include "core/algorithms/neighbors/inverted_index.h"

#include <float.h>

#define POSTING_BYTES (sizeof(int32_t) + sizeof(float))
#define POSTINGS_PER_CHECK 1000000

struct fm_inverted_index {
    const fm_metric_space *space;
    size_t n_coordinates;
    const int32_t *starts; /* n_coordinates + 1 indexes into the next two arrays */
    const int32_t *rows;
    const float *values;
    const double *norms; /* per row: its overlap with itself */
};

static inline double compute_overlap(bool is_manhattan, double a, double b)
{
    if (!is_manhattan)
        return a * b;
    return a * b > 0 ? FM_MIN(fabs(a), fabs(b)) : 0;
}

/* A sparse feature has one more coordinate than elements; see append_vector(). */
static size_t count_coordinates(const fm_design *design)
{
    size_t count = (size_t)design->n_terms;
    for (int32_t f = 0; f < design->n_features; f++)
        if (design->features[f].role == FM_SPARSE)
            count += (size_t)design->features[f].n_levels + 1;
    return count;
}

/* Initialize it as {ctx, space}. */
typedef struct point_buffer {
    fm_context *ctx;
    const fm_metric_space *space;
    fm_sparse_entry *entries;
    size_t count, capacity;
    double *terms;
} point_buffer;

static void append_coordinate(point_buffer *point, int32_t index, double value)
{
    const float rounded = (float)FM_MAX(FM_MIN(value, FLT_MAX), -FLT_MAX);
    if (point->count == point->capacity) {
        point->capacity = 2 * point->capacity + 256;
        point->entries =
            fm_realloc(point->ctx, point->entries, point->capacity, sizeof *point->entries);
    }
    point->entries[point->count] = (fm_sparse_entry){index, rounded};
    point->count += rounded != 0;
}

/*
 * A vector of named elements (text or tags) is scaled to norm 1, or else the shortest ones would be
 * nearest to everything. For the same reason, an empty one is 1 in the feature's last coordinate.
 */
static void append_vector(point_buffer *point, const fm_feature *feature, int32_t first_coordinate,
                          fm_sparse_vector vector)
{
    const bool is_manhattan = point->space->p == 1;
    double norm = 0, factor = 1;
    for (size_t i = 0; feature->levels && i < vector.count; i++)
        norm += compute_overlap(is_manhattan, vector.entries[i].value, vector.entries[i].value);
    if (norm > 0)
        factor = 1 / (is_manhattan ? norm : sqrt(norm));
    for (size_t i = 0; i < vector.count; i++)
        append_coordinate(point, first_coordinate + vector.entries[i].index,
                          factor * vector.entries[i].value);
    if (feature->levels && norm == 0)
        append_coordinate(point, first_coordinate + feature->n_levels, 1);
}

static void transform_to_point(point_buffer *point, const double *x)
{
    const fm_design *design = point->space->design;
    if (!point->terms)
        point->terms = FM_NEW(point->ctx, double, design->n_terms);
    fm_check_interrupts(point->ctx);
    fm_design_expand(point->ctx, design, x, 0, 1, point->terms, 0);
    point->count = 0;
    int32_t coordinate = 0;
    for (; coordinate < design->n_terms; coordinate++)
        if (point->terms[coordinate] != 0)
            append_coordinate(point, coordinate, point->terms[coordinate]);
    for (int32_t f = 0; f < design->n_features; f++) {
        if (design->features[f].role == FM_SPARSE) {
            append_vector(point, &design->features[f], coordinate, fm_get_sparse_vector(x[f]));
            coordinate += design->features[f].n_levels + 1;
        }
    }
}

void fm_inverted_index_write(fm_context *ctx, fm_writer *out, const fm_metric_space *space)
{
    FM_ASSERT(space->p == 1 || space->p == 2);
    const size_t n_coordinates = count_coordinates(space->design);
    const size_t stride = (size_t)space->design->n_features;
    const size_t max_postings = fm_get_max_stored_rows(1) * sizeof(double) / POSTING_BYTES;
    if (n_coordinates > max_postings)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "Exclude some of the sparse columns.",
                "a knn model of %zu terms would exceed the size limit of %zu MB", n_coordinates,
                FM_MAX_MODEL_BYTES >> 20);
    point_buffer point = {ctx, space};
    int32_t *starts = FM_ZEROS(ctx, int32_t, n_coordinates + 1);
    size_t n_postings = 0;
    for (size_t row = 0; row < space->n_rows; row++) {
        transform_to_point(&point, space->rows + row * stride);
        for (size_t i = 0; i < point.count; i++)
            starts[point.entries[i].index + 1]++;
        n_postings += point.count;
        if (n_postings > max_postings)
            fm_fail(ctx, FM_LIMIT_EXCEEDED,
                    fm_format(ctx,
                              "The model stores every training row, and at most about %zu rows of "
                              "this length fit. Train on a sample, or on shorter texts.",
                              row),
                    "a knn model of %zu rows would exceed the size limit of %zu MB", space->n_rows,
                    FM_MAX_MODEL_BYTES >> 20);
    }
    for (size_t i = 0; i < n_coordinates; i++)
        starts[i + 1] += starts[i];
    fm_put_array(out, "neighbors.starts", FM_I32, starts, n_coordinates + 1);

    float *values = FM_NEW(ctx, float, n_postings);
    int32_t *rows = fm_put_zeros(out, "neighbors.posting_rows", FM_I32, n_postings);
    for (size_t row = 0; row < space->n_rows; row++) {
        transform_to_point(&point, space->rows + row * stride);
        for (size_t i = 0; i < point.count; i++) {
            const int32_t posting = starts[point.entries[i].index]++;
            rows[posting] = (int32_t)row;
            values[posting] = point.entries[i].value;
        }
    }
    fm_put_array(out, "neighbors.posting_values", FM_F32, values, n_postings);
    fm_writer_require_version(out, 2);
    fm_free(ctx, values);
}

const fm_inverted_index *fm_inverted_index_read(const fm_reader *in, const fm_metric_space *space)
{
    fm_check_field(in, space->p == 1 || space->p == 2, "neighbors.p");
    fm_inverted_index index = {space, count_coordinates(space->design)};
    size_t n_postings;
    index.values = fm_get_array_and_count(in, "neighbors.posting_values", FM_F32, &n_postings);
    index.rows =
        fm_get_indexes(in, "neighbors.posting_rows", n_postings, 0, (int32_t)space->n_rows - 1);
    index.starts =
        fm_get_indexes(in, "neighbors.starts", index.n_coordinates + 1, 0, (int32_t)n_postings);
    bool is_ascending = true, is_finite = true;
    for (size_t i = 0; i < index.n_coordinates; i++) {
        is_ascending &= index.starts[i] <= index.starts[i + 1];
        fm_check_interrupts_at_row(in->ctx, i);
    }
    fm_check_field(in, is_ascending, "neighbors.starts");
    double *norms = FM_ZEROS(in->ctx, double, space->n_rows);
    for (size_t i = 0; i < n_postings; i++) {
        is_finite &= isfinite(index.values[i]) != 0;
        norms[index.rows[i]] += compute_overlap(space->p == 1, index.values[i], index.values[i]);
        fm_check_interrupts_at_row(in->ctx, i);
    }
    fm_check_field(in, is_finite, "neighbors.posting_values");
    index.norms = norms;
    return fm_memdup(in->ctx, &index, 1, sizeof index);
}

double fm_inverted_index_estimate_cost(const fm_inverted_index *index)
{
    /* A query that resembles the rows shares a few of the most frequent words with each. */
    return 100 + (double)index->space->n_rows * (8 + FM_MIN(index->space->design->n_terms, 100));
}

/* Adds `value`'s overlap with the postings [first, end) to their rows. */
static void add_overlaps(const fm_inverted_index *index, int32_t first, int32_t end, double value,
                         double *restrict overlaps)
{
    const int32_t *rows = index->rows;
    const float *values = index->values;
    if (index->space->p == 1) {
        for (int32_t i = first; i < end; i++)
            overlaps[rows[i]] += compute_overlap(true, value, values[i]);
        return;
    }
#pragma GCC unroll 4
    for (int32_t i = first; i < end; i++)
        overlaps[rows[i]] += compute_overlap(false, value, values[i]);
}

/* As in fm_compute_distance_key(). The cosine's is twice the distance. */
static inline double compute_key(bool cosine, double query_norm, double row_norm, double overlap)
{
    if (!cosine)
        return query_norm + row_norm - 2 * overlap;
    if (overlap == 0)
        return query_norm == 0 && row_norm == 0 ? 0 : 2;
    return 2 - 2 * overlap / sqrt(query_norm * row_norm);
}

/* `overlaps` has a 0 per row, before and after. */
static void search_point(fm_context *ctx, const fm_inverted_index *index, const point_buffer *point,
                         double *overlaps, size_t k, fm_keyed_index *heap)
{
    const fm_metric_space *space = index->space;
    double norm = 0;
    for (size_t i = 0; i < point->count; i++) {
        const fm_sparse_entry entry = point->entries[i];
        const int32_t end = index->starts[entry.index + 1];
        norm += compute_overlap(space->p == 1, entry.value, entry.value);
        for (int32_t first = index->starts[entry.index]; first < end; first += POSTINGS_PER_CHECK) {
            add_overlaps(index, first, FM_MIN(first + POSTINGS_PER_CHECK, end), entry.value,
                         overlaps);
            fm_check_interrupts(ctx);
        }
    }
    for (size_t row = 0; row < space->n_rows; row++) {
        const double key = compute_key(space->cosine, norm, index->norms[row], overlaps[row]);
        overlaps[row] = 0;
        if (key < heap[0].key && heap[0].key > 0)
            fm_neighbor_heap_replace_top(heap, k, (fm_keyed_index){FM_MAX(key, 0), (uint32_t)row});
        fm_check_interrupts_at_row(ctx, row);
    }
}

void fm_inverted_index_search(fm_context *ctx, const fm_inverted_index *index, const double *x,
                              size_t stride, size_t n_rows, size_t k, fm_keyed_index *heaps)
{
    FM_ASSERT(k >= 1 && k <= index->space->n_rows);
    const fm_mark mark = fm_get_mark(ctx);
    point_buffer point = {ctx, index->space};
    double *overlaps = FM_ZEROS(ctx, double, index->space->n_rows);
    for (size_t i = 0; i < n_rows; i++) {
        transform_to_point(&point, x + i * stride);
        search_point(ctx, index, &point, overlaps, k, heaps + i * k);
    }
    fm_release_to_mark(ctx, mark);
}
