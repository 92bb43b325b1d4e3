/*
 * TreeSHAP in O(nodes * depth) time per tree, by numerical integration.
 *
 * On the path to a leaf of value v, let z be the fraction of the cover that passes the splits on
 * one feature (TreeSHAP's zero fraction), and let o be 1 if the row passes them all, else 0 (its
 * one fraction). With A(t) = z (1 - t) + o t, the Shapley weights are Beta integrals, and the leaf
 * contributes to feature i
 *
 *     v * integral over (0, 1) of (o_i - z_i) / A_i(t) * product over j of A_j(t) dt.
 *
 * The integrand is a polynomial whose degree is below the number of features on the path, so
 * Gauss-Legendre quadrature with half as many points is exact. No A is negative, so deep trees
 * cause no cancellation.
 *
 * One depth-first traversal passes the product down and the sum of v * product up. Each edge
 * contributes that sum times the change that it makes to its feature's (o - z) / A.
 */
#include "core/algorithms/tree/tree_shap.h"
#include "core/base/assert.h"
#include "core/math/simd.h"

/* Four quadrature points on every instruction set, so that the results are bit-identical. */
typedef double point_vec __attribute__((vector_size(32), aligned(32)));
#define POINTS_PER_VECTOR 4
/* Exact for 512 features on one path, and within rounding for thousands. */
#define MAX_VECTORS 64

typedef struct quadrature_rule {
    point_vec t, one_minus_t, weight; /* nodes in (0, 1) and their weights */
} quadrature_rule;

/* An edge's values at one vector of quadrature points. */
typedef struct edge_values {
    point_vec product;     /* of all A_j, times the quadrature weights */
    point_vec inverse;     /* 1 / A; once o is 0, z cancels from (o - z) / A and is omitted */
    point_vec subtree_sum; /* of v * product over the leaves under the edge */
} edge_values;

/* An edge on the current path. Edge 0 is a sentinel above the root, with o = z = 1. */
typedef struct path_edge {
    fm_subtree parent;
    bool right;
    bool row_goes_right;
    int32_t feature;
    int32_t previous_edge; /* the nearest ancestor edge on the same feature, or 0 */
    double o;
    double z;              /* 1 once o is 0 */
    double cover_fraction; /* of the root's cover */
} path_edge;

typedef struct shap_state {
    fm_context *ctx;
    const fm_ensemble *ensemble;
    int32_t n_features;
    const quadrature_rule
        *rules[MAX_VECTORS + 1]; /* indexed by vector count; computed on first use */
    path_edge *path;
    edge_values *values;
    int32_t *last_edges;       /* per feature, its deepest edge on the path, or 0 */
    double *cumulative_covers; /* prefix sums of the current tree's leaf covers */
    point_vec *sums;           /* per score and feature */
    double *baselines;
} shap_state;

/* Newton's method on the Legendre polynomial, from Tricomi's estimate of each root. */
static const quadrature_rule *compute_gauss_legendre_rule(fm_context *ctx, int32_t n_vectors)
{
    quadrature_rule *result = FM_NEW(ctx, quadrature_rule, n_vectors);
    int32_t n_points = n_vectors * POINTS_PER_VECTOR;

    for (int32_t i = 0; i < n_points / 2; i++) {
        double root = (1 - (n_points - 1) / (8.0 * n_points * n_points * n_points)) *
                      cos(M_PI * (i + 0.75) / (n_points + 0.5));
        double derivative = 0;

        for (int step = 0; step < 4; step++) {
            double previous = 1, value = root;

            for (int32_t k = 2; k <= n_points; k++) {
                double next = ((2 * k - 1) * root * value - (k - 1) * previous) * (1.0 / k);

                previous = value;
                value = next;
            }
            derivative = n_points * (root * value - previous) / (root * root - 1);
            root -= value / derivative;
        }
        for (int32_t side = 0; side < 2; side++) {
            quadrature_rule *rule = &result[(2 * i + side) / POINTS_PER_VECTOR];
            int32_t lane = (2 * i + side) % POINTS_PER_VECTOR;

            rule->t[lane] = (1 + (side ? root : -root)) / 2;
            rule->one_minus_t[lane] = (1 - (side ? root : -root)) / 2;
            rule->weight[lane] = 1 / ((1 - root * root) * derivative * derivative);
        }
    }
    return result;
}

static int32_t count_point_vectors(const shap_state *state, int32_t depth)
{
    int32_t degree = FM_MAX(1, FM_MIN(depth, state->n_features));

    return FM_MIN((degree + 2 * POINTS_PER_VECTOR - 1) / (2 * POINTS_PER_VECTOR), MAX_VECTORS);
}

FM_INLINE double get_subtree_cover(const shap_state *state, fm_subtree subtree)
{
    return state->cumulative_covers[subtree.leaf + subtree.end - subtree.split + 1] -
           state->cumulative_covers[subtree.leaf];
}

/* Computes path[depth], whose parent and direction are set, and returns its child subtree. */
FM_INLINE fm_subtree push_edge(const shap_state *state, const quadrature_rule *rule,
                               size_t n_vectors, int32_t depth)
{
    path_edge *edge = &state->path[depth];
    const path_edge *previous = &state->path[edge->previous_edge];
    fm_subtree child = fm_get_child(state->ensemble->splits, edge->parent, edge->right);
    double fraction = fm_compute_cover_fraction(get_subtree_cover(state, child),
                                                get_subtree_cover(state, edge->parent));
    double z = previous->z * fraction, o = previous->o * (edge->right == edge->row_goes_right);
    double stored_z = z * o + (1 - o);

    edge->o = o;
    edge->z = stored_z;
    edge->cover_fraction = edge[-1].cover_fraction * fraction;

    edge_values *values = state->values + depth * n_vectors;
    const edge_values *parent_values = values - n_vectors,
                      *previous_values = state->values + edge->previous_edge * n_vectors;
    for (size_t v = 0; v < n_vectors; v++) {
        point_vec o_times_t = o * rule[v].t;

        values[v].product = parent_values[v].product *
                            (previous_values[v].inverse * (z * rule[v].one_minus_t + o_times_t));
        values[v].inverse = 1 / (stored_z * rule[v].one_minus_t + o_times_t);
        values[v].subtree_sum = (point_vec){0};
    }
    return child;
}

FM_INLINE void pop_edge(const shap_state *state, size_t n_vectors, int32_t depth, point_vec *sums)
{
    const path_edge *edge = &state->path[depth], *previous = &state->path[edge->previous_edge];
    edge_values *values = state->values + depth * n_vectors, *parent_values = values - n_vectors;
    const edge_values *previous_values = state->values + edge->previous_edge * n_vectors;
    point_vec sum = sums[edge->feature];

    for (size_t v = 0; v < n_vectors; v++) {
        sum += values[v].subtree_sum * ((edge->o - edge->z) * values[v].inverse -
                                        (previous->o - previous->z) * previous_values[v].inverse);
        parent_values[v].subtree_sum += values[v].subtree_sum;
    }
    sums[edge->feature] = sum;
}

/*
 * Adds the contributions of a leaf with a class distribution to every feature on its path.
 * Distributions are sparse, so that is cheaper than passing one sum per class up the tree.
 */
FM_INLINE void add_distribution_contributions(const shap_state *state, size_t n_vectors,
                                              int32_t depth, fm_class_distribution distribution)
{
    const edge_values *leaf = state->values + depth * n_vectors;

    for (int32_t i = 0; i < distribution.count; i++)
        state->baselines[distribution.classes[i]] +=
            distribution.probabilities[i] * state->path[depth].cover_fraction;
    for (int32_t d = 1; d <= depth; d++) {
        const path_edge *edge = &state->path[d];
        point_vec sum = {0};

        for (size_t v = 0; v < n_vectors; v++)
            sum += leaf[v].product * state->values[d * n_vectors + v].inverse;
        sum *= (edge->o - edge->z) * (state->last_edges[edge->feature] == d);
        for (int32_t i = 0; i < distribution.count; i++)
            state->sums[(size_t)distribution.classes[i] * state->n_features + edge->feature] +=
                distribution.probabilities[i] * sum;
    }
    fm_check_interrupts(state->ctx);
}

FM_INLINE void traverse_tree(const shap_state *state, const fm_stored_tree *tree, int32_t score,
                             const double *x, size_t n_vectors)
{
    const fm_ensemble *ensemble = state->ensemble;
    const quadrature_rule *rule = state->rules[n_vectors];
    point_vec *sums = state->sums + (size_t)score * state->n_features;
    fm_subtree node = fm_get_root(tree);
    int32_t depth = 0;

    for (size_t v = 0; v < n_vectors; v++)
        state->values[v] = (edge_values){.product = rule[v].weight, .inverse = {1, 1, 1, 1}};
    for (;;) {
        while (!fm_is_leaf(node)) {
            const fm_test *test = &ensemble->tests[ensemble->splits[node.split].test];
            path_edge *edge = &state->path[++depth];

            edge->parent = node;
            edge->right = false;
            edge->row_goes_right = fm_evaluate_test(ensemble, test, x[test->feature]);
            edge->feature = test->feature;
            edge->previous_edge = state->last_edges[test->feature];
            state->last_edges[test->feature] = depth;
            if (depth % 1024 == 0)
                fm_check_interrupts(state->ctx);
            node = push_edge(state, rule, n_vectors, depth);
        }
        if (tree->values) {
            edge_values *values = state->values + depth * n_vectors;

            for (size_t v = 0; v < n_vectors; v++)
                values[v].subtree_sum = tree->values[node.leaf] * values[v].product;
            state->baselines[score] += tree->values[node.leaf] * state->path[depth].cover_fraction;
        } else {
            add_distribution_contributions(
                state, n_vectors, depth,
                fm_get_leaf_distribution(ensemble, tree->first_leaf + node.leaf));
        }
        if (node.leaf % 1024 == 0)
            fm_check_interrupts(state->ctx);

        for (;; depth--) {
            if (depth == 0)
                return;
            if (tree->values)
                pop_edge(state, n_vectors, depth, sums);
            if (!state->path[depth].right)
                break;
            state->last_edges[state->path[depth].feature] = state->path[depth].previous_edge;
        }
        state->path[depth].right = true;
        node = push_edge(state, rule, n_vectors, depth);
    }
}

static void explain_tree(shap_state *state, const fm_stored_tree *tree, int32_t score,
                         const double *x)
{
    FM_ASSERT(tree->depth <= state->ensemble->max_depth);
    int32_t n_vectors = count_point_vectors(state, tree->depth);
    double cover = 0;

    if (!state->rules[n_vectors])
        state->rules[n_vectors] = compute_gauss_legendre_rule(state->ctx, n_vectors);
    for (int32_t leaf = 0; leaf <= tree->n_splits; leaf++) {
        cover += fm_get_leaf_cover(state->ensemble, tree->first_leaf + leaf);
        state->cumulative_covers[leaf + 1] = cover;
    }
    /* Specialize the common vector counts, so that their loops are unrolled. */
    if (n_vectors == 1)
        traverse_tree(state, tree, score, x, 1);
    else if (n_vectors == 2)
        traverse_tree(state, tree, score, x, 2);
    else
        traverse_tree(state, tree, score, x, n_vectors);
}

static void explain_rows(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                         size_t n_rows, double *out)
{
    const fm_ensemble *ensemble = model->body;
    size_t n_scores = ensemble->n_scores, n_features = model->schema.n_features;
    double divisor = ensemble->averaged ? ensemble->n_trees : 1;
    fm_mark mark = fm_get_mark(ctx);
    shap_state state = {.ctx = ctx, .ensemble = ensemble, .n_features = model->schema.n_features};

    state.path = FM_NEW(ctx, path_edge, ensemble->max_depth + 1);
    state.values = FM_NEW(ctx, edge_values,
                          (size_t)(ensemble->max_depth + 1) *
                              count_point_vectors(&state, ensemble->max_depth));
    state.last_edges = FM_ZEROS(ctx, int32_t, n_features);
    state.cumulative_covers = FM_NEW(ctx, double, ensemble->max_tree_splits + 2);
    state.sums = FM_NEW(ctx, point_vec, n_scores * n_features);
    state.baselines = FM_NEW(ctx, double, n_scores);
    state.path[0] = (path_edge){.o = 1, .z = 1, .cover_fraction = 1};
    state.cumulative_covers[0] = 0;

    for (size_t row = 0; row < n_rows; row++, x += stride) {
        const point_vec *sum = state.sums;

        memset(state.sums, 0, n_scores * n_features * sizeof(point_vec));
        memcpy(state.baselines, ensemble->base, n_scores * sizeof(double));
        for (int32_t t = 0; t < ensemble->n_trees; t++)
            explain_tree(&state, &ensemble->trees[t], t % ensemble->n_scores, x);
        for (size_t score = 0; score < n_scores; score++) {
            for (size_t j = 0; j < n_features; j++, sum++)
                *out++ = (((*sum)[0] + (*sum)[1]) + ((*sum)[2] + (*sum)[3])) / divisor;
            *out++ = state.baselines[score] / divisor;
            fm_check_interrupts(ctx);
        }
    }
    fm_release_to_mark(ctx, mark);
}

const fm_shap_kernels FM_KERNEL_TABLE(fm_shap) = {explain_rows};
