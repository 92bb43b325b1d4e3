/* The SIMD search of a k-d tree: depth first, visiting a node's slots in order of distance. */
#include "core/algorithms/neighbors/kd_tree.h"
#include "core/math/simd.h"

#define VECTORS_PER_NODE (FM_KD_FANOUT / FM_LANES)
#define SLOT_MASK ((uint32_t)FM_KD_FANOUT - 1)
#define INFINITE_PACKED_KEY UINT32_C(0x7FF00000)
#define LEAVES_PER_INTERRUPT_CHECK 256

typedef struct query_state {
    fm_context *ctx;
    const fm_kd_tree *tree;
    const double *point;
    size_t k;
    fm_keyed_index *heap;
    size_t n_leaves; /* visited so far */
} query_state;

/*
 * The distance keys of a node's slots. A packed key is a key's leading bits followed by the slot
 * index, so one minimum over 32-bit integers finds the next slot to visit.
 */
typedef struct node_distances {
    double keys[FM_KD_FANOUT];
    uint32_t packed_keys[FM_KD_FANOUT];
} node_distances;

FM_INLINE uint32_t pack_key_and_slot(double key, uint32_t slot)
{
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    return ((uint32_t)(bits >> 32) & ~SLOT_MASK) | slot;
}

/*
 * Returns the smallest packed key >= min_packed_key. If there is none, it wraps around to a smaller
 * one.
 */
FM_INLINE uint32_t find_next_packed_key(const node_distances *distances, uint32_t min_packed_key)
{
    uint32_t min_offset = UINT32_MAX;
#pragma GCC unroll 1
    for (size_t i = 0; i < FM_KD_FANOUT; i++)
        min_offset = FM_MIN(min_offset, distances->packed_keys[i] - min_packed_key);
    return min_packed_key + min_offset;
}

/*
 * pow() need not round monotonically, so a box's key is reduced slightly to remain a lower bound.
 */
static void compute_minkowski_keys(const fm_kd_tree *tree, const double *point, const double *node,
                                   bool is_internal, double *keys)
{
    for (size_t i = 0; i < FM_KD_FANOUT; i++) {
        double nearest[FM_KD_MAX_DIMS];
        for (size_t d = 0; d < tree->n_dims; d++) {
            const double *low = node + (d << is_internal) * FM_KD_FANOUT + i;
            nearest[d] = FM_MIN(FM_MAX(point[d], *low), low[is_internal * FM_KD_FANOUT]);
        }
        keys[i] = isinf(node[i])
                      ? INFINITY
                      : fm_compute_minkowski_distance(tree->p, tree->n_dims, point, nearest) *
                            (is_internal ? 1 - 1e-12 : 1);
    }
}

/* Rounds as fm_compute_distance_key() does, so no point in a box has a smaller key than the box. */
FM_INLINE void compute_l1_l2_keys(size_t n_dims, const double *point, const double *node,
                                  bool is_internal, bool is_euclidean, double *keys)
{
    fm_vec sums[VECTORS_PER_NODE] = {{0}};
    for (size_t d = 0; d < n_dims; d++, node += FM_KD_FANOUT << is_internal) {
        const fm_vec coordinate = fm_splat(point[d]);
        FM_UNROLL
        for (size_t v = 0; v < VECTORS_PER_NODE; v++) {
            fm_vec nearest = fm_load(node + v * FM_LANES);
            if (is_internal)
                nearest = fm_min(fm_max(coordinate, nearest),
                                 fm_load(node + FM_KD_FANOUT + v * FM_LANES));
            sums[v] += is_euclidean ? (coordinate - nearest) * (coordinate - nearest)
                                    : fm_abs(coordinate - nearest);
        }
    }
    FM_UNROLL
    for (size_t v = 0; v < VECTORS_PER_NODE; v++)
        fm_store(keys + v * FM_LANES, sums[v]);
}

FM_INLINE const double *get_node(const fm_kd_tree *tree, unsigned level, size_t node)
{
    return tree->levels[level] + (node * tree->n_dims * FM_KD_FANOUT << (level > 0));
}

FM_INLINE void compute_node_distances(const fm_kd_tree *tree, const double *point,
                                      const double *node, bool is_internal,
                                      node_distances *distances)
{
    if (tree->p == 2)
        compute_l1_l2_keys(tree->n_dims, point, node, is_internal, true, distances->keys);
    else if (tree->p == 1)
        compute_l1_l2_keys(tree->n_dims, point, node, is_internal, false, distances->keys);
    else
        compute_minkowski_keys(tree, point, node, is_internal, distances->keys);
#pragma GCC unroll 1
    for (uint32_t i = 0; i < FM_KD_FANOUT; i++)
        distances->packed_keys[i] = pack_key_and_slot(distances->keys[i], i);
}

/*
 * Returns whether `packed_key` has not wrapped around, and its slot or a later one may have a
 * neighbor.
 */
FM_INLINE bool may_contain_neighbor(const query_state *query, uint32_t packed_key,
                                    uint32_t min_packed_key)
{
    return (packed_key >= min_packed_key) & (packed_key < INFINITE_PACKED_KEY) &
           (packed_key <= pack_key_and_slot(query->heap[0].key, SLOT_MASK));
}

FM_INLINE void prefetch_leaf(const fm_kd_tree *tree, size_t leaf)
{
    for (const double *address = get_node(tree, 0, leaf); address < get_node(tree, 0, leaf + 1);
         address += 8)
        __builtin_prefetch(address);
}

FM_INLINE void visit_leaf(query_state *query, size_t leaf)
{
    const size_t first = fm_kd_get_first_row(query->tree->n_rows, query->tree->depth, leaf);
    node_distances distances;
    compute_node_distances(query->tree, query->point, get_node(query->tree, 0, leaf), false,
                           &distances);
    for (uint32_t min_packed_key = 0, packed_key; may_contain_neighbor(
             query, packed_key = find_next_packed_key(&distances, min_packed_key), min_packed_key);
         min_packed_key = packed_key + 1) {
        const uint32_t slot = packed_key & SLOT_MASK;
        const fm_keyed_index candidate = {distances.keys[slot], (uint32_t)first + slot};
        if (fm_is_key_less(candidate, query->heap[0]))
            fm_neighbor_heap_replace_top(query->heap, query->k, candidate);
    }
    if (++query->n_leaves % LEAVES_PER_INTERRUPT_CHECK == 0)
        fm_check_interrupts(query->ctx);
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is at most root_level */
static void visit_internal_node(query_state *query, unsigned level, size_t node)
{
    FM_ASSERT(level >= 1 && level <= query->tree->root_level);
    const fm_kd_tree *tree = query->tree;
    node_distances distances;
    compute_node_distances(tree, query->point, get_node(tree, level, node), true, &distances);
    for (uint32_t min_packed_key = 0, packed_key = find_next_packed_key(&distances, 0);
         may_contain_neighbor(query, packed_key, min_packed_key);) {
        const size_t child = node * FM_KD_FANOUT + (packed_key & SLOT_MASK);
        const size_t first = fm_kd_get_first_row(tree->n_rows, tree->depth,
                                                 child << (level - 1) * FM_KD_FANOUT_BITS);
        const fm_keyed_index lower_bound = {distances.keys[packed_key & SLOT_MASK],
                                            (uint32_t)first};
        min_packed_key = packed_key + 1;
        packed_key = find_next_packed_key(&distances, min_packed_key);
        if (level == 1 && packed_key < INFINITE_PACKED_KEY)
            prefetch_leaf(tree, node * FM_KD_FANOUT + (packed_key & SLOT_MASK));
        /* Pruning a child that can only lose a tie keeps the search fast among duplicate rows. */
        if (!fm_is_key_less(lower_bound, query->heap[0]))
            continue;
        if (level == 1)
            visit_leaf(query, child);
        else
            visit_internal_node(query, level - 1, child);
    }
}

static void search_tree(fm_context *ctx, const fm_kd_tree *tree, const double *points,
                        size_t n_points, size_t k, fm_keyed_index *heaps)
{
    query_state query = {.ctx = ctx, .tree = tree, .k = k};
    for (size_t i = 0; i < n_points; i++) {
        query.point = points + i * tree->n_dims;
        query.heap = heaps + i * k;
        visit_internal_node(&query, tree->root_level, 0);
    }
}

const fm_kd_kernels FM_KERNEL_TABLE(fm_kd) = {.search_tree = search_tree};
