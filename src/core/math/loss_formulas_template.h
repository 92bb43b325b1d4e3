/*
 * The likelihood losses. loss_formulas.h includes this file once per precision, with `real`,
 * `vector` and TYPED(name) defined.
 */
#define ZERO ((vector){0})

typedef struct {
    vector loss, gradient, hessian;
} TYPED(fm_loss_terms);

/* Half the deviance of the mean e^score. */
FM_INLINE TYPED(fm_loss_terms) TYPED(fm_compute_poisson_terms)(vector target, vector score)
{
    vector mean = TYPED(fm_exp)(score);
    vector log_ratio = TYPED(fm_log)(target) - score;
    return (TYPED(fm_loss_terms)){.loss = TYPED(fm_select)(target > 0, target * log_ratio, ZERO) +
                                          (mean - target),
                                  .gradient = mean - target,
                                  .hessian = mean};
}

/* Dispatches on a `type` whose link is FM_LINK_LOG. Linear models and boosting both call it. */
FM_INLINE TYPED(fm_loss_terms)
    TYPED(fm_compute_log_link_terms)(fm_loss_type type, vector target, vector score)
{
    switch (type) {
    case FM_LOSS_POISSON:
        return TYPED(fm_compute_poisson_terms)(target, score);
    default:
        __builtin_unreachable();
    }
}

/*
 * The loss is perceptron_loss + log(1 + odds), or perceptron_loss - log(max_probability). The
 * caller takes the logarithm, since it can share one among many rows.
 */
typedef struct {
    vector gradient, hessian; /* times the weight */
    vector perceptron_loss;   /* |score| for a misclassified row, otherwise 0 */
    vector odds;              /* e^-|score| */
    vector max_probability;   /* of the two classes */
} TYPED(fm_logistic_terms);

/* `label` is 0 or 1. */
FM_INLINE TYPED(fm_logistic_terms)
    TYPED(fm_compute_logistic_terms)(vector label, vector score, vector weight)
{
    vector sign = 1 - 2 * label, negative_margin = sign * score;
    vector odds = TYPED(fm_exp)(-TYPED(fm_abs)(negative_margin));
    vector max_probability = 1 / (1 + odds), min_probability = odds * max_probability;
    vector error = TYPED(fm_select)(negative_margin > 0, max_probability, min_probability);
    return (TYPED(fm_logistic_terms)){.gradient = weight * sign * error,
                                      .hessian = weight * max_probability * min_probability,
                                      .perceptron_loss = TYPED(fm_max)(ZERO, negative_margin),
                                      .odds = odds,
                                      .max_probability = max_probability};
}

typedef struct {
    vector loss;
    vector normalizer; /* a class's probability is its exponential times this */
} TYPED(fm_softmax_terms);

/*
 * Score k of the rows is at scores[k * stride]. Sets exponentials[k * stride], which may be the
 * same memory, to e^(score - max score), with an exponent of at least min_exponent. With
 * has_reference, class 0 has the score 0, and score k belongs to class k + 1.
 */
FM_INLINE TYPED(fm_softmax_terms)
    TYPED(fm_compute_softmax_terms)(vector label, const real *scores, size_t n_scores,
                                    size_t stride, bool has_reference, real min_exponent,
                                    real *exponentials)
{
    const size_t end = n_scores * stride;
    vector max_score = has_reference ? ZERO : TYPED(fm_splat)(-INFINITY);
    for (size_t i = 0; i < end; i += stride)
        max_score = TYPED(fm_max)(max_score, TYPED(fm_load)(scores + i));

    vector sum = has_reference ? TYPED(fm_exp)(-max_score) : ZERO;
    vector label_score = ZERO, label_offset = label - (real)has_reference;
    for (size_t i = 0; i < end; i += stride, label_offset -= 1) {
        vector score = TYPED(fm_load)(scores + i), exponent = score - max_score;
        if (min_exponent > -INFINITY)
            exponent = TYPED(fm_max)(exponent, TYPED(fm_splat)(min_exponent));
        vector exponential = TYPED(fm_exp)(exponent);
        TYPED(fm_store)(exponentials + i, exponential);
        sum += exponential;
        label_score = TYPED(fm_select)(label_offset == 0, score, label_score);
    }
    return (TYPED(fm_softmax_terms)){.loss = (max_score - label_score) + TYPED(fm_log)(sum),
                                     .normalizer = 1 / sum};
}

/* With respect to the score of class_index, which has this probability. */
FM_INLINE vector TYPED(fm_compute_softmax_gradient)(vector label, real class_index,
                                                    vector probability)
{
    return TYPED(fm_select)(label == class_index, probability - 1, probability);
}

#undef ZERO
#undef real
#undef vector
#undef TYPED
