/*
 * Tests both searches against exhaustive exact distances, on each ISA, including the order of ties.
 */
#include "support.h"

#include "core/algorithms/neighbors/search.h"

#define N_QUERIES ((size_t)13)

typedef enum data_distribution {
    STANDARD_NORMAL,
    FEW_VALUES,   /* many duplicate rows and tied distances */
    FAR_CLUSTERS, /* distances that differ by less than float32 resolution */
    N_DISTRIBUTIONS
} data_distribution;

static const double *generate_rows(fm_context *ctx, data_distribution distribution, size_t n_rows,
                                   size_t n_dims)
{
    double *x = test_generate_normals(ctx, n_rows * n_dims + 8, distribution);
    for (size_t i = 0; i < n_rows * n_dims; i++)
        x[i] = distribution == FEW_VALUES     ? round(x[i])
               : distribution == FAR_CLUSTERS ? x[i] + 3e3 * (double)(i / n_dims % 3)
                                              : x[i];
    return x;
}

static void check_nearest(fm_context *ctx, const fm_metric_space *space, const double *point,
                          size_t k, fm_keyed_index *heap)
{
    fm_keyed_index *distances = FM_NEW(ctx, fm_keyed_index, space->n_rows);
    for (uint32_t row = 0; row < space->n_rows; row++)
        distances[row] =
            (fm_keyed_index){fm_compute_distance_key(space->p, space->n_dims, point,
                                                     space->rows + row * space->n_dims),
                             row};
    fm_neighbor_heap_sort(heap, k);
    size_t n_nearer = 0;
    for (size_t row = 0; row < space->n_rows; row++)
        n_nearer += fm_is_key_less(distances[row], heap[k - 1]);
    assert_int_equal(n_nearer, k - 1);
    for (size_t rank = 0; rank < k; rank++) {
        assert_true(heap[rank].key == distances[heap[rank].index].key);
        assert_true(rank == 0 || fm_is_key_less(heap[rank - 1], heap[rank]));
    }
    fm_free(ctx, distances);
}

static void check_searches(fm_context *ctx, data_distribution distribution, size_t n_rows,
                           size_t n_dims, double p, size_t k)
{
    const fm_mark mark = fm_get_mark(ctx);
    const double *queries = generate_rows(ctx, distribution, N_QUERIES + n_rows, n_dims);
    const fm_block rows = {.n_rows = n_rows, .stride = n_dims, .x = queries + N_QUERIES * n_dims};
    const fm_schema schema = fm_make_numeric_schema(ctx, (int32_t)n_dims, "x");
    const fm_profile profile = fm_profile_block(ctx, &schema, &rows);
    fm_metric_space space = fm_metric_space_new(ctx, fm_design_new(ctx, &schema, &profile, 0), p,
                                                false, rows.x, n_rows);
    const uint32_t *order = fm_kd_tree_order_rows(ctx, &space);
    double *ordered = fm_allocate_rows(ctx, n_rows, n_dims);
    for (size_t i = 0; i < n_rows * n_dims; i++)
        ordered[i] = rows.x[order[i / n_dims] * n_dims + i % n_dims];
    space.rows = ordered;

    fm_keyed_index *heaps = FM_NEW(ctx, fm_keyed_index, 2 * N_QUERIES * k);
    fm_neighbor_heap_clear(heaps, 2 * N_QUERIES * k);
    fm_kd_tree_search(ctx, fm_kd_tree_new(ctx, &space), queries, N_QUERIES, k, heaps);
    fm_brute_force_search(ctx, fm_brute_force_new(ctx, &space), queries, N_QUERIES, k,
                          heaps + N_QUERIES * k);
    for (size_t i = 0; i < 2 * N_QUERIES; i++)
        check_nearest(ctx, &space, queries + i % N_QUERIES * n_dims, k, heaps + i * k);
    fm_release_to_mark(ctx, mark);
}

static void test_searches_are_exact(void **state)
{
    fm_context *ctx = *state;
    FOR_EACH_ISA(isa)
    {
        ctx->isa = isa;
        for (data_distribution distribution = STANDARD_NORMAL; distribution < N_DISTRIBUTIONS;
             distribution++)
            for (int p = 1; p <= 3; p++) {
                check_searches(ctx, distribution, 33, 1, p, 33);
                check_searches(ctx, distribution, 256, 2, p, 1);
                check_searches(ctx, distribution, 700, 7, p, 40);
            }
    }
    for (data_distribution distribution = STANDARD_NORMAL; distribution < N_DISTRIBUTIONS;
         distribution++)
        check_searches(ctx, distribution, 4100, 3, 2, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(test_searches_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
