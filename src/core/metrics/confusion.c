/* Label encoding for the confusion matrix, and its result rows. */
#include "core/metrics/confusion.h"

#include <math.h>
#include <string.h>

#include "core/metrics/observation.h"

fm_label_format fm_choose_label_format(fm_source_type actual_type, fm_source_type predicted_type)
{
    fm_source_type type = fm_is_numeric_label_type(actual_type) ? actual_type : predicted_type;
    return type == FM_SOURCE_BOOLEAN        ? FM_LABEL_BOOLEAN
           : fm_is_numeric_label_type(type) ? FM_LABEL_NUMBER
                                            : FM_LABEL_TEXT;
}

static fm_bytes get_label_bytes(const fm_label_pair *pair, fm_metric_argument argument)
{
    return pair->format == FM_LABEL_TEXT ? pair->texts[argument]
                                         : (fm_bytes){&pair->numbers[argument], sizeof(double)};
}

bool fm_label_pair_is_match(const fm_label_pair *pair)
{
    fm_bytes actual = get_label_bytes(pair, FM_ACTUAL);
    fm_bytes predicted = get_label_bytes(pair, FM_PREDICTED);
    return actual.size == predicted.size && memcmp(actual.data, predicted.data, actual.size) == 0;
}

/* Doubles the capacity in place. Rows move from last to first, so none is overwritten. */
static void grow_matrix(fm_context *ctx, fm_confusion *confusion)
{
    FM_ASSERT(confusion->labels.count == confusion->capacity);
    size_t old_capacity = (size_t)confusion->capacity, capacity = FM_MAX(2 * old_capacity, 2);
    double *cells = fm_realloc(ctx, confusion->cells, capacity * capacity, sizeof *cells);
    memset(cells + old_capacity * capacity, 0,
           (capacity - old_capacity) * capacity * sizeof *cells);
    for (size_t row = old_capacity; row-- > 0;) {
        memmove(cells + row * capacity, cells + row * old_capacity, old_capacity * sizeof *cells);
        memset(cells + row * capacity + old_capacity, 0, (capacity - old_capacity) * sizeof *cells);
    }
    confusion->cells = cells;
    confusion->capacity = (int32_t)capacity;
}

int32_t fm_confusion_encode_label(fm_context *ctx, fm_confusion *confusion, fm_bytes label,
                                  double rank)
{
    int32_t code = fm_levels_find(&confusion->labels, label.data, label.size);
    if (code >= 0)
        return code;
    if (confusion->labels.count == FM_MAX_CONFUSION_LABELS)
        fm_fail(ctx, FM_LIMIT_EXCEEDED,
                "Evaluate predicted values with ml_residuals or ml_rmse, or merge the rare labels.",
                "more than %d distinct labels", FM_MAX_CLASSES);
    if (confusion->labels.count == confusion->capacity)
        grow_matrix(ctx, confusion);
    return fm_levels_add(ctx, &confusion->labels, label.data, label.size, rank);
}

void fm_confusion_add_pair(fm_context *ctx, fm_confusion *confusion, const fm_label_pair *pair,
                           fm_label_ranker *rank_text, void *arg)
{
    FM_ASSERT(confusion->labels.count == 0 || confusion->label_format == pair->format);
    int32_t codes[2];
    for (int argument = FM_ACTUAL; argument <= FM_PREDICTED; argument++) {
        fm_bytes label = get_label_bytes(pair, argument);
        codes[argument] = fm_levels_find(&confusion->labels, label.data, label.size);
        if (codes[argument] >= 0)
            continue;
        double rank =
            pair->format == FM_LABEL_TEXT ? rank_text(arg, label) : pair->numbers[argument];
        confusion->label_format = pair->format;
        codes[argument] = fm_confusion_encode_label(ctx, confusion, label, rank);
    }
    *fm_confusion_get_cell(confusion, codes[FM_ACTUAL], codes[FM_PREDICTED]) += pair->weight;
}

static fm_json format_label(fm_context *ctx, const fm_confusion *confusion, int32_t code)
{
    FM_ASSERT(code >= 0 && code < confusion->labels.count);
    const fm_level *label = &confusion->labels.items[code];
    if (confusion->label_format == FM_LABEL_TEXT)
        return fm_json_make_text(label->bytes);
    if (confusion->label_format == FM_LABEL_BOOLEAN && (label->rank == 0 || label->rank == 1))
        return fm_json_make_text(label->rank == 1 ? "true" : "false");
    return fm_json_make_text(fm_format_number(ctx, label->rank));
}

/* The one-vs-rest sums of label `code`. Sets *support to the weight of its actual rows. */
static fm_partial_sums compute_class_sums(const fm_confusion *confusion, int32_t code,
                                          double *support)
{
    double predicted_weight = 0;
    *support = 0;
    for (int32_t other = 0; other < confusion->labels.count; other++) {
        *support += *fm_confusion_get_cell(confusion, code, other);
        predicted_weight += *fm_confusion_get_cell(confusion, other, code);
    }
    return fm_make_class_sums(*fm_confusion_get_cell(confusion, code, code), *support,
                              predicted_weight);
}

static double compute_class_average(const fm_confusion *confusion, fm_sums_metric *metric,
                                    bool by_support)
{
    double sum = 0, total_weight = 0, support;
    for (int32_t code = 0; code < confusion->labels.count; code++) {
        fm_partial_sums sums = compute_class_sums(confusion, code, &support);
        double value = metric(&sums), weight = by_support ? support : sums.weight > 0;
        sum += isnan(value) ? 0 : weight * value;
        total_weight += weight;
    }
    return total_weight > 0 ? sum / total_weight : NAN;
}

double fm_compute_macro_average(const fm_confusion *confusion, fm_sums_metric *metric)
{
    return compute_class_average(confusion, metric, false);
}

fm_json fm_build_confusion_rows(fm_context *ctx, const fm_confusion *confusion)
{
    int32_t n_labels = confusion->labels.count;
    const int32_t *order = fm_levels_sort_codes(ctx, &confusion->labels);
    fm_json *labels = FM_NEW(ctx, fm_json, (size_t)n_labels), rows = FM_ARRAY;
    for (int32_t i = 0; i < n_labels; i++)
        labels[i] = format_label(ctx, confusion, order[i]);
    for (int32_t i = 0; i < n_labels; i++) {
        fm_check_interrupts(ctx);
        for (int32_t j = 0; j < n_labels; j++)
            FM_ADD_ROW(ctx, &rows, labels[i], labels[j],
                       fm_json_make_number(*fm_confusion_get_cell(confusion, order[i], order[j])));
    }
    return rows;
}

fm_json fm_build_class_report_rows(fm_context *ctx, const fm_confusion *confusion)
{
    const int32_t *order = fm_levels_sort_codes(ctx, &confusion->labels);
    fm_json rows = FM_ARRAY;
    double total_support = 0, support;
    for (int32_t i = 0; i < confusion->labels.count; i++) {
        fm_partial_sums sums = compute_class_sums(confusion, order[i], &support);
        FM_ADD_ROW(ctx, &rows, format_label(ctx, confusion, order[i]),
                   fm_json_make_number(fm_compute_precision(&sums)),
                   fm_json_make_number(fm_compute_recall(&sums)),
                   fm_json_make_number(fm_compute_f1(&sums)), fm_json_make_number(support));
        total_support += support;
    }
    for (int by_support = 0; by_support < 2 && total_support > 0; by_support++)
        FM_ADD_ROW(
            ctx, &rows, fm_json_make_text(by_support ? "(weighted average)" : "(macro average)"),
            fm_json_make_number(compute_class_average(confusion, fm_compute_precision, by_support)),
            fm_json_make_number(compute_class_average(confusion, fm_compute_recall, by_support)),
            fm_json_make_number(compute_class_average(confusion, fm_compute_f1, by_support)),
            fm_json_make_number(total_support));
    return rows;
}
