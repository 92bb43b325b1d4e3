/* The initial scores of boosting, and the renewal of leaf values (Friedman, 2001, section 4). */
#include "core/algorithms/tree/train/objective.h"

#include <math.h>

#include "core/data/shuffle.h"

#define MIN_CLASS_FREQUENCY 1e-9
/* With a log link, the minimum mean target of a fold, relative to that of all rows. */
#define MIN_RELATIVE_MEAN 1e-6
#define MIN_MAGNITUDE 1e-120 /* so that its square does not underflow */
/* A quantile of more rows uses a systematic sample, which is unbiased as the rows are shuffled. */
#define MAX_QUANTILE_ROWS 65536
/* A dominant row has at least this fraction of the total weight, and this multiple of the mean. */
#define DOMINANT_WEIGHT_FRACTION 0.1
#define DOMINANT_WEIGHT_MULTIPLE 30

typedef struct weighted_value {
    double value, weight;
} weighted_value;

typedef struct residual_list {
    weighted_value *items;
    size_t count;
    double total_weight;
} residual_list;

/* `scores` and `rows` may be NULL, as in fm_renew_leaf_value(). The caller frees `items`. */
static residual_list collect_residuals(fm_context *ctx, const fm_binned_table *table,
                                       const double *scores, const uint32_t *rows, size_t n_rows)
{
    FM_ASSERT(n_rows > 0 && n_rows <= table->n_rows);

    size_t stride = (n_rows + MAX_QUANTILE_ROWS - 1) / MAX_QUANTILE_ROWS;
    residual_list list = {.items = FM_NEW(ctx, weighted_value, (n_rows + stride - 1) / stride)};
    for (size_t i = 0; i < n_rows; i += stride) {
        size_t row = rows ? rows[i] : i;
        weighted_value item = {table->y[row] - (scores ? scores[row] : 0),
                               table->w ? table->w[row] : 1};
        list.items[list.count++] = item;
        list.total_weight += item.weight;
    }
    return list;
}

/*
 * Moves the items below `pivot`, or with is_inclusive up to it, to the front. Returns their count
 * and sets front_weight.
 */
static size_t partition_items(weighted_value *items, size_t count, double pivot, bool is_inclusive,
                              double *front_weight)
{
    size_t n_front = 0;
    for (size_t i = 0; i < count; i++) {
        weighted_value item = items[i];
        bool is_front = is_inclusive ? item.value <= pivot : item.value < pivot;
        items[i] = items[n_front];
        items[n_front] = item;
        n_front += is_front;
    }
    *front_weight = 0;
    for (size_t i = 0; i < n_front; i++)
        *front_weight += items[i].weight;
    return n_front;
}

/* Weighted quickselect. If `quantile` falls exactly between two values, returns their midpoint. */
static double select_quantile(residual_list list, double quantile)
{
    double remaining_weight = quantile * list.total_weight, next_value = INFINITY, front_weight;
    for (;;) {
        double pivot = list.items[list.count / 2].value;
        size_t n_front = partition_items(list.items, list.count, pivot, false, &front_weight);
        if (n_front && front_weight >= remaining_weight) {
            list.count = n_front;
            next_value = pivot;
            continue;
        }
        n_front = partition_items(list.items, list.count, pivot, true, &front_weight);
        list.items += n_front;
        list.count -= n_front;
        remaining_weight -= front_weight;
        if (remaining_weight > 0 && list.count)
            continue;
        for (size_t i = 0; i < list.count; i++)
            next_value = FM_MIN(next_value, list.items[i].value);
        return remaining_weight == 0 && next_value < INFINITY ? pivot + (next_value - pivot) / 2
                                                              : pivot;
    }
}

double fm_compute_huber_threshold(fm_context *ctx, const fm_tree_objective *objective,
                                  const double *scores)
{
    residual_list list =
        collect_residuals(ctx, objective->table, scores, NULL, objective->table->n_rows);
    double mean = 0;
    for (size_t i = 0; i < list.count; i++) {
        list.items[i].value = fabs(list.items[i].value);
        mean += list.items[i].value * (list.items[i].weight / list.total_weight);
    }
    double median = select_quantile(list, 0.5);
    fm_free(ctx, list.items);
    /* The median is 0 if over half of the rows are fitted exactly. */
    return FM_HUBER_THRESHOLD / FM_NORMAL_MAD * (median > 0 ? median : mean);
}

double fm_renew_leaf_value(fm_context *ctx, const fm_tree_objective *objective,
                           const double *scores, const uint32_t *rows, size_t n_rows,
                           double threshold)
{
    FM_ASSERT(objective->loss->needs_leaf_renewal);

    residual_list list = collect_residuals(ctx, objective->table, scores, rows, n_rows);
    double quantile = select_quantile(list, objective->quantile), shift = 0;
    for (size_t i = 0; objective->loss->has_threshold && i < list.count; i++) {
        double deviation = list.items[i].value - quantile;
        shift += list.items[i].weight * FM_MIN(FM_MAX(deviation, -threshold), threshold);
    }
    fm_free(ctx, list.items);
    fm_check_interrupts(ctx);
    return quantile + shift / list.total_weight;
}

/* The power of two that scales `magnitude` into [0.5, 1). */
static double compute_normalizing_scale(double magnitude)
{
    int exponent;
    frexp(FM_MAX(magnitude, MIN_MAGNITUDE), &exponent);
    return ldexp(1, -exponent);
}

/*
 * The weight of `row` in the initial scores. A dominant row gets the minimum weight, since a score
 * that fits only that row would leave the other rows with a Hessian too small to split.
 */
static double get_initial_weight(const fm_tree_objective *objective, const bool *is_training,
                                 size_t row)
{
    if (is_training && !is_training[row])
        return 0;
    double weight = objective->table->w ? objective->table->w[row] : 1;
    return weight < objective->dominant_weight ? weight : objective->min_weight;
}

static double *compute_class_scores(fm_context *ctx, const fm_tree_objective *objective,
                                    const bool *is_training)
{
    const fm_binned_table *table = objective->table;
    size_t n_classes = FM_MAX(objective->n_scores, 2);
    double *scores = FM_ZEROS(ctx, double, n_classes), total_weight = 0;
    for (size_t row = 0; row < table->n_rows; row++) {
        double weight = get_initial_weight(objective, is_training, row);
        scores[(size_t)table->y[row]] += weight;
        total_weight += weight;
        fm_check_interrupts_at_row(ctx, row);
    }
    for (size_t k = 0; k < n_classes; k++)
        scores[k] = log(FM_MAX(scores[k] / total_weight, MIN_CLASS_FREQUENCY));
    if (n_classes == 2)
        scores[0] = scores[1] - scores[0];
    return scores;
}

static double compute_mean_target(fm_context *ctx, const fm_tree_objective *objective,
                                  const bool *is_training)
{
    const fm_binned_table *table = objective->table;
    double sum = 0, total_weight = 0;
    for (size_t row = 0; row < table->n_rows; row++) {
        double weight = get_initial_weight(objective, is_training, row);
        sum += (table->y[row] - table->y[0]) * weight;
        total_weight += weight;
        fm_check_interrupts_at_row(ctx, row);
    }
    return table->y[0] + sum / total_weight;
}

static double compute_target_quantile(fm_context *ctx, const fm_tree_objective *objective,
                                      const bool *is_training)
{
    size_t n_rows = objective->table->n_rows, n_training = 0;
    if (!is_training)
        return fm_renew_leaf_value(ctx, objective, NULL, NULL, n_rows, 0);
    uint32_t *rows = FM_NEW(ctx, uint32_t, n_rows);
    for (size_t row = 0; row < n_rows; row++) {
        rows[n_training] = (uint32_t)row;
        n_training += is_training[row];
        fm_check_interrupts_at_row(ctx, row);
    }
    double quantile = fm_renew_leaf_value(ctx, objective, NULL, rows, n_training, 0);
    fm_free(ctx, rows);
    return quantile;
}

double *fm_compute_initial_scores(fm_context *ctx, const fm_tree_objective *objective,
                                  const bool *is_training)
{
    const fm_loss_definition *loss = objective->loss;
    if (loss->domain == FM_TARGET_CLASS)
        return compute_class_scores(ctx, objective, is_training);
    double value = loss->initial_score == FM_INITIAL_QUANTILE
                       ? compute_target_quantile(ctx, objective, is_training)
                       : compute_mean_target(ctx, objective, is_training);
    if (loss->link == FM_LINK_LOG)
        value = FM_MAX(value, MIN_RELATIVE_MEAN / objective->target_scale);
    double score = fm_apply_link(loss->link, value);
    return fm_memdup(ctx, &score, 1, sizeof score);
}

/* Sets target_scale, loss_unit and gain_unit from the target's `mean` and `range`. */
static void set_regression_units(fm_tree_objective *objective, double mean, double range)
{
    const fm_loss_definition *loss = objective->loss;
    if (loss->link == FM_LINK_LOG) {
        objective->target_scale = 1 / mean;
        objective->loss_unit = 2 * pow(mean, loss->scale_exponent);
        objective->gain_unit /= pow(objective->target_scale, loss->scale_exponent);
        return;
    }
    double scale = objective->target_scale = compute_normalizing_scale(range);
    /* The absolute loss is twice the pinball loss of the median. */
    objective->loss_unit =
        loss->needs_leaf_renewal ? (loss->has_quantile ? 1 : 2) / scale : 1 / scale / scale;
    /* The gradient of a nonsmooth loss does not depend on the target's scale. */
    if (loss->is_smooth)
        objective->gain_unit = objective->gain_unit / scale / scale;
}

static void init_regression(const fm_fit *fit, fm_tree_objective *objective)
{
    const fm_binned_table *table = objective->table;
    const fm_loss_definition *loss = objective->loss;
    double min_target = table->y[0], max_target = min_target;
    size_t n_negative = 0;
    for (size_t row = 0; row < table->n_rows; row++) {
        min_target = FM_MIN(min_target, table->y[row]);
        max_target = FM_MAX(max_target, table->y[row]);
        n_negative += table->y[row] < 0;
        fm_check_interrupts_at_row(fit->ctx, row);
    }
    double range = max_target - min_target, mean = compute_mean_target(fit->ctx, objective, NULL);
    if (range > 0 && range < MIN_MAGNITUDE)
        fm_fail(fit->ctx, FM_DATA_EXCEPTION, "Multiply the target by a constant.",
                "target \"%s\" varies by less than %.0e", fit->schema->target, MIN_MAGNITUDE);
    fm_check_target_domain(fit->ctx, loss, fit->schema->target, (double)n_negative);
    if (loss->link == FM_LINK_LOG && !(mean > MIN_MAGNITUDE))
        fm_fail(fit->ctx, FM_DATA_EXCEPTION, "Choose another \"loss\".",
                "the %s loss requires a positive mean, but target \"%s\" is always 0", loss->name,
                fit->schema->target);

    set_regression_units(objective, mean, range);
}

int32_t fm_find_initial_score(const fm_schema *schema)
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (schema->features[f].is_initial_score)
            return f;
    return -1;
}

const double *fm_copy_score_offsets(const fm_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const int32_t first_feature = fm_find_initial_score(fit->schema);
    const size_t n_scores = (size_t)fm_get_score_count(fit->schema);
    if (first_feature < 0)
        return NULL;
    fm_dataset_reserve_memory(ctx, fit->data,
                              fit->n_rows * (n_scores * sizeof(double) + FM_SHUFFLE_ROW_BYTES));
    double *offsets = FM_NEW_2D(ctx, double, n_scores, fit->n_rows);
    const fm_mark mark = fm_get_mark(ctx);
    const uint32_t *indexes = fm_compute_shuffled_indexes(ctx, fit->data, FM_BINNING_SHUFFLE_SEED);
    const fm_mark block_mark = fm_get_mark(ctx);
    for (size_t index = 0; index < fit->data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, fit->data, index);
        for (size_t row = 0; row < block.n_rows; row++)
            for (size_t k = 0; k < n_scores; k++)
                offsets[k * fit->n_rows + indexes[block.first + row]] =
                    block.x[row * block.stride + (size_t)first_feature + k];
        fm_release_to_mark(ctx, block_mark);
        fm_check_interrupts(ctx);
    }
    fm_release_to_mark(ctx, mark);
    return offsets;
}

fm_tree_objective fm_make_tree_objective(const fm_fit *fit, const fm_binned_table *table,
                                         const double *score_offsets)
{
    FM_ASSERT(table->n_rows > 0);

    double n_rows = (double)table->n_rows;
    fm_tree_objective objective = {.loss =
                                       fm_get_loss_definition(fit->options, fit->schema->n_classes),
                                   .table = table,
                                   .score_offsets = score_offsets,
                                   .n_scores = (size_t)fm_get_score_count(fit->schema),
                                   .quantile = fm_get_loss_quantile(fit->options),
                                   .target_scale = 1,
                                   .weight_scale = 1,
                                   .total_weight = table->w ? 0 : n_rows,
                                   .min_weight = table->w ? INFINITY : 1,
                                   .max_weight = table->w ? 0 : 1,
                                   .loss_unit = 1};
    for (size_t row = 0; table->w && row < table->n_rows; row++) {
        objective.total_weight += table->w[row];
        objective.min_weight = FM_MIN(objective.min_weight, table->w[row]);
        objective.max_weight = FM_MAX(objective.max_weight, table->w[row]);
        fm_check_interrupts_at_row(fit->ctx, row);
    }
    objective.dominant_weight = objective.total_weight *
                                FM_MAX(DOMINANT_WEIGHT_FRACTION, DOMINANT_WEIGHT_MULTIPLE / n_rows);
    if (table->w)
        objective.weight_scale = compute_normalizing_scale(objective.total_weight / n_rows);
    objective.gain_unit = 1 / objective.weight_scale;
    if (objective.loss->domain != FM_TARGET_CLASS)
        init_regression(fit, &objective);
    objective.base = fm_compute_initial_scores(fit->ctx, &objective, NULL);
    return objective;
}
