/*
 * A weighted confusion matrix, and the per-class reports computed from it. Its memory is on the
 * context that was passed when its labels were added.
 */
#ifndef FM_METRICS_CONFUSION_H
#define FM_METRICS_CONFUSION_H

#include "core/base/serialization.h"
#include "core/data/schema.h"
#include "core/metrics/sums.h"

/* A model's classes, plus one label for all classes that it has not seen. */
#define FM_MAX_CONFUSION_LABELS (FM_MAX_CLASSES + 1)

/* How the bytes of a label are interpreted. */
typedef enum fm_label_format {
    FM_LABEL_TEXT,
    FM_LABEL_NUMBER, /* a double, which is also the label's rank */
    FM_LABEL_BOOLEAN
} fm_label_format;

/* The actual label's type decides, unless it is not numeric and the predicted label's type is. */
fm_label_format fm_choose_label_format(fm_source_type actual_type, fm_source_type predicted_type);

/* One row's actual and predicted label, in that order. */
typedef struct fm_label_pair {
    fm_label_format format;
    union {
        fm_bytes texts[2]; /* if `format` is FM_LABEL_TEXT */
        double numbers[2]; /* otherwise; not NaN */
    };
    double weight;
} fm_label_pair;

bool fm_label_pair_is_match(const fm_label_pair *pair);

/* A zero-initialized matrix is empty. */
typedef struct fm_confusion {
    fm_label_format label_format;
    fm_levels labels;
    int32_t capacity; /* rows and columns of `cells`; at least labels.count */
    double *cells;    /* row-major: [actual][predicted] */
} fm_confusion;

/*
 * Returns the code of `label`, adding it if it is new. Reports order labels by `rank`, then by
 * bytes.
 */
int32_t fm_confusion_encode_label(fm_context *ctx, fm_confusion *confusion, fm_bytes label,
                                  double rank);

/* Returns the rank of a text label. It is called once for each distinct label. */
typedef double fm_label_ranker(void *arg, fm_bytes label);
void fm_confusion_add_pair(fm_context *ctx, fm_confusion *confusion, const fm_label_pair *pair,
                           fm_label_ranker *rank_text, void *arg);

static inline double *fm_confusion_get_cell(const fm_confusion *confusion, int32_t actual,
                                            int32_t predicted)
{
    FM_ASSERT(actual >= 0 && actual < confusion->labels.count);
    FM_ASSERT(predicted >= 0 && predicted < confusion->labels.count);
    return &confusion->cells[(size_t)actual * (size_t)confusion->capacity + (size_t)predicted];
}

/*
 * The unweighted mean of `metric` (precision, recall or F1) over the labels that occur. An
 * undefined value counts as 0, so that never predicting a label does not raise the mean.
 */
double fm_compute_macro_average(const fm_confusion *confusion, fm_sums_metric *metric);

/* Rows (actual, predicted, count), for every pair of labels. */
fm_json fm_build_confusion_rows(fm_context *ctx, const fm_confusion *confusion);
/* Rows (class, precision, recall, f1, support), followed by the macro and weighted averages. */
fm_json fm_build_class_report_rows(fm_context *ctx, const fm_confusion *confusion);

#endif
