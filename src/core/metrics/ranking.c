/* Sorting scores by class, iterating over thresholds, and the AUC and average precision. */
#include "core/metrics/ranking.h"

#include "core/metrics/window_auc.h"

#define ROWS_PER_INTERRUPT_CHECK 65536

void fm_key_array_reserve(fm_context *ctx, fm_key_array *keys, size_t n_additional)
{
    FM_ASSERT(keys->count <= keys->capacity);
    size_t min_capacity = keys->count + n_additional;
    if (min_capacity <= keys->capacity)
        return;
    if (min_capacity > INT32_MAX)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "Evaluate a sample, as with TABLESAMPLE.",
                "a metric cannot keep more than %d rows", INT32_MAX);
    size_t capacity = FM_MAX(min_capacity, FM_MAX(2 * keys->capacity, 8));
    keys->items = fm_realloc(ctx, keys->items, capacity, sizeof *keys->items);
    keys->capacity = capacity;
}

static void sort_class(fm_context *ctx, fm_key_array *scores, fm_key_array *weights)
{
    FM_ASSERT(weights->count == 0 || weights->count == scores->count);
    size_t n_rows = scores->count;
    if (n_rows < 2)
        return;
    if (weights->count == 0) {
        fm_sort(ctx, scores->items, NULL, n_rows);
        return;
    }
    fm_mark mark = fm_get_mark(ctx);
    const uint32_t *order = fm_argsort_keys(ctx, scores->items, n_rows);
    const uint64_t *unsorted = fm_memdup(ctx, weights->items, n_rows, sizeof *unsorted);
    for (size_t i = 0; i < n_rows; i++) {
        fm_check_interrupts_at_row(ctx, i);
        weights->items[i] = unsorted[order[i]];
    }
    fm_release_to_mark(ctx, mark);
}

void fm_ranking_fill_weights(fm_context *ctx, fm_ranking *ranking, bool positive)
{
    while (ranking->weights[positive].count < ranking->scores[positive].count)
        fm_key_array_push(ctx, &ranking->weights[positive], 1);
}

static double get_weight(const fm_key_array *weights, size_t row)
{
    return weights->count > 0 ? fm_decode_sort_key(weights->items[row]) : 1;
}

void fm_ranking_move_to_tree(fm_context *ctx, fm_ranking *ranking)
{
    if (!ranking->tree)
        ranking->tree = fm_auc_tree_new(ctx);
    for (int positive = 0; positive < 2; positive++) {
        fm_key_array *scores = &ranking->scores[positive], *weights = &ranking->weights[positive];
        for (size_t i = 0; i < scores->count; i++)
            fm_auc_tree_add(ranking->tree, positive, scores->items[i], get_weight(weights, i));
        scores->count = weights->count = 0;
    }
}

void fm_ranking_prepare_window(fm_context *ctx, fm_ranking *ranking)
{
    if (ranking->was_sorted)
        fm_ranking_move_to_tree(ctx, ranking);
}

bool fm_ranking_remove(fm_context *ctx, fm_ranking *ranking, bool positive, double score,
                       double weight)
{
    fm_ranking_move_to_tree(ctx, ranking);
    return fm_auc_tree_remove(ranking->tree, positive, fm_encode_sort_key(score), weight);
}

fm_score_iterator fm_score_iterator_start(fm_context *ctx, fm_ranking *ranking)
{
    FM_ASSERT(!ranking->tree);
    for (int positive = 0; positive < 2 && !ranking->is_sorted; positive++)
        sort_class(ctx, &ranking->scores[positive], &ranking->weights[positive]);
    ranking->is_sorted = ranking->was_sorted = true;
    return (fm_score_iterator){.ctx = ctx,
                               .ranking = ranking,
                               .n_remaining = {ranking->scores[0].count, ranking->scores[1].count}};
}

/* The highest of the first `n_remaining` scores, or 0, which is below the key of every number. */
static inline uint64_t get_top_key(const fm_key_array *scores, size_t n_remaining)
{
    return n_remaining > 0 ? scores->items[n_remaining - 1] : 0;
}

/* Merges the two sorted arrays. The class of a row is unpredictable, so nothing branches on it. */
static inline __attribute__((always_inline)) bool advance_iterator(fm_score_iterator *iterator)
{
    const fm_ranking *ranking = iterator->ranking;
    size_t n_negatives = iterator->n_remaining[0], n_positives = iterator->n_remaining[1];
    uint64_t negative_key = get_top_key(&ranking->scores[0], n_negatives);
    uint64_t positive_key = get_top_key(&ranking->scores[1], n_positives);
    uint64_t key = FM_MAX(negative_key, positive_key);
    if (key == 0)
        return false;

    double positive_weight = 0, negative_weight = 0;
    do {
        size_t is_positive = positive_key > negative_key;
        n_positives -= is_positive;
        n_negatives -= 1 - is_positive;
        double weight = get_weight(&ranking->weights[is_positive],
                                   n_negatives + is_positive * (n_positives - n_negatives));
        double weight_if_positive = weight * (double)(int)is_positive;
        positive_weight += weight_if_positive;
        negative_weight += weight - weight_if_positive;
        negative_key = get_top_key(&ranking->scores[0], n_negatives);
        positive_key = get_top_key(&ranking->scores[1], n_positives);
        if ((n_positives + n_negatives) % ROWS_PER_INTERRUPT_CHECK == 0)
            fm_check_interrupts(iterator->ctx);
    } while (FM_MAX(negative_key, positive_key) == key);

    iterator->n_remaining[0] = n_negatives;
    iterator->n_remaining[1] = n_positives;
    iterator->key = key;
    iterator->tied = fm_make_tied_bucket(positive_weight, negative_weight);
    iterator->cumulative = fm_merge_buckets(iterator->cumulative, iterator->tied);
    return true;
}

bool fm_score_iterator_next(fm_score_iterator *iterator)
{
    if (!advance_iterator(iterator))
        return false;
    iterator->precision_sum +=
        iterator->tied.positive * fm_get_bucket_precision(iterator->cumulative);
    return true;
}

fm_score_bucket fm_ranking_get_total(fm_context *ctx, fm_ranking *ranking)
{
    if (ranking->tree) {
        fm_ranking_move_to_tree(ctx, ranking);
        return fm_auc_tree_get_total(ranking->tree);
    }
    fm_score_iterator iterator = fm_score_iterator_start(ctx, ranking);
    while (advance_iterator(&iterator))
        continue;
    return iterator.cumulative;
}

double fm_get_bucket_pair_weight(fm_context *ctx, fm_score_bucket bucket)
{
    double pair_weight = bucket.positive * bucket.negative;
    if (!(pair_weight > 1e-290 && pair_weight < 1e290))
        fm_fail(ctx, FM_DATA_EXCEPTION, "Multiply them all by one factor, which changes no metric.",
                "the weights are too %s to rank", pair_weight < 1 ? "small" : "large");
    return pair_weight;
}

double fm_compute_auc(fm_context *ctx, fm_ranking *ranking)
{
    fm_score_bucket total = fm_ranking_get_total(ctx, ranking);
    if (total.positive == 0 || total.negative == 0)
        return NAN;
    return FM_MIN(total.concordant / fm_get_bucket_pair_weight(ctx, total), 1);
}

/* The mean, over the positive rows, of the precision at their score. */
double fm_compute_pr_auc(fm_context *ctx, fm_ranking *ranking)
{
    double precision_sum, positive_weight;
    if (ranking->tree) {
        positive_weight = fm_ranking_get_total(ctx, ranking).positive;
        precision_sum = fm_auc_tree_compute_precision_sum(ranking->tree);
    } else {
        fm_score_iterator iterator = fm_score_iterator_start(ctx, ranking);
        while (fm_score_iterator_next(&iterator))
            continue;
        precision_sum = iterator.precision_sum;
        positive_weight = iterator.cumulative.positive;
    }
    return positive_weight > 0 && isfinite(precision_sum)
               ? FM_MIN(precision_sum / positive_weight, 1)
               : NAN;
}
