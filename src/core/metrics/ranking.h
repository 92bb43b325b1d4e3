/*
 * The scores of a binary target's rows, from which AUC, average precision and the curves are
 * computed. A ranking's memory is on the context that is passed to its functions, which must always
 * be the same one.
 */
#ifndef FM_METRICS_RANKING_H
#define FM_METRICS_RANKING_H

#include <math.h>

#include "core/base/sort.h"

/* A growable array of doubles, each stored as its fm_encode_sort_key(). Empty if zero-initialized.
 */
typedef struct fm_key_array {
    uint64_t *items;
    size_t count, capacity;
} fm_key_array;

void fm_key_array_reserve(fm_context *ctx, fm_key_array *keys, size_t n_additional);

static inline void fm_key_array_push(fm_context *ctx, fm_key_array *keys, double value)
{
    if (keys->count == keys->capacity)
        fm_key_array_reserve(ctx, keys, 1);
    keys->items[keys->count++] = fm_encode_sort_key(value);
}

/* The total weights of the rows in a range of scores. */
typedef struct fm_score_bucket {
    double positive, negative; /* weights of the two classes */
    double concordant; /* weight of the pairs whose positive scores higher; ties count half */
} fm_score_bucket;

static inline fm_score_bucket fm_make_tied_bucket(double positive, double negative)
{
    return (fm_score_bucket){positive, negative, positive * negative / 2};
}

static inline fm_score_bucket fm_merge_buckets(fm_score_bucket high, fm_score_bucket low)
{
    return (fm_score_bucket){high.positive + low.positive, high.negative + low.negative,
                             high.concordant + low.concordant + high.positive * low.negative};
}

static inline double fm_get_bucket_weight(fm_score_bucket bucket)
{
    return bucket.positive + bucket.negative;
}

static inline double fm_get_bucket_precision(fm_score_bucket bucket)
{
    return bucket.positive / fm_get_bucket_weight(bucket);
}

/* The arrays are indexed by class, 1 for positive. A zero-initialized ranking is empty. */
typedef struct fm_ranking {
    fm_key_array scores[2];
    fm_key_array weights[2];    /* empty while every weight is 1 */
    bool is_sorted, was_sorted; /* `was_sorted` stays set after an addition */
    /* In a window function, rows move from the arrays to this tree, which updates incrementally. */
    struct fm_auc_tree *tree;
} fm_ranking;

/* Appends weights of 1 until the class has as many weights as scores. */
void fm_ranking_fill_weights(fm_context *ctx, fm_ranking *ranking, bool positive);

static inline void fm_ranking_add(fm_context *ctx, fm_ranking *ranking, bool positive, double score,
                                  double weight)
{
    if (weight != 1 || ranking->weights[positive].count > 0) {
        fm_ranking_fill_weights(ctx, ranking, positive);
        fm_key_array_push(ctx, &ranking->weights[positive], weight);
    }
    fm_key_array_push(ctx, &ranking->scores[positive], score);
    ranking->is_sorted = false;
}

/* Moves all rows to the tree. AUC and average precision then still work, but iteration does not. */
void fm_ranking_move_to_tree(fm_context *ctx, fm_ranking *ranking);
/*
 * Call it before each evaluation of a window frame. One sort serves a frame that is evaluated once;
 * from the second evaluation on, the rows move to the tree.
 */
void fm_ranking_prepare_window(fm_context *ctx, fm_ranking *ranking);

/* Below this fraction of its peak, a sum of weights is dominated by past rounding errors. */
#define FM_MIN_REMAINING_FRACTION 1e-5
/* Removes a row that was added. Returns false if rounding errors require a rebuild. */
bool fm_ranking_remove(fm_context *ctx, fm_ranking *ranking, bool positive, double score,
                       double weight);

/* The weight of all (positive, negative) pairs. Fails if it could overflow or underflow. */
double fm_get_bucket_pair_weight(fm_context *ctx, fm_score_bucket bucket);

/* NaN if undefined. They sort the rows; more may be added afterwards. */
double fm_compute_auc(fm_context *ctx, fm_ranking *ranking);
double fm_compute_pr_auc(fm_context *ctx, fm_ranking *ranking);

/* Iterates over the distinct scores in decreasing order. */
typedef struct fm_score_iterator {
    fm_context *ctx;
    const fm_ranking *ranking;
    size_t n_remaining[2];
    uint64_t key;               /* of the current score */
    fm_score_bucket tied;       /* the rows at that score */
    fm_score_bucket cumulative; /* the rows at or above that score */
    double precision_sum;       /* over those positives: weight * precision at their score */
} fm_score_iterator;

fm_score_iterator fm_score_iterator_start(fm_context *ctx, fm_ranking *ranking);
/* Returns false after the lowest score, and leaves the iterator there. */
bool fm_score_iterator_next(fm_score_iterator *iterator);
/* The bucket of all rows. */
fm_score_bucket fm_ranking_get_total(fm_context *ctx, fm_ranking *ranking);

#endif
