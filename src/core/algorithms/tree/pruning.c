/*
 * Computes the weakest-link sequence in O(n log n). The splits that are pruned in one step form a
 * group, whose alpha is proportional to its mean gain. Bottom-up, each split merges into its group
 * every descendant group whose mean gain is at least that of its group. A skew heap per subtree
 * yields the group with the largest mean gain.
 */
#include "core/algorithms/tree/pruning.h"

#include "core/base/assert.h"
#include "core/base/sort.h"

#define NO_GROUP (-1)

/* Indexed by the group's root node. */
typedef struct split_group {
    double gain;
    int32_t n_splits;
    int32_t heap_left, heap_right; /* its children in the heap */
    int32_t heap;                  /* the root of the heap of the groups in this node's subtree */
    bool is_merged;
} split_group;

static double compute_mean_gain(const split_group *group)
{
    return group->gain / group->n_splits;
}

static int32_t merge_heaps(split_group *groups, int32_t a, int32_t b)
{
    int32_t root, *link = &root;
    while (a != NO_GROUP && b != NO_GROUP) {
        bool swap = compute_mean_gain(&groups[a]) < compute_mean_gain(&groups[b]);
        split_group *larger = &groups[swap ? b : a];
        *link = swap ? b : a;
        b = swap ? a : b;
        a = larger->heap_right;
        larger->heap_right = larger->heap_left;
        link = &larger->heap_left;
    }
    *link = a != NO_GROUP ? a : b;
    return root;
}

static split_group *build_groups(fm_context *ctx, const fm_tree *tree)
{
    split_group *groups = FM_NEW(ctx, split_group, tree->n_nodes);
    for (int32_t i = tree->n_nodes - 1; i >= 0; i--) {
        const fm_node *node = &tree->nodes[i];
        split_group *group = &groups[i];
        *group = (split_group){.heap_left = NO_GROUP, .heap_right = NO_GROUP, .heap = NO_GROUP};
        if (node->feature == FM_LEAF)
            continue;
        FM_ASSERT(node->left > i && node->right > i);
        group->gain = node->gain > 0 ? node->gain : 0;
        group->n_splits = 1;
        int32_t heap = merge_heaps(groups, groups[node->left].heap, groups[node->right].heap);
        while (heap != NO_GROUP && compute_mean_gain(&groups[heap]) >= compute_mean_gain(group)) {
            split_group *descendant = &groups[heap];
            group->gain += descendant->gain;
            group->n_splits += descendant->n_splits;
            descendant->is_merged = true;
            heap = merge_heaps(groups, descendant->heap_left, descendant->heap_right);
        }
        group->heap = merge_heaps(groups, heap, i);
        fm_check_interrupts(ctx);
    }
    return groups;
}

fm_pruning_path fm_compute_pruning_path(fm_context *ctx, const fm_tree *tree)
{
    double cover = tree->nodes[0].cover;
    double *alphas = FM_ZEROS(ctx, double, tree->n_nodes);
    split_group *groups = build_groups(ctx, tree);
    uint64_t *keys = FM_NEW(ctx, uint64_t, tree->n_nodes);
    uint32_t *group_roots = FM_NEW(ctx, uint32_t, tree->n_nodes);
    int32_t n_groups = 0;
    for (int32_t i = 0; i < tree->n_nodes; i++) {
        const fm_node *node = &tree->nodes[i];
        if (node->feature == FM_LEAF)
            continue;
        if (!groups[i].is_merged) {
            alphas[i] = compute_mean_gain(&groups[i]) / cover;
            keys[n_groups] = fm_encode_sort_key(alphas[i]);
            group_roots[n_groups++] = (uint32_t)i;
        }
        /* A split inherits its parent's alpha, unless it is the root of a group. */
        alphas[node->left] = groups[node->left].n_splits ? alphas[i] : 0;
        alphas[node->right] = groups[node->right].n_splits ? alphas[i] : 0;
    }
    fm_sort(ctx, keys, group_roots, (size_t)n_groups);

    fm_pruning_step *steps = FM_NEW(ctx, fm_pruning_step, (size_t)n_groups + 1);
    fm_pruning_step step = {.n_leaves = 1, .error = tree->nodes[0].impurity};
    for (int32_t i = n_groups; i > 0; i--) {
        const split_group *group = &groups[group_roots[i - 1]];
        step.alpha = alphas[group_roots[i - 1]];
        steps[i] = step;
        step.n_leaves += group->n_splits;
        step.error = FM_MAX(step.error - group->gain / cover, 0);
    }
    step.alpha = 0;
    steps[0] = step;
    fm_free(ctx, group_roots);
    fm_free(ctx, keys);
    fm_free(ctx, groups);
    return (fm_pruning_path){.n_steps = n_groups + 1, .steps = steps, .node_alphas = alphas};
}
