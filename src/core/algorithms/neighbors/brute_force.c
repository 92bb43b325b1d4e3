/*
 * Brute-force search. A float32 filter finds the rows that could be among the nearest, and only
 * those candidates get an exact distance. With a and b the centered query and row,
 *
 *     |a - b|^2 / 2 = |a|^2 / 2 + |b|^2 / 2 - sum(a * b)
 *     |a - b|_1 / 2 = -sum(a) / 2 - sum(b) / 2 + sum(max(a, b))
 *
 * A point's bias is the term that depends on that point alone, minus a bound on the rounding error
 * that the point can cause. So the filter never overestimates a distance. The same bounds limit the
 * underestimate, so a candidate's exact distance can be deferred, and later candidates eliminate
 * most of them first.
 *
 * Other Minkowski distances use the Euclidean filter, with thresholds from exact distances only.
 */
#include <float.h>

#include "core/algorithms/neighbors/brute_force_kernels.h"
#include "core/algorithms/neighbors/search.h"

#define CHUNK_BYTES 131072 /* of panels, which stay in cache while all queries scan them */
#define SAMPLE_ROWS 15
#define MAX_FILTER_COORDINATE 0x1p45 /* its square does not overflow float32 */
#define UNDERFLOW_SLACK 0x1p-100
#define EXTRA_CANDIDATES 16 /* buffered per query, in addition to 2 k */

struct fm_brute_force {
    const fm_metric_space *space;
    const fm_brute_force_kernels *kernels;
    double *center;
    double scale;           /* maps the median distance from `center` to about 1 */
    double euclidean_ratio; /* upper bound on Euclidean distance / Minkowski distance */
    float *panels;
    float *error_bounds; /* per row */
    size_t n_panels;
};

static double compute_median(fm_context *ctx, fm_keyed_index *items, size_t count)
{
    FM_ASSERT(count > 0);
    fm_select_smallest(ctx, items, count, count / 2 + 1);
    double median = items[0].key;
    for (size_t i = 1; i <= count / 2; i++)
        median = FM_MAX(median, items[i].key);
    return median;
}

/*
 * Uses medians: one outlier would move a mean away from all other rows and loosen the error bounds.
 */
static void choose_center_and_scale(fm_context *ctx, fm_brute_force *index)
{
    const fm_metric_space *space = index->space;
    size_t count = FM_MIN(SAMPLE_ROWS, space->n_rows), n_dims = space->n_dims;
    double *sample = FM_NEW_2D(ctx, double, count, n_dims);
    fm_transform_to_points(ctx, space, space->rows, (size_t)space->design->n_features, count,
                           sample);
    fm_keyed_index items[SAMPLE_ROWS];
    double extents[SAMPLE_ROWS] = {0};
    for (size_t d = 0; d < n_dims; d++) {
        for (uint32_t i = 0; i < count; i++)
            items[i] = (fm_keyed_index){sample[i * n_dims + d], i};
        index->center[d] = compute_median(ctx, items, count);
        for (size_t i = 0; i < count; i++)
            extents[i] = FM_MAX(extents[i], fabs(sample[i * n_dims + d] - index->center[d]));
        fm_check_interrupts(ctx);
    }
    for (uint32_t i = 0; i < count; i++)
        items[i] = (fm_keyed_index){extents[i], i};
    double extent = compute_median(ctx, items, count);
    index->scale = extent > 0x1p-400 ? 1 / extent : 1;
    fm_free(ctx, sample);
}

/* A point's bias, and the maximum amount by which the point can make a score too low. */
typedef struct point_bias {
    double value, error_bound;
} point_bias;

/*
 * Writes sign * point in float32, with coordinates `stride` apart. A point that is too large for
 * float32 gets a bias of minus infinity, so it passes every filter.
 */
static point_bias quantize_point(const fm_brute_force *index, const double *point, double sign,
                                 float *out, size_t stride)
{
    size_t n_dims = index->space->n_dims;
    double p = index->space->p, sum = 0, l1_norm = 0, squared_norm = 0;
    for (size_t d = 0; d < n_dims; d++) {
        double value = (point[d] - index->center[d]) * index->scale;
        out[d * stride] = fabs(value) < MAX_FILTER_COORDINATE ? (float)(sign * value) : 0;
        sum += value;
        l1_norm += fabs(value);
        squared_norm += value * value;
    }
    if (!(l1_norm < MAX_FILTER_COORDINATE))
        return (point_bias){-INFINITY, INFINITY};
    double error = (double)(n_dims + 8) * FLT_EPSILON * (p == 1 ? l1_norm : squared_norm);
    /* 3 * error covers the subtracted bound, the actual error, and later rounding. */
    return (point_bias){(p == 1 ? -sum : squared_norm) / 2 - error,
                        p == 1 || p == 2 ? 3 * error + UNDERFLOW_SLACK : INFINITY};
}

const fm_brute_force *fm_brute_force_new(fm_context *ctx, const fm_metric_space *space)
{
    size_t n_dims = space->n_dims, n_features = (size_t)space->design->n_features;
    fm_brute_force index = {.space = space,
                            .kernels = FM_KERNELS(ctx, fm_brute_force),
                            .center = FM_NEW(ctx, double, n_dims),
                            .euclidean_ratio =
                                space->p > 2 ? pow((double)n_dims, 0.5 - 1 / space->p) : 1};
    size_t panel_rows = index.kernels->panel_rows;
    index.n_panels = (space->n_rows + panel_rows - 1) / panel_rows;
    index.panels = fm_alloc(ctx, index.n_panels, (n_dims + 1) * panel_rows * sizeof(float));
    index.error_bounds = FM_NEW_2D(ctx, float, index.n_panels, panel_rows);
    choose_center_and_scale(ctx, &index);

    double *point = FM_NEW(ctx, double, n_dims);
    for (size_t row = 0; row < index.n_panels * panel_rows; row++) {
        float *out = index.panels + row / panel_rows * (n_dims + 1) * panel_rows + row % panel_rows;
        if (row < space->n_rows) /* the last panel is padded with the last row */
            fm_transform_to_points(ctx, space, space->rows + row * n_features, n_features, 1,
                                   point);
        point_bias bias = quantize_point(&index, point, 1, out + panel_rows, panel_rows);
        *out = (float)bias.value;
        index.error_bounds[row] = (float)bias.error_bound;
        fm_check_interrupts(ctx);
    }
    fm_free(ctx, point);
    return fm_memdup(ctx, &index, 1, sizeof index);
}

/* A row that has passed the filter, and whose exact distance is not yet computed. */
typedef struct filter_candidate {
    float score;
    uint32_t row;
} filter_candidate;

typedef struct query_state {
    const double *point;
    point_bias bias;
    float *threshold;             /* the maximum score of a row that can be among the nearest */
    fm_keyed_index *nearest;      /* a heap of exact distance keys */
    fm_keyed_index *upper_bounds; /* a heap of score + the row's error bound */
    filter_candidate *candidates; /* in row order */
    size_t n_candidates;
} query_state;

typedef struct query_batch {
    const fm_brute_force *index;
    size_t n_queries, k, max_candidates;
    query_state *queries;
    float *coordinates; /* of the queries, interleaved within each filter group */
    double *row_point;
} query_batch;

static void tighten_threshold(const query_state *query, double threshold)
{
    if (threshold < FLT_MAX && threshold < *query->threshold)
        *query->threshold = (float)threshold;
}

/* Returns the maximum score of a row that could replace the query's farthest exact neighbor. */
static double compute_exact_threshold(const fm_brute_force *index, const query_state *query)
{
    double p = index->space->p, key = query->nearest[0].key;
    if (key == 0)
        return -INFINITY; /* later rows lose ties */
    double radius = key * index->scale;
    if (p == 2)
        radius *= index->scale;
    else if (p != 1)
        radius *= radius * index->euclidean_ratio * index->euclidean_ratio;
    return radius * (0.5 + FLT_EPSILON) - query->bias.value + UNDERFLOW_SLACK;
}

static void evaluate_candidates(fm_context *ctx, const query_batch *batch, query_state *query)
{
    const fm_metric_space *space = batch->index->space;
    size_t n_features = (size_t)space->design->n_features;
    for (const filter_candidate *candidate = query->candidates;
         candidate < query->candidates + query->n_candidates; candidate++) {
        if (candidate->score > *query->threshold)
            continue;
        fm_transform_to_points(ctx, space, space->rows + candidate->row * n_features, n_features, 1,
                               batch->row_point);
        double key =
            fm_compute_distance_key(space->p, space->n_dims, query->point, batch->row_point);
        if (key < query->nearest[0].key) {
            fm_neighbor_heap_replace_top(query->nearest, batch->k,
                                         (fm_keyed_index){key, candidate->row});
            tighten_threshold(query, compute_exact_threshold(batch->index, query));
        }
        fm_check_interrupts(ctx);
    }
    query->n_candidates = 0;
}

static void add_candidate(fm_context *ctx, const query_batch *batch, query_state *query,
                          filter_candidate candidate)
{
    FM_ASSERT(query->n_candidates < batch->max_candidates);
    if (candidate.score > *query->threshold)
        return;
    double upper_bound = (double)candidate.score + batch->index->error_bounds[candidate.row];
    if (upper_bound < query->upper_bounds[0].key) {
        fm_neighbor_heap_replace_top(query->upper_bounds, batch->k,
                                     (fm_keyed_index){upper_bound, candidate.row});
        tighten_threshold(query, query->upper_bounds[0].key + query->bias.error_bound);
    }
    query->candidates[query->n_candidates++] = candidate;
    if (query->n_candidates < batch->max_candidates)
        return;
    query->n_candidates = 0;
    for (size_t i = 0; i < batch->max_candidates; i++) {
        query->candidates[query->n_candidates] = query->candidates[i];
        query->n_candidates += query->candidates[i].score <= *query->threshold;
    }
    if (query->n_candidates > batch->max_candidates / 2)
        evaluate_candidates(ctx, batch, query);
}

/* Filters the panels [panel, end) for the group of queries that starts at `first`. */
static void scan_chunk(fm_context *ctx, const query_batch *batch, size_t first, size_t panel,
                       size_t end)
{
    const fm_brute_force *index = batch->index;
    fm_filter_job job = {.panels = index->panels,
                         .n_dims = index->space->n_dims,
                         .manhattan = index->space->p == 1,
                         .n_queries = FM_MIN(FM_FILTER_GROUP_SIZE, batch->n_queries - first),
                         .queries = batch->coordinates + first * index->space->n_dims,
                         .thresholds = batch->queries[first].threshold};
    for (; (panel = index->kernels->find_panel(&job, panel, end)) < end; panel++) {
        for (size_t q = 0; q < job.n_queries; q++) {
            for (uint32_t hits = job.hits[q]; hits != 0; hits &= hits - 1) {
                size_t row_in_panel = (size_t)__builtin_ctz(hits);
                size_t row = panel * index->kernels->panel_rows + row_in_panel;
                if (row < index->space->n_rows)
                    add_candidate(ctx, batch, &batch->queries[first + q],
                                  (filter_candidate){job.scores[q][row_in_panel], (uint32_t)row});
            }
        }
        fm_check_interrupts(ctx);
    }
    fm_check_interrupts(ctx);
}

static query_batch create_batch(fm_context *ctx, const fm_brute_force *index, const double *points,
                                size_t n_points, size_t k, fm_keyed_index *heaps)
{
    size_t n_dims = index->space->n_dims;
    size_t n_padded =
        (n_points + FM_FILTER_GROUP_SIZE - 1) / FM_FILTER_GROUP_SIZE * FM_FILTER_GROUP_SIZE;
    query_batch batch = {.index = index,
                         .n_queries = n_points,
                         .k = k,
                         .max_candidates = 2 * k + EXTRA_CANDIDATES,
                         .queries = FM_NEW(ctx, query_state, n_points),
                         .coordinates = FM_ZEROS_2D(ctx, float, n_padded, n_dims + 1),
                         .row_point = FM_NEW(ctx, double, n_dims)};
    float *thresholds = batch.coordinates + n_padded * n_dims;
    filter_candidate *candidates = FM_NEW(ctx, filter_candidate, n_points * batch.max_candidates);
    fm_keyed_index *upper_bounds = FM_NEW(ctx, fm_keyed_index, n_points * k);
    fm_neighbor_heap_clear(upper_bounds, n_points * k);
    for (size_t i = 0; i < n_padded; i++)
        thresholds[i] = i < n_points ? INFINITY : NAN;
    for (size_t i = 0; i < n_points; i++) {
        size_t lane = i % FM_FILTER_GROUP_SIZE;
        batch.queries[i] =
            (query_state){.point = points + i * n_dims,
                          .bias = quantize_point(
                              index, points + i * n_dims, index->space->p == 1 ? 1 : -1,
                              batch.coordinates + (i - lane) * n_dims + lane, FM_FILTER_GROUP_SIZE),
                          .threshold = thresholds + i,
                          .nearest = heaps + i * k,
                          .upper_bounds = upper_bounds + i * k,
                          .candidates = candidates + i * batch.max_candidates};
    }
    return batch;
}

void fm_brute_force_search(fm_context *ctx, const fm_brute_force *index, const double *points,
                           size_t n_points, size_t k, fm_keyed_index *heaps)
{
    FM_ASSERT(k >= 1 && k <= index->space->n_rows);
    fm_mark mark = fm_get_mark(ctx);
    query_batch batch = create_batch(ctx, index, points, n_points, k, heaps);
    size_t panel_bytes = (index->space->n_dims + 1) * index->kernels->panel_rows * sizeof(float);
    for (size_t panel = 0, chunk = CHUNK_BYTES / panel_bytes + 1; panel < index->n_panels;
         panel += chunk)
        for (size_t first = 0; first < n_points; first += FM_FILTER_GROUP_SIZE)
            scan_chunk(ctx, &batch, first, panel, FM_MIN(panel + chunk, index->n_panels));
    for (size_t i = 0; i < n_points; i++)
        evaluate_candidates(ctx, &batch, &batch.queries[i]);
    fm_release_to_mark(ctx, mark);
}
