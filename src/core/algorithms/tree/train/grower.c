/* The main loop of tree growth: depth-first, or leaf-wise (best-first) if max_leaves is set. */
#include "core/algorithms/tree/train/grower.h"

#include <math.h>

#include "core/algorithms/tree/train/histogram.h"
#include "core/algorithms/tree/train/partition.h"
#include "core/algorithms/tree/train/split_search.h"
#include "core/algorithms/tree/train/workspace.h"
#include "core/base/assert.h"
#include "core/base/random.h"

static bool is_leaf_wise(const fm_grower *grower)
{
    return grower->config.max_leaves < INT32_MAX;
}

static bool has_higher_priority(const fm_grower *grower, int32_t a, int32_t b)
{
    double gain_a = grower->nodes[a].gain, gain_b = grower->nodes[b].gain;
    return gain_a > gain_b || (gain_a == gain_b && a < b);
}

/* Queues `node` if it has a split. Otherwise it is a final leaf, and its row count is returned. */
static size_t enqueue_node(fm_grower *grower, int32_t node)
{
    fm_grower_workspace *workspace = grower->workspace;
    fm_node_state *state = &grower->node_states[node];
    if (state->split_feature == FM_LEAF) {
        fm_release_node_histograms(workspace, state);
        return state->rows.count;
    }
    size_t position = workspace->n_queued++;
    while (is_leaf_wise(grower) && position > 0 &&
           has_higher_priority(grower, node, workspace->queue[(position - 1) / 2])) {
        workspace->queue[position] = workspace->queue[(position - 1) / 2];
        position = (position - 1) / 2;
    }
    workspace->queue[position] = node;
    return 0;
}

static int32_t dequeue_node(fm_grower *grower)
{
    FM_ASSERT(grower->workspace->n_queued > 0);
    int32_t *queue = grower->workspace->queue;
    size_t count = --grower->workspace->n_queued, position = 0;
    int32_t top = queue[0], last = queue[count];
    if (!is_leaf_wise(grower))
        return last;
    for (size_t child = 1; child < count; position = child, child = 2 * position + 1) {
        child += child + 1 < count && has_higher_priority(grower, queue[child + 1], queue[child]);
        if (has_higher_priority(grower, last, queue[child]))
            break;
        queue[position] = queue[child];
    }
    queue[position] = last;
    return top;
}

static int32_t add_child(fm_grower *grower, const fm_node_state *parent, fm_sum_pair total,
                         uint64_t side)
{
    int32_t child = grower->n_nodes++;
    grower->nodes[child] = (fm_node){.feature = FM_LEAF, .n_rows = fm_get_row_count(grower, total)};
    grower->node_states[child] = (fm_node_state){.total = total,
                                                 .center = parent->center,
                                                 .scale = parent->scale,
                                                 .min_output = parent->min_output,
                                                 .max_output = parent->max_output,
                                                 .seed = fm_random(parent->seed, side),
                                                 .depth = parent->depth + 1,
                                                 .split_feature = FM_LEAF};
    return child;
}

/* Every leaf output under `low` must be <= every leaf output under `high`. */
static void constrain_child_outputs(const fm_grower *grower, fm_node_state *low,
                                    fm_node_state *high)
{
    low->max_output = high->min_output =
        (fm_compute_scaled_output(grower, low) + fm_compute_scaled_output(grower, high)) / 2;
}

static void apply_split(fm_context *ctx, fm_grower *grower, int32_t index)
{
    fm_reserve_nodes(grower);
    fm_node *node = &grower->nodes[index];
    const fm_node_state *state = &grower->node_states[index];
    FM_ASSERT(node->feature == FM_LEAF && state->split_feature != FM_LEAF);
    node->feature = state->split_feature;
    node->left = add_child(grower, state, state->left_total, 0);
    node->right = add_child(grower, state, state->total - state->left_total, 1);
    int direction = grower->config.monotone_constraints
                        ? grower->config.monotone_constraints[node->feature]
                        : 0;
    if (direction)
        constrain_child_outputs(grower,
                                &grower->node_states[direction > 0 ? node->left : node->right],
                                &grower->node_states[direction > 0 ? node->right : node->left]);
    fm_partition_node(ctx, grower, index);
    /* The partition must agree with the histogram from which the split was chosen. */
    FM_ASSERT(grower->node_states[node->left].rows.count ==
              fm_get_row_count(grower, state->left_total));
}

static void init_root(fm_context *ctx, fm_grower *grower, size_t n_rows, size_t n_out_of_bag)
{
    fm_grower_workspace *workspace = grower->workspace;
    grower->n_nodes = 0;
    workspace->n_levels = 0;
    for (int i = 0; i < workspace->n_threads; i++)
        workspace->threads[i].ordered_node = FM_LEAF;
    fm_reserve_nodes(grower);

    /* In regression, rescale_node_targets() sets the scale when the root is searched. */
    double scale = grower->config.n_classes ? 1 : grower->input.gradient_scale;
    fm_node_state *root = &grower->node_states[grower->n_nodes++];
    *root = (fm_node_state){.rows = {0, (uint32_t)n_rows},
                            .out_of_bag_rows = {(uint32_t)n_rows, (uint32_t)n_out_of_bag},
                            .scale = scale,
                            .min_output = -INFINITY,
                            .max_output = INFINITY,
                            .seed = grower->input.seed,
                            .split_feature = FM_LEAF};
    root->total = fm_compute_node_total(ctx, grower, 0);
    grower->nodes[0] = (fm_node){.feature = FM_LEAF, .n_rows = (double)n_rows};
}

void fm_grow_tree(fm_context *ctx, fm_grower *grower, const fm_tree_input *input, size_t n_rows,
                  size_t n_out_of_bag)
{
    FM_ASSERT(n_rows + n_out_of_bag <= grower->table->n_rows);
    FM_ASSERT((input->gradients == NULL) != (input->hessian_counts == NULL));
    fm_grower_workspace *workspace = grower->workspace;
    fm_context_set_parent(workspace->ctx, ctx);
    grower->input = *input;
    init_root(ctx, grower, n_rows, n_out_of_bag);
    fm_find_root_split(ctx, grower);
    size_t n_finished_rows = enqueue_node(grower, 0);

    for (int32_t n_leaves = 2; workspace->n_queued && n_leaves <= grower->config.max_leaves;
         n_leaves++) {
        int32_t node = dequeue_node(grower);
        apply_split(ctx, grower, node);
        if (n_leaves < grower->config.max_leaves)
            fm_find_child_splits(ctx, grower, node);
        fm_release_node_histograms(workspace, &grower->node_states[node]);
        /* Splitting the smaller child first keeps at most log2(n_rows) histograms in the queue. */
        int32_t left = grower->nodes[node].left, right = grower->nodes[node].right;
        bool is_left_smaller = grower->nodes[left].n_rows < grower->nodes[right].n_rows;
        n_finished_rows += enqueue_node(grower, is_left_smaller ? right : left);
        n_finished_rows += enqueue_node(grower, is_left_smaller ? left : right);
        fm_check_interrupts(ctx);
        if (grower->progress_label)
            fm_report_progress(ctx, grower->progress_label,
                               (double)n_finished_rows / (double)n_rows, NAN);
    }

    while (workspace->n_queued) {
        int32_t node = workspace->queue[--workspace->n_queued];
        fm_release_node_histograms(workspace, &grower->node_states[node]);
        grower->nodes[node] = (fm_node){.feature = FM_LEAF, .n_rows = grower->nodes[node].n_rows};
    }
    FM_ASSERT(workspace->histogram_pool.n_free == workspace->histogram_pool.n_allocated);
    for (int32_t i = 0; workspace->n_levels && i < grower->n_nodes; i++)
        if (grower->nodes[i].n_levels)
            grower->nodes[i].levels = workspace->levels + grower->node_states[i].levels_offset;
}
