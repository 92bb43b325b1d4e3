/*
 * The mapping between a model's outputs and its classes. A binary classifier has two probabilities
 * but only one decision score, which belongs to the positive class.
 */
#ifndef FM_MODEL_CLASS_SCORES_H
#define FM_MODEL_CLASS_SCORES_H

#include "core/base/assert.h"
#include "core/model/model.h"

#define FM_POSITIVE_CLASS 1 /* its index in a binary classifier's schema */

/* The index of the prediction among the FM_RESPONSE values of a regressor or binary classifier. */
static inline int32_t fm_get_prediction_index(const fm_schema *schema)
{
    FM_ASSERT(schema->n_classes <= 2);
    return schema->n_classes == 2 ? FM_POSITIVE_CLASS : 0;
}

/* The label of the class that FM_DECISION score `index` belongs to. NULL for a regressor. */
static inline const char *fm_get_score_label(const fm_schema *schema, int32_t index)
{
    FM_ASSERT(index >= 0 && index < fm_get_score_count(schema));
    if (schema->n_classes < 2)
        return NULL;
    return schema->classes[schema->n_classes == 2 ? FM_POSITIVE_CLASS : index];
}

/*
 * The decision score of `class_index`, given a row's FM_DECISION `scores`. The negative class has
 * the opposite margin or the complementary probability. For a regressor, pass FM_POSITIVE_CLASS.
 */
static inline double fm_get_class_decision(const fm_model *model, const double *scores,
                                           int32_t class_index)
{
    if (model->schema.n_classes > 2)
        return scores[class_index];
    if (class_index == FM_POSITIVE_CLASS)
        return scores[0];
    return model->decision_is_probability ? 1 - scores[0] : -scores[0];
}

/* Reorders a row's class probabilities from the schema's order to that of ml_classes(). */
static inline void fm_order_probabilities_for_display(const fm_schema *schema,
                                                      double *probabilities)
{
    if (!schema->positive_first)
        return;
    double negative = probabilities[0];
    probabilities[0] = probabilities[FM_POSITIVE_CLASS];
    probabilities[FM_POSITIVE_CLASS] = negative;
}

#endif
