/*
 * The transformer that replaces each sparse feature by one number per frequent element, for
 * learners that do not read sparse features. An fm_densify is the immutable body of a loaded stage.
 */
#ifndef FM_TRANSFORMERS_DENSIFY_H
#define FM_TRANSFORMERS_DENSIFY_H

#include "core/model/transformer.h"

/* The outputs of one sparse input are its kept elements, and then its NULL indicator, if any. */
typedef struct fm_densified_input {
    int32_t input;
    int32_t n_elements;
    const int32_t *elements; /* ascending. Their outputs are 0 if the input is NULL */
    bool has_null_indicator;

    /* Derived at load: for each element below n_slots, 1 + its index in `elements`, or else 0. */
    int32_t n_slots;
    const uint16_t *slots;
} fm_densified_input;

typedef struct fm_densify {
    int32_t n_inputs;
    const fm_densified_input *inputs; /* every sparse input, in ascending order */
} fm_densify;

extern const fm_transformer fm_densify_transformer;

/* The index of `element` in input->elements, or -1. */
static inline int32_t fm_find_densified_element(const fm_densified_input *input, int32_t element)
{
    return element < input->n_slots ? input->slots[element] - 1 : -1;
}

/* densify_fit.c */
void fm_densify_fit_stage(fm_stage_fit *fit);

/* densify_sql.c */
void fm_densify_define_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names);

#endif
