/*
 * The transformer "text", which replaces each FM_STRING feature by a sparse TF-IDF vector of the
 * same name, whose levels are the terms. The body of a loaded stage is an immutable fm_tfidf_stage.
 */
#ifndef FM_TRANSFORMERS_TEXT_TFIDF_H
#define FM_TRANSFORMERS_TEXT_TFIDF_H

#include "core/model/transformer.h"
#include "core/transformers/text/vocabulary.h"

/* Its outputs are the vector, unless there are no terms, and then the length if it has one. */
typedef struct fm_text_feature {
    int32_t input;
    fm_vocabulary vocabulary;
    bool has_length; /* the number of tokens is an output */
    /* Derived at load: an open-addressing hash table of the terms, at most half full. */
    const struct fm_term_slot *slots;
    size_t n_slots;
} fm_text_feature;

typedef struct fm_tfidf_stage {
    fm_alphabet alphabet;
    int32_t n_features;
    const fm_text_feature *features; /* by ascending `input` */
} fm_tfidf_stage;

extern const fm_transformer fm_text_transformer;

#endif
