/*
 * A crit-bit tree with a leaf for each distinct score. It needs no balancing and is at most 64
 * deep, which bounds the recursion here. A node holds the bucket of its rows, so the root gives
 * AUC.
 *
 * A new row changes the precision at every lower score, so average precision cannot be summed up
 * the tree in that way. But take a node of weight W, below rows of weight T of which A is positive.
 * Its leaf with positive weight p, at which the node's rows add up to t and a, contributes
 *
 *     p (A + a) / (T + t)  =  p (A + a) / c  *  sum over k of (W / c)^k v^k,
 *
 * where c = T + W/2 and v = 1/2 - t/W. The moments, the sums of p v^k and of p a v^k, depend on the
 * node alone and are kept until it changes. As in a multipole method, O(log n) nodes with T >=
 * MIN_SEPARATION * W cover all the leaves.
 */
#include "core/metrics/window_auc.h"

#define NO_NODE 0
#define LEAF (-1)

/*
 * With T >= 3W each term is under 1/7 of the previous one, so the truncation error is below 1e-13.
 */
#define MIN_SEPARATION 3
#define N_TERMS 16
/* Fewer leaves are cheaper to visit than to expand. */
#define MIN_EXPANDED_LEAVES 16

typedef struct moments {
    double sums[N_TERMS][2]; /* the sums of p v^k and of p a v^k */
} moments;

typedef struct node {
    fm_score_bucket bucket;
    uint64_t key; /* all keys in the subtree equal it above `bit` */
    int8_t bit;   /* the highest bit in which the children's keys differ, or LEAF */
    bool has_stale_moments;
    uint32_t n_leaves;
    union {
        struct {
            uint32_t child[2]; /* lower, higher; child[0] also chains the free nodes */
            moments *moments;
        };
        struct {
            uint32_t n_rows[2]; /* negative, positive */
            double max_weight[2];
        };
    };
} node;

struct fm_auc_tree {
    fm_context *ctx;
    node *nodes; /* nodes[NO_NODE] is empty */
    uint32_t root, free_list, n_nodes, capacity;
};

typedef struct row_update {
    bool positive;
    uint64_t key;
    double weight;
    bool needs_rebuild;
} row_update;

fm_auc_tree *fm_auc_tree_new(fm_context *ctx)
{
    fm_auc_tree *tree = FM_NEW(ctx, fm_auc_tree, 1);
    *tree = (fm_auc_tree){.ctx = ctx, .nodes = FM_ZEROS(ctx, node, 8), .n_nodes = 1, .capacity = 8};
    return tree;
}

static uint32_t allocate_node(fm_auc_tree *tree, node contents)
{
    FM_ASSERT(tree->free_list != NO_NODE || tree->n_nodes < tree->capacity);
    uint32_t index = tree->free_list;
    if (index == NO_NODE)
        index = tree->n_nodes++;
    else
        tree->free_list = tree->nodes[index].child[0];
    tree->nodes[index] = contents;
    return index;
}

static void free_node(fm_auc_tree *tree, uint32_t index)
{
    FM_ASSERT(index != NO_NODE && index < tree->n_nodes);
    node *freed = &tree->nodes[index];
    if (freed->bit != LEAF && freed->moments)
        fm_free(tree->ctx, freed->moments);
    freed->child[0] = tree->free_list;
    tree->free_list = index;
}

static void update_branch(const fm_auc_tree *tree, node *branch)
{
    FM_ASSERT(branch->bit != LEAF && branch->child[0] != NO_NODE && branch->child[1] != NO_NODE);
    const node *low = &tree->nodes[branch->child[0]], *high = &tree->nodes[branch->child[1]];
    branch->bucket = fm_merge_buckets(high->bucket, low->bucket);
    branch->n_leaves = high->n_leaves + low->n_leaves;
    branch->has_stale_moments = true;
}

/* `row_delta` is 1 to add the row, or -1 to remove it. */
static void update_leaf(node *leaf, row_update *row, int row_delta)
{
    FM_ASSERT(leaf->bit == LEAF && leaf->key == row->key);
    double weight[2] = {leaf->bucket.negative, leaf->bucket.positive};
    int label = row->positive;
    leaf->n_rows[label] += (uint32_t)row_delta;
    weight[label] += row_delta * row->weight;
    leaf->max_weight[label] = FM_MAX(leaf->max_weight[label], weight[label]);
    if (leaf->n_rows[label] == 0)
        weight[label] = leaf->max_weight[label] = 0;
    row->needs_rebuild = weight[label] < FM_MIN_REMAINING_FRACTION * leaf->max_weight[label];
    leaf->bucket = fm_make_tied_bucket(weight[1], weight[0]);
}

/* insert_row() and remove_row() return the index of the node that replaces node `index`. */
static uint32_t insert_row(fm_auc_tree *tree, uint32_t index, row_update *row)
{
    if (index == NO_NODE)
        index = allocate_node(
            tree, (node){.key = row->key, .bit = LEAF, .n_leaves = 1, .n_rows = {0, 0}});
    node *current = &tree->nodes[index];
    uint64_t difference = current->key ^ row->key;
    int bit = difference ? 63 - __builtin_clzll(difference) : LEAF;
    if (bit > current->bit) {
        node branch = {.key = row->key, .bit = (int8_t)bit};
        branch.child[(current->key >> bit) & 1] = index;
        index = allocate_node(tree, branch);
        current = &tree->nodes[index];
    }
    if (current->bit == LEAF) {
        update_leaf(current, row, 1);
    } else {
        uint32_t *child = &current->child[(row->key >> current->bit) & 1];
        *child = insert_row(tree, *child, row);
        update_branch(tree, current);
    }
    return index;
}

static uint32_t remove_row(fm_auc_tree *tree, uint32_t index, row_update *row)
{
    node *current = &tree->nodes[index];
    uint32_t successor = NO_NODE;
    if (current->bit == LEAF) {
        row->needs_rebuild = current->key != row->key || current->n_rows[row->positive] == 0;
        if (!row->needs_rebuild)
            update_leaf(current, row, -1);
        if (current->n_rows[0] > 0 || current->n_rows[1] > 0)
            return index;
    } else {
        size_t child_index = (row->key >> current->bit) & 1;
        current->child[child_index] = remove_row(tree, current->child[child_index], row);
        if (current->child[child_index] != NO_NODE) {
            update_branch(tree, current);
            return index;
        }
        successor = current->child[1 - child_index];
    }
    free_node(tree, index);
    return successor;
}

void fm_auc_tree_add(fm_auc_tree *tree, bool positive, uint64_t key, double weight)
{
    fm_check_interrupts(tree->ctx);
    /* Reserve two nodes first, since insert_row() holds pointers into `nodes`. */
    if (tree->n_nodes + 2 > tree->capacity) {
        if (tree->capacity > UINT32_MAX / 2)
            fm_fail(tree->ctx, FM_LIMIT_EXCEEDED, "Round the scores, or narrow the frame.",
                    "too many distinct scores in a window");
        tree->nodes = fm_realloc(tree->ctx, tree->nodes, 2 * (size_t)tree->capacity, sizeof(node));
        tree->capacity *= 2;
    }
    tree->root = insert_row(tree, tree->root, &(row_update){positive, key, weight, false});
}

bool fm_auc_tree_remove(fm_auc_tree *tree, bool positive, uint64_t key, double weight)
{
    row_update row = {positive, key, weight, false};
    if (tree->root == NO_NODE)
        return false;
    tree->root = remove_row(tree, tree->root, &row);
    return !row.needs_rebuild;
}

fm_score_bucket fm_auc_tree_get_total(const fm_auc_tree *tree)
{
    return tree->nodes[tree->root].bucket;
}

/* From the moments in v to those in shift + scale v, by the binomial theorem. */
static void translate_moments(moments *series, double shift, double scale)
{
    double power = 1;
    for (int k = 0; k < N_TERMS; k++, power *= scale)
        for (int j = 0; j < 2; j++)
            series->sums[k][j] *= power;
    for (int pass = 1; pass < N_TERMS; pass++)
        for (int k = N_TERMS - 1; k >= pass; k--)
            for (int j = 0; j < 2; j++)
                series->sums[k][j] += shift * series->sums[k - 1][j];
}

static void add_child_moments(fm_auc_tree *tree, const node *branch, fm_score_bucket above,
                              double ancestor_weight, moments *out);

static const moments *get_moments(fm_auc_tree *tree, node *branch)
{
    FM_ASSERT(branch->bit != LEAF);
    if (branch->has_stale_moments) {
        fm_check_interrupts(tree->ctx);
        if (!branch->moments)
            branch->moments = FM_NEW(tree->ctx, moments, 1);
        memset(branch->moments, 0, sizeof(moments));
        add_child_moments(tree, branch, (fm_score_bucket){0}, fm_get_bucket_weight(branch->bucket),
                          branch->moments);
        branch->has_stale_moments = false;
    }
    return branch->moments;
}

/*
 * Adds the subtree `current` to the moments `out` of an ancestor. `above` is the bucket of that
 * ancestor's rows that score higher than the subtree.
 */
static void add_node_moments(fm_auc_tree *tree, node *current, fm_score_bucket above,
                             double ancestor_weight, moments *out)
{
    if (current->bucket.positive == 0)
        return;
    if (current->bit == LEAF) {
        fm_score_bucket cumulative = fm_merge_buckets(above, current->bucket);
        double v = 0.5 - fm_get_bucket_weight(cumulative) / ancestor_weight,
               term = current->bucket.positive;
        for (int k = 0; k < N_TERMS; k++, term *= v) {
            out->sums[k][0] += term;
            out->sums[k][1] += term * cumulative.positive;
        }
    } else if (current->n_leaves < MIN_EXPANDED_LEAVES) {
        add_child_moments(tree, current, above, ancestor_weight, out);
    } else {
        moments translated = *get_moments(tree, current);
        double weight = fm_get_bucket_weight(current->bucket);
        translate_moments(&translated,
                          0.5 - (fm_get_bucket_weight(above) + weight / 2) / ancestor_weight,
                          weight / ancestor_weight);
        for (int k = 0; k < N_TERMS; k++) {
            out->sums[k][0] += translated.sums[k][0];
            out->sums[k][1] += translated.sums[k][1] + translated.sums[k][0] * above.positive;
        }
    }
}

static void add_child_moments(fm_auc_tree *tree, const node *branch, fm_score_bucket above,
                              double ancestor_weight, moments *out)
{
    node *low = &tree->nodes[branch->child[0]], *high = &tree->nodes[branch->child[1]];
    add_node_moments(tree, high, above, ancestor_weight, out);
    add_node_moments(tree, low, fm_merge_buckets(above, high->bucket), ancestor_weight, out);
}

/* The subtree's part of the precision sum. `above` is the bucket of all rows that score higher. */
static double sum_precisions(fm_auc_tree *tree, node *current, fm_score_bucket above)
{
    if (current->bucket.positive == 0)
        return 0;
    if (current->bit == LEAF)
        return current->bucket.positive *
               fm_get_bucket_precision(fm_merge_buckets(above, current->bucket));

    double weight = fm_get_bucket_weight(current->bucket);
    if (current->n_leaves >= MIN_EXPANDED_LEAVES &&
        fm_get_bucket_weight(above) >= MIN_SEPARATION * weight) {
        const moments *series = get_moments(tree, current);
        double center = fm_get_bucket_weight(above) + weight / 2, ratio = weight / center, sum = 0;
        for (int k = N_TERMS - 1; k >= 0; k--)
            sum = sum * ratio + (above.positive * series->sums[k][0] + series->sums[k][1]);
        return sum / center;
    }
    node *low = &tree->nodes[current->child[0]], *high = &tree->nodes[current->child[1]];
    return sum_precisions(tree, high, above) +
           sum_precisions(tree, low, fm_merge_buckets(above, high->bucket));
}

double fm_auc_tree_compute_precision_sum(fm_auc_tree *tree)
{
    return sum_precisions(tree, &tree->nodes[tree->root], (fm_score_bucket){0});
}
