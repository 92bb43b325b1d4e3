/* Orders rows as an implicit k-d tree, and computes the bounding boxes of its nodes. */
#include "core/algorithms/neighbors/kd_tree.h"

#include "core/base/threads.h"

#define SAMPLE_ROWS 24 /* sampled to choose a node's split dimension */
#define MAX_PARTITION_TASKS 16

bool fm_should_use_kd_tree(const fm_metric_space *space)
{
    /* A tree prunes little until it is deep enough to split each dimension about twice. */
    return space->n_dims > 0 && space->n_dims <= FM_KD_MAX_DIMS &&
           space->n_rows >= (size_t)1 << (2 * space->n_dims + 3);
}

static unsigned compute_depth(size_t n_rows)
{
    unsigned depth = 0;
    while (n_rows > FM_KD_FANOUT << depth)
        depth++;
    return depth;
}

typedef struct partition_job {
    const fm_metric_space *space;
    const double *points;
    fm_keyed_index *items;
    unsigned depth;
    size_t nodes_per_task;
} partition_job;

static size_t find_split_dimension(const partition_job *job, const fm_keyed_index *items,
                                   size_t count)
{
    size_t n_dims = job->space->n_dims, split_dim = 0, step = count / SAMPLE_ROWS + 1;
    double max_spread = 0;
    for (size_t d = 0; d < n_dims; d++) {
        double spread = 0;
        for (size_t i = step; i < count; i += step)
            spread += fabs(job->points[items[i].index * n_dims + d] -
                           job->points[items[i - step].index * n_dims + d]);
        if (spread > max_spread) {
            max_spread = spread;
            split_dim = d;
        }
    }
    return split_dim;
}

static void split_nodes(fm_context *ctx, void *arg, size_t task)
{
    const partition_job *job = arg;
    size_t n_rows = job->space->n_rows, n_dims = job->space->n_dims;
    for (size_t i = 0; i < job->nodes_per_task; i++) {
        size_t node = task * job->nodes_per_task + i;
        size_t first = fm_kd_get_first_row(n_rows, job->depth, node);
        size_t count = fm_kd_get_first_row(n_rows, job->depth, node + 1) - first;
        fm_keyed_index *items = job->items + first;
        size_t split_dim = find_split_dimension(job, items, count);
        for (size_t row = 0; row < count; row++) {
            items[row].key = job->points[items[row].index * n_dims + split_dim];
            if (row % 65536 == 0)
                fm_check_interrupts(ctx);
        }
        fm_select_smallest(ctx, items, count,
                           fm_kd_get_first_row(n_rows, job->depth + 1, 2 * node + 1) - first);
    }
}

uint32_t *fm_kd_tree_order_rows(fm_context *ctx, const fm_metric_space *space)
{
    uint32_t *rows = FM_NEW(ctx, uint32_t, space->n_rows);
    fm_mark mark = fm_get_mark(ctx);
    partition_job job = {.space = space,
                         .points = fm_transform_training_points(ctx, space),
                         .items = FM_NEW(ctx, fm_keyed_index, space->n_rows)};
    for (size_t i = 0; i < space->n_rows; i++) {
        job.items[i].index = (uint32_t)i;
        if (i % 65536 == 0)
            fm_check_interrupts(ctx);
    }
    for (; job.depth < compute_depth(space->n_rows); job.depth++) {
        size_t n_nodes = (size_t)1 << job.depth;
        size_t n_tasks = space->n_rows < 10000 ? 1 : FM_MIN(n_nodes, MAX_PARTITION_TASKS);
        job.nodes_per_task = n_nodes / n_tasks;
        fm_parallel_for(ctx, n_tasks, split_nodes, &job);
    }
    for (size_t i = 0; i < space->n_rows; i++)
        rows[i] = job.items[i].index;
    fm_release_to_mark(ctx, mark);
    return rows;
}

static const double *fill_leaves(fm_context *ctx, const fm_metric_space *space, unsigned depth)
{
    const size_t n_dims = space->n_dims, n_features = (size_t)space->design->n_features;
    double *leaves = FM_NEW_2D(ctx, double, n_dims, (size_t)FM_KD_FANOUT << depth), *out = leaves;
    for (size_t leaf = 0; leaf < (size_t)1 << depth; leaf++) {
        const size_t first = fm_kd_get_first_row(space->n_rows, depth, leaf);
        const size_t count = fm_kd_get_first_row(space->n_rows, depth, leaf + 1) - first;
        FM_ASSERT(count <= FM_KD_FANOUT);
        double points[FM_KD_FANOUT * FM_KD_MAX_DIMS];
        fm_transform_to_points(ctx, space, space->rows + first * n_features, n_features, count,
                               points);
        for (size_t d = 0; d < n_dims; d++)
            for (size_t i = 0; i < FM_KD_FANOUT; i++)
                *out++ = i < count ? points[i * n_dims + d] : INFINITY;
        fm_check_interrupts(ctx);
    }
    return leaves;
}

/*
 * Returns the level above `count` nodes, each of which has `values_per_dim` values per dimension.
 */
static const double *compute_bounding_boxes(fm_context *ctx, size_t n_dims, const double *nodes,
                                            size_t count, size_t values_per_dim)
{
    const size_t n_slots = FM_MAX(count, FM_KD_FANOUT);
    double *boxes = FM_NEW_2D(ctx, double, n_slots, 2 * n_dims);
    for (size_t slot = 0; slot < n_slots; slot++) {
        double *out = boxes + slot / FM_KD_FANOUT * n_dims * 2 * FM_KD_FANOUT + slot % FM_KD_FANOUT;
        for (size_t d = 0; d < n_dims; d++, out += 2 * FM_KD_FANOUT) {
            double low = INFINITY, high = slot < count ? -INFINITY : INFINITY;
            for (size_t i = 0; slot < count && i < values_per_dim; i++) {
                const double value = *nodes++;
                low = FM_MIN(low, value);
                high = FM_MAX(high, value < INFINITY ? value : high);
            }
            out[0] = low;
            out[FM_KD_FANOUT] = high;
        }
        fm_check_interrupts(ctx);
    }
    return boxes;
}

const fm_kd_tree *fm_kd_tree_new(fm_context *ctx, const fm_metric_space *space)
{
    FM_ASSERT(space->n_dims >= 1 && space->n_dims <= FM_KD_MAX_DIMS);
    FM_ASSERT(space->n_rows > FM_KD_FANOUT);
    fm_kd_tree tree = {space->p, space->n_dims, space->n_rows,
                       .depth = compute_depth(space->n_rows)};
    tree.levels[0] = fill_leaves(ctx, space, tree.depth);
    for (size_t count = (size_t)1 << tree.depth; count > 1; count /= FM_KD_FANOUT) {
        tree.levels[tree.root_level + 1] =
            compute_bounding_boxes(ctx, tree.n_dims, tree.levels[tree.root_level], count,
                                   FM_KD_FANOUT << (tree.root_level > 0));
        tree.root_level++;
    }
    return fm_memdup(ctx, &tree, 1, sizeof tree);
}

void fm_kd_tree_search(fm_context *ctx, const fm_kd_tree *tree, const double *points,
                       size_t n_points, size_t k, fm_keyed_index *heaps)
{
    FM_ASSERT(k >= 1 && k <= tree->n_rows);
    FM_KERNELS(ctx, fm_kd)->search_tree(ctx, tree, points, n_points, k, heaps);
}
