/* A quantile of the order key by radix selection: each pass counts the next digit of the keys. */
#include <math.h>

#include "core/base/sort.h"
#include "core/distributed/protocol.h"

#define DIGIT_BITS 8
#define N_BINS (1 << DIGIT_BITS)
#define MAX_BIN_FRACTION 0.002 /* of the rows, in the bin that contains the cutoff */

/* Counts the keys that match `prefix` above the digit. The last count is of NULL keys. */
typedef struct digit_request {
    uint64_t prefix;
    int64_t shift;
} digit_request;

static void count_digits(fm_context *ctx, const void *request, const fm_block *rows, double *counts)
{
    (void)ctx;
    const digit_request *digit = request;
    for (size_t i = 0; i < rows->n_rows; i++) {
        double value = rows->x[(i + 1) * rows->stride - 1];
        uint64_t bin = (fm_encode_sort_key(value) ^ digit->prefix) >> digit->shift;
        if (isnan(value))
            counts[N_BINS]++;
        else if (bin < N_BINS)
            counts[bin]++;
    }
}

static void write_digit_request(fm_writer *out, const void *request)
{
    const digit_request *digit = request;
    fm_put_integer(out, "order.prefix", (int64_t)digit->prefix);
    fm_put_integer(out, "order.shift", digit->shift);
}

static const void *read_digit_request(fm_context *ctx, const fm_reader *in, const fm_schema *schema,
                                      size_t *n_sums)
{
    (void)schema;
    digit_request digit = {(uint64_t)fm_get_integer(in, "order.prefix", INT64_MIN, INT64_MAX),
                           fm_get_integer(in, "order.shift", 0, 64 - DIGIT_BITS)};
    *n_sums = N_BINS + 1;
    return fm_memdup(ctx, &digit, 1, sizeof digit);
}

const fm_pass fm_order_key_pass = {"order", count_digits, write_digit_request, read_digit_request};

double fm_find_time_cutoff(fm_context *ctx, const fm_dataset *data, double test_fraction)
{
    double counts[N_BINS + 1], remaining_rows = test_fraction * (double)data->n_rows;
    for (digit_request digit = {0, 64 - DIGIT_BITS};; digit.shift -= DIGIT_BITS) {
        fm_dataset_sum(ctx, data, &fm_order_key_pass, &digit, counts, N_BINS + 1);
        if (counts[N_BINS] > 0)
            fm_fail(ctx, FM_DATA_EXCEPTION, "Filter those rows out, or order by another column.",
                    "the order_by column has NULL values");
        uint64_t bin = N_BINS - 1;
        for (; bin && counts[bin] < remaining_rows; bin--)
            remaining_rows -= counts[bin];
        digit.prefix |= bin << digit.shift;
        if (!digit.shift || counts[bin] <= MAX_BIN_FRACTION * (double)data->n_rows)
            return fm_decode_sort_key(digit.prefix);
    }
}
