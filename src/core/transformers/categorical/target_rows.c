/* Orders the training rows of a target stage, assigns their folds, and scales their targets. */
#include "core/transformers/categorical/target_rows.h"

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/data/split/splitter.h"
#include "core/transformers/categorical/target.h"

#define FOLD_STREAM 0x746172676574u /* makes the folds unrelated to the learner's */
#define TAIL_FRACTION 0.01          /* of the targets on each side of the median */
#define MIN_WEIGHT 1e-30
#define PEAK_ROW_BYTES 64

/* Sets each row's index, partition and period. */
static void assign_folds(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                         fm_target_rows *out)
{
    const fm_split_config config = {.n_folds = data->keys & FM_KEY_TIME ? FM_TARGET_PERIODS - 1
                                                                        : FM_TARGET_PARTITIONS,
                                    .seed = seed};
    const fm_folds folds = fm_create_inner_folds(ctx, data, config, data->keys, seed);
    const uint32_t *shuffle = fm_dataset_compute_shuffle(ctx, data, seed);
    out->is_forward = folds.period != NULL;
    out->n_partitions = folds.partition ? FM_TARGET_PARTITIONS : 1;

    size_t starts[FM_TARGET_PERIODS + 1] = {0};
    for (size_t i = 0; folds.period && i < out->n_rows; i++) {
        starts[folds.period[i] + 1]++;
        fm_check_interrupts_at_row(ctx, i);
    }
    for (size_t period = 1; period < FM_TARGET_PERIODS; period++)
        starts[period] += starts[period - 1];
    for (size_t i = 0; i < out->n_rows; i++) {
        const fm_target_row row = {
            .index = shuffle[i],
            .partition = folds.partition ? (uint8_t)(folds.partition[i] % FM_TARGET_PARTITIONS) : 0,
            .period = folds.period ? (uint8_t)folds.period[i] : 0};
        out->rows[starts[row.period]++] = row;
        fm_check_interrupts_at_row(ctx, i);
    }
}

static void count_visible_rows(fm_context *ctx, fm_target_rows *out)
{
    uint32_t sizes[FM_TARGET_PERIODS][FM_TARGET_PARTITIONS] = {0};
    for (size_t i = 0; i < out->n_rows; i++) {
        sizes[out->rows[i].period][out->rows[i].partition]++;
        fm_check_interrupts_at_row(ctx, i);
    }
    for (int32_t partition = 0; partition < out->n_partitions; partition++) {
        uint32_t n_earlier = 0;
        for (int32_t period = 0; period < FM_TARGET_PERIODS; period++) {
            uint32_t n_current = 0;
            for (int32_t other = 0; other < out->n_partitions; other++)
                n_current +=
                    other != partition || out->n_partitions == 1 ? sizes[period][other] : 0;
            out->n_visible_rows[period][partition] = out->is_forward ? n_earlier : n_current;
            n_earlier += n_current;
        }
    }
}

/* The number of `sorted` keys below `key`. */
static size_t count_lower_keys(const uint64_t *sorted, size_t count, uint64_t key)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = low + (count - low) / 2;
        if (sorted[middle] < key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/*
 * The number of targets to clip, of `count` on one side of the median. Counting per side preserves
 * the variation of a target that is mostly zero.
 */
static size_t count_clipped_targets(size_t count)
{
    return count > 1 ? (size_t)ceil(TAIL_FRACTION * (double)count) : 0;
}

static double bound_target(uint64_t key)
{
    return fmax(fmin(fm_decode_sort_key(key), FM_MAX_ENCODED_TARGET), -FM_MAX_ENCODED_TARGET);
}

/* Replaces each target by its mid-rank, as a fraction. `indexes` and `sorted` are parallel. */
static void rank_targets(fm_context *ctx, const uint64_t *sorted, const uint32_t *indexes,
                         size_t n_rows, double *y)
{
    for (size_t first = 0, end = 0; first < n_rows; first = end) {
        end = count_lower_keys(sorted, n_rows, sorted[first] + 1);
        for (size_t i = first; i < end; i++) {
            y[indexes[i]] = (double)(first + end) / (double)(2 * n_rows);
            fm_check_interrupts_at_row(ctx, i);
        }
    }
}

/* Maps a regression's targets to [0, 1], so that no outlier dominates the means. */
static void scale_targets(fm_context *ctx, const fm_options *options, double *y,
                          fm_target_rows *out)
{
    const size_t n_rows = out->n_rows;
    uint64_t *sorted = FM_NEW(ctx, uint64_t, n_rows);
    for (size_t i = 0; i < n_rows; i++) {
        sorted[i] = fm_encode_sort_key(y[i]);
        fm_check_interrupts_at_row(ctx, i);
    }
    const uint32_t *indexes = fm_argsort_keys(ctx, sorted, n_rows);
    if (fm_option_equals(options, "loss", "absolute") ||
        fm_option_equals(options, "loss", "quantile") ||
        fm_option_equals(options, "loss", "huber")) {
        rank_targets(ctx, sorted, indexes, n_rows, y);
        return;
    }
    const uint64_t median = sorted[n_rows / 2];
    const size_t n_below = count_lower_keys(sorted, n_rows, median);
    const size_t n_above = n_rows - count_lower_keys(sorted, n_rows, median + 1);
    const double low = out->low = bound_target(sorted[count_clipped_targets(n_below)]);
    const double high = out->high =
        bound_target(sorted[n_rows - 1 - count_clipped_targets(n_above)]);
    for (size_t i = 0; i < n_rows; i++) {
        y[i] = y[i] <= low ? 0 : y[i] >= high ? 1 : (y[i] - low) / (high - low);
        fm_check_interrupts_at_row(ctx, i);
    }
}

/*
 * Scales the weights to a mean of 1 in each class. That cancels class weights, which would count
 * one row of a rare class as many observations.
 */
static void scale_weights(fm_context *ctx, int32_t n_classes, const double *y, const double *w,
                          fm_target_rows *out)
{
    struct {
        double max, relative_sum, n_rows;
    } *totals = fm_alloc_zero(ctx, (size_t)FM_MAX(n_classes, 1), sizeof *totals);
    for (int pass = 0; pass < 3; pass++) {
        for (size_t i = 0; i < out->n_rows; i++) {
            fm_target_row *row = &out->rows[i];
            const size_t k = n_classes ? (size_t)y[row->index] : 0;
            const double weight = w[row->index];
            if (pass == 0) {
                totals[k].max = fmax(totals[k].max, weight);
                totals[k].n_rows++;
            } else if (pass == 1) {
                totals[k].relative_sum += weight / totals[k].max;
            } else {
                row->weight = (float)fmax(
                    weight / totals[k].max * totals[k].n_rows / totals[k].relative_sum, MIN_WEIGHT);
            }
            fm_check_interrupts_at_row(ctx, i);
        }
    }
}

static void compute_priors(fm_context *ctx, fm_target_rows *out)
{
    double total_weight = 0;
    for (size_t i = 0; i < out->n_rows; i++) {
        const fm_target_row *row = &out->rows[i];
        out->priors[row->score] += (double)row->weight * row->value;
        total_weight += row->weight;
        fm_check_interrupts_at_row(ctx, i);
    }
    for (int32_t k = 0; k < out->n_scores; k++)
        out->priors[k] /= total_weight;
}

const fm_target_rows *fm_prepare_target_rows(const fm_stage_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const fm_dataset *data = fit->data;
    const int32_t n_scores = fm_get_score_count(&data->schema);
    fm_dataset_reserve_memory(ctx, data, data->n_rows * PEAK_ROW_BYTES);
    fm_target_rows *out = FM_NEW(ctx, fm_target_rows, 1);
    *out = (fm_target_rows){.n_rows = data->n_rows,
                            .rows = FM_NEW(ctx, fm_target_row, data->n_rows),
                            .n_scores = n_scores,
                            .priors = FM_ZEROS(ctx, double, n_scores),
                            .high = 1};
    const fm_mark mark = fm_get_mark(ctx);
    assign_folds(ctx, data, fm_random(fit->config->seed, FOLD_STREAM), out);
    count_visible_rows(ctx, out);
    fm_release_to_mark(ctx, mark);

    double *y = fm_dataset_copy_targets(ctx, data);
    if (data->schema.task == FM_REGRESSION)
        scale_targets(ctx, &fit->config->options, y, out);
    for (size_t i = 0; i < out->n_rows; i++) {
        fm_target_row *row = &out->rows[i];
        row->weight = 1;
        row->value = n_scores > 1 ? 1 : (float)y[row->index];
        row->score = n_scores > 1 ? (uint16_t)y[row->index] : 0;
        fm_check_interrupts_at_row(ctx, i);
    }
    if (data->weighted)
        scale_weights(ctx, data->schema.n_classes, y, fm_dataset_copy_weights(ctx, data), out);
    compute_priors(ctx, out);
    fm_release_to_mark(ctx, mark);
    return out;
}
