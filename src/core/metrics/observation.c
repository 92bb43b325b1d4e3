/* The argument types that each metric accepts, and the errors for invalid values. */
#include "core/metrics/observation.h"

#include "core/base/text.h"

const char *fm_get_metric_argument_name(fm_metric_argument argument)
{
    return argument == FM_ACTUAL ? "actual" : "predicted";
}

const char *fm_get_argument_type_hint(fm_metric_input input, fm_metric_argument argument,
                                      bool is_scalar, fm_source_type type)
{
    if (input == FM_INPUT_LABELS)
        return is_scalar ? NULL : "Pass one label for each row, as from ml_classify(model, row).";
    if (input != FM_INPUT_VALUES && argument == FM_ACTUAL)
        return is_scalar && fm_is_numeric_label_type(type)
                   ? NULL
                   : "This metric is for two classes. Pass a boolean that is true for the "
                     "positive one, as in churn = 'Yes'.";
    if (input == FM_INPUT_BINARY_LABELS)
        return is_scalar && (fm_is_numeric_label_type(type) || type == FM_SOURCE_TEXT)
                   ? NULL
                   : "Pass a boolean, as in ml_classify(model, row) = 'Yes'.";
    if (is_scalar && type < FM_SOURCE_TEXT)
        return NULL;
    return argument == FM_ACTUAL ? "Cast it to a number, or evaluate labels with ml_accuracy."
                                 : "Pass a number, as from ml_predict(model, row) or "
                                   "ml_proba(model, row, label).";
}

void fm_fail_metric_value(fm_context *ctx, fm_metric_argument argument, double value,
                          fm_value_error error)
{
    static const struct {
        const char *problem, *hint;
    } messages[] = {
        [FM_VALUE_NOT_FINITE] = {"is not finite", "Leave such rows out with FILTER or WHERE."},
        [FM_VALUE_NOT_BINARY] = {"is not 0 or 1",
                                 "This metric takes the label first, as a boolean or a 0/1 number: "
                                 "write label = 1. For more than two classes, use "
                                 "ml_class_report."},
        [FM_VALUE_NOT_PROBABILITY] = {"is not a probability",
                                      "Pass a number from 0 to 1, as from ml_predict(model, row)."},
        [FM_VALUE_NOT_INTEGRAL] = {"is not a label",
                                   "Pass ml_classify(model, row), or compare a probability with a "
                                   "threshold, as in ml_predict(model, row) > 0.5. Cast labels "
                                   "that do have fractions to text."},
        [FM_VALUE_TOO_LARGE] = {"is too large to be compared exactly", "Cast the labels to text."},
    };
    char digits[FM_NUMBER_BUFFER_SIZE];
    fm_print_number(digits, value);
    fm_fail(ctx, FM_DATA_EXCEPTION, messages[error].hint, "%s value %s %s",
            fm_get_metric_argument_name(argument), digits, messages[error].problem);
}

void fm_fail_metric_weight(fm_context *ctx, double weight, bool is_null)
{
    fm_fail(ctx, FM_DATA_EXCEPTION,
            "A weight is a number that is at least 0. Weight 0 leaves a row out.",
            "the weight of a row is %s",
            is_null      ? "NULL"
            : weight < 0 ? "negative"
                         : "not finite");
}
