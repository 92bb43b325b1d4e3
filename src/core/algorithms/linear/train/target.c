/* One pass that sums the statistics of a count target, locally or on shards. */
#include "core/algorithms/linear/train/target.h"

#include <math.h>

#include "core/math/distributions.h"

enum {
    SUM_WEIGHT,
    SUM_NEGATIVE,
    SUM_Y,
    SUM_Y_LOG_Y,
    SUM_LOG_FACTORIAL,
    N_COUNT_SUMS
};
#define N_SMALL_COUNTS 64

static void add_count(double y, double w, double *sums)
{
    sums[SUM_WEIGHT] += w;
    sums[SUM_NEGATIVE] += y < 0;
    if (y > 0 && w > 0) {
        sums[SUM_Y] += w * y;
        sums[SUM_Y_LOG_Y] += w * y * log(y);
        sums[SUM_LOG_FACTORIAL] += w * fm_log_gamma(y + 1);
    }
}

/* Sums the weights of each small count first, because log Γ is slow. */
static void add_block(fm_context *ctx, const void *request, const fm_block *rows, double *sums)
{
    (void)ctx, (void)request;
    double count_weights[N_SMALL_COUNTS] = {0};
    for (size_t r = 0; r < rows->n_rows; r++) {
        double y = rows->y[r], w = rows->w ? rows->w[r] : 1;
        if (y >= 0 && y < N_SMALL_COUNTS && y == (int)y)
            count_weights[(int)y] += w;
        else
            add_count(y, w, sums);
    }
    for (int y = 0; y < N_SMALL_COUNTS; y++)
        add_count(y, count_weights[y], sums);
}

static void write_request(fm_writer *out, const void *request)
{
    (void)out;
    (void)request;
}

static const void *read_request(fm_context *ctx, const fm_reader *in, const fm_schema *schema,
                                size_t *n_sums)
{
    (void)ctx;
    fm_check_field(in, schema->task == FM_REGRESSION, "task");
    *n_sums = N_COUNT_SUMS;
    return NULL;
}

const fm_pass fm_poisson_target_pass = {"linear target", add_block, write_request, read_request};

fm_poisson_statistics fm_compute_poisson_statistics(fm_context *ctx, const fm_dataset *data)
{
    double sums[N_COUNT_SUMS];
    fm_dataset_sum(ctx, data, &fm_poisson_target_pass, NULL, sums, N_COUNT_SUMS);
    return (fm_poisson_statistics){.n_negative = sums[SUM_NEGATIVE],
                                   .mean = sums[SUM_Y] / sums[SUM_WEIGHT],
                                   .y_log_y = sums[SUM_Y_LOG_Y] / sums[SUM_WEIGHT],
                                   .log_factorial = sums[SUM_LOG_FACTORIAL] / sums[SUM_WEIGHT]};
}
