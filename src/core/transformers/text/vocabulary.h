/* Choosing the terms of a text feature, and their weights, from the training rows. */
#ifndef FM_TRANSFORMERS_TEXT_VOCABULARY_H
#define FM_TRANSFORMERS_TEXT_VOCABULARY_H

#include "core/transformers/text/alphabet.h"

#define FM_MAX_TERMS 200000 /* per feature */

typedef struct fm_vocabulary {
    int32_t n_terms;
    const char *const *terms; /* by descending document frequency */
    const float *idf;         /* inverse document frequencies */
    bool has_ngrams;          /* the argument of fm_tokenize() */
} fm_vocabulary;

/*
 * The result is allocated on `ctx`, and may have no terms. It depends on neither the row order nor
 * the weights.
 */
fm_vocabulary fm_learn_vocabulary(fm_context *ctx, const fm_dataset *data, int32_t feature,
                                  const fm_alphabet *alphabet);

#endif
