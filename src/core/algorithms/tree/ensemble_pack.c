/*
 * Packs each tree as soon as it is grown, so that a whole forest is never held as fm_node arrays.
 */
#include "core/algorithms/tree/ensemble_pack.h"

#include <string.h>

#include "core/base/assert.h"
#include "core/base/threads.h"

fm_ensemble_writer *fm_ensemble_begin(fm_context *ctx, const fm_ensemble_spec *spec,
                                      int32_t max_trees)
{
    FM_ASSERT(!spec->averaged || spec->link == FM_LINK_IDENTITY);
    fm_ensemble_writer *writer = FM_NEW(ctx, fm_ensemble_writer, 1);
    int32_t n_scores = fm_get_score_count(spec->schema);

    writer->ctx = ctx;
    writer->tree_ctx = fm_context_create_child(ctx);
    writer->spec = *spec;
    writer->spec.base = spec->base ? fm_memdup(ctx, spec->base, n_scores, sizeof(double))
                                   : FM_ZEROS(ctx, double, n_scores);
    writer->has_distributions = fm_has_class_distributions(spec->schema, spec->averaged);
    writer->trees = FM_ZEROS(ctx, fm_packed_tree *, max_trees);
    return writer;
}

/* The number of probabilities that a leaf stores: its nonzero ones, or 0 if the leaf is pure. */
static int32_t count_stored_probabilities(const double *probabilities, int32_t n_classes)
{
    int32_t count = 0;
    bool is_pure = false;

    for (int32_t k = 0; k < n_classes; k++) {
        count += probabilities[k] != 0;
        is_pure |= probabilities[k] == 1;
    }
    return is_pure && count == 1 ? 0 : count;
}

typedef struct stack_entry {
    int32_t node;
    int32_t depth;
} stack_entry;

/* Fills `order` with the nodes in preorder, and the counts of `sizes` for the packed tree. */
static void list_nodes_in_preorder(fm_context *ctx, const fm_ensemble_writer *writer,
                                   const fm_tree *tree, int32_t *order, fm_packed_tree *sizes)
{
    stack_entry *stack = FM_NEW(ctx, stack_entry, tree->n_nodes / 2 + 2);
    int32_t stack_size = 0, n_nodes = 0;

    stack[stack_size++] = (stack_entry){0, 0};
    while (stack_size > 0) {
        stack_entry entry = stack[--stack_size];
        const fm_node *node = &tree->nodes[entry.node];

        order[n_nodes++] = entry.node;
        if (node->feature != FM_LEAF) {
            sizes->n_splits++;
            sizes->n_levels +=
                fm_is_categorical_feature(writer, node->feature) ? node->n_levels : 0;
            sizes->depth = FM_MAX(sizes->depth, entry.depth + 1);
            stack[stack_size++] = (stack_entry){node->right, entry.depth + 1};
            stack[stack_size++] = (stack_entry){node->left, entry.depth + 1};
        } else if (writer->has_distributions) {
            int32_t count = count_stored_probabilities(
                tree->values + (size_t)entry.node * tree->width, tree->width);

            sizes->n_distributions += count > 0;
            sizes->n_probabilities += count;
        }
        if (n_nodes % 4096 == 0)
            fm_check_interrupts(ctx);
    }
    fm_free(ctx, stack);
}

/*
 * Points the arrays of `tree` into `memory`, unless that is NULL. Returns the total size in bytes.
 */
static size_t assign_array_pointers(const fm_ensemble_writer *writer, fm_packed_tree *tree,
                                    char *memory)
{
    size_t n_splits = tree->n_splits, n_leaves = n_splits + 1, used = sizeof *tree;
    size_t n_nodes = writer->spec.omit_node_stats ? 0 : n_splits + n_leaves;

#define ASSIGN_ARRAY(member, count)                                                                \
    (tree->member = memory ? (void *)(memory + used) : NULL, used += (count) * sizeof *tree->member)
    ASSIGN_ARRAY(splits, n_splits);
    ASSIGN_ARRAY(covers, n_leaves);
    ASSIGN_ARRAY(values, writer->has_distributions ? 0 : n_leaves);
    ASSIGN_ARRAY(distribution_probabilities, tree->n_probabilities);
    ASSIGN_ARRAY(rows, n_nodes);
    ASSIGN_ARRAY(impurities, n_nodes);
    ASSIGN_ARRAY(gains, n_nodes / 2);
    ASSIGN_ARRAY(importance, writer->spec.omit_node_stats ? writer->spec.schema->n_features : 0);
    ASSIGN_ARRAY(levels, tree->n_levels);
    ASSIGN_ARRAY(leaf_distributions, writer->has_distributions ? n_leaves : 0);
    ASSIGN_ARRAY(distribution_sizes, tree->n_distributions);
    ASSIGN_ARRAY(distribution_classes, tree->n_probabilities);
#undef ASSIGN_ARRAY
    return used;
}

/* The counts in `cursor` are the next free indexes in the arrays of `packed`. */
static void pack_distribution(fm_packed_tree *packed, fm_packed_tree *cursor, int32_t leaf,
                              const double *probabilities, int32_t n_classes)
{
    int32_t count = count_stored_probabilities(probabilities, n_classes);

    packed->leaf_distributions[leaf] = 0;
    if (count > 0) {
        packed->leaf_distributions[leaf] = n_classes + cursor->n_distributions;
        packed->distribution_sizes[cursor->n_distributions++] = count;
    }
    for (int32_t k = 0; k < n_classes; k++) {
        if (probabilities[k] != 0 && count == 0) {
            packed->leaf_distributions[leaf] = k;
        } else if (probabilities[k] != 0) {
            packed->distribution_classes[cursor->n_probabilities] = k;
            packed->distribution_probabilities[cursor->n_probabilities++] = probabilities[k];
        }
    }
}

static void pack_split(const fm_ensemble_writer *writer, fm_packed_tree *packed,
                       fm_packed_tree *cursor, const fm_node *node)
{
    fm_packed_split split = {
        .threshold = node->threshold, .feature = node->feature, .default_left = node->default_left};

    if (fm_is_categorical_feature(writer, node->feature)) {
        split.set.first = cursor->n_levels;
        split.set.count = node->n_levels;
        for (int32_t i = 0; i < node->n_levels; i++)
            packed->levels[cursor->n_levels++] = node->levels[i];
    }
    if (writer->spec.omit_node_stats)
        packed->importance[node->feature] += node->gain;
    else
        packed->gains[cursor->n_splits] = node->gain;
    packed->splits[cursor->n_splits++] = split;
}

/*
 * In reverse preorder, a split's subtrees are the top two stack entries, with the left one on top.
 */
static void count_left_splits(const fm_tree *tree, int32_t *order, fm_packed_tree *packed)
{
    int32_t split = packed->n_splits, n_nodes = 2 * split + 1;
    int32_t *sizes = order + n_nodes; /* a stack that overwrites consumed entries of `order` */

    for (int32_t i = n_nodes - 1; i >= 0; i--) {
        int32_t size = 0;

        if (tree->nodes[order[i]].feature != FM_LEAF) {
            packed->splits[--split].n_left_splits = sizes[0];
            size = sizes[0] + sizes[1] + 1;
            sizes += 2;
        }
        *--sizes = size;
    }
}

static size_t estimate_stored_bytes(const fm_ensemble_writer *writer, const fm_packed_tree *tree)
{
    size_t bytes_per_leaf = sizeof(fm_split) +
                            (tree->covers_fit_floats ? sizeof(float) : sizeof(double)) +
                            (writer->has_distributions ? sizeof(int32_t) : sizeof(double)) +
                            (writer->spec.omit_node_stats ? 0 : 5 * sizeof(double));

    return (tree->n_splits + 1) * bytes_per_leaf + tree->n_probabilities * sizeof(double) +
           ((size_t)tree->n_levels + tree->n_distributions + tree->n_probabilities) *
               sizeof(int32_t);
}

size_t fm_ensemble_set_tree(fm_context *ctx, fm_ensemble_writer *writer, int32_t index,
                            const fm_tree *tree)
{
    FM_ASSERT(index >= 0 && tree->n_nodes > 0);
    FM_ASSERT(tree->width == (writer->has_distributions ? writer->spec.schema->n_classes : 1));
    int32_t *order = FM_NEW(ctx, int32_t, tree->n_nodes);
    fm_packed_tree sizes = {.covers_fit_floats = true}, cursor = {0};

    list_nodes_in_preorder(ctx, writer, tree, order, &sizes);

    size_t bytes = assign_array_pointers(writer, &sizes, NULL);
    fm_packed_tree *packed = ctx == writer->ctx ? fm_alloc(writer->tree_ctx, bytes, 1)
                                                : fm_alloc_for_caller(ctx, bytes, 1);
    *packed = sizes;
    assign_array_pointers(writer, packed, (char *)packed);
    if (writer->spec.omit_node_stats)
        memset(packed->importance, 0, writer->spec.schema->n_features * sizeof(double));

    for (int32_t i = 0, leaf = 0; i <= 2 * sizes.n_splits; i++) {
        const fm_node *node = &tree->nodes[order[i]];

        if (i % 4096 == 0)
            fm_check_interrupts(ctx);
        if (!writer->spec.omit_node_stats) {
            packed->rows[i] = node->n_rows;
            packed->impurities[i] = node->impurity;
        }
        if (node->feature != FM_LEAF) {
            pack_split(writer, packed, &cursor, node);
            continue;
        }

        const double *value = tree->values + (size_t)order[i] * tree->width;
        if (writer->has_distributions)
            pack_distribution(packed, &cursor, leaf, value, tree->width);
        else
            packed->values[leaf] = *value;
        packed->covers_fit_floats &= (float)node->cover == node->cover;
        packed->covers[leaf++] = node->cover;
    }
    FM_ASSERT(cursor.n_splits == sizes.n_splits && cursor.n_levels == sizes.n_levels);
    FM_ASSERT(cursor.n_probabilities == sizes.n_probabilities);
    count_left_splits(tree, order, packed);
    writer->trees[index] = packed;
    fm_free(ctx, order);
    return estimate_stored_bytes(writer, packed);
}
