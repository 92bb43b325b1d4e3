/* The SIMD float32 filter of the brute-force search. */
#include "core/algorithms/neighbors/brute_force_kernels.h"

#include "core/math/simd.h"

#define PANEL_ROWS (2 * FM_LANESF)

FM_INLINE fm_vecf add_term(bool manhattan, fm_vecf a, fm_vecf b, fm_vecf sum)
{
    return manhattan ? sum + fm_maxf(a, b) : fm_fmaf(a, b, sum);
}

/* `group_size` and `manhattan` are constants after inlining, so the scores stay in registers. */
FM_INLINE size_t find_panel_specialized(fm_filter_job *job, size_t panel, size_t end,
                                        size_t group_size, bool manhattan)
{
    const size_t n_dims = job->n_dims;
    const float *points = job->panels + panel * (n_dims + 1) * PANEL_ROWS;
    for (; panel < end; panel++) {
        fm_vecf low[FM_FILTER_GROUP_SIZE], high[FM_FILTER_GROUP_SIZE];
        FM_UNROLL
        for (size_t q = 0; q < group_size; q++) {
            low[q] = fm_loadf(points);
            high[q] = fm_loadf(points + FM_LANESF);
        }
        points += PANEL_ROWS;
        const float *queries = job->queries;
#pragma GCC unroll 4
        for (size_t d = 0; d < n_dims; d++, points += PANEL_ROWS, queries += FM_FILTER_GROUP_SIZE) {
            fm_vecf low_points = fm_loadf(points), high_points = fm_loadf(points + FM_LANESF);
            FM_UNROLL
            for (size_t q = 0; q < group_size; q++) {
                fm_vecf query = fm_splatf(queries[q]);
                low[q] = add_term(manhattan, query, low_points, low[q]);
                high[q] = add_term(manhattan, query, high_points, high[q]);
            }
        }

        fm_vec_i32 any = {0};
        FM_UNROLL
        for (size_t q = 0; q < group_size; q++)
            any |= fm_minf(low[q], high[q]) <= job->thresholds[q];
        if (__builtin_expect(fm_mask_bitsf(any) != 0, 0)) {
            FM_UNROLL
            for (size_t q = 0; q < group_size; q++) {
                job->hits[q] = fm_mask_bitsf(low[q] <= job->thresholds[q]) |
                               fm_mask_bitsf(high[q] <= job->thresholds[q]) << FM_LANESF;
                fm_storef(job->scores[q], low[q]);
                fm_storef(job->scores[q] + FM_LANESF, high[q]);
            }
            break;
        }
    }
    return panel;
}

static size_t find_panel(fm_filter_job *job, size_t panel, size_t end)
{
    FM_ASSERT(job->n_queries >= 1 && job->n_queries <= FM_FILTER_GROUP_SIZE);
    if (job->n_queries == 1)
        return job->manhattan ? find_panel_specialized(job, panel, end, 1, true)
                              : find_panel_specialized(job, panel, end, 1, false);
    return job->manhattan ? find_panel_specialized(job, panel, end, FM_FILTER_GROUP_SIZE, true)
                          : find_panel_specialized(job, panel, end, FM_FILTER_GROUP_SIZE, false);
}

const fm_brute_force_kernels FM_KERNEL_TABLE(fm_brute_force) = {.panel_rows = PANEL_ROWS,
                                                                .find_panel = find_panel};
