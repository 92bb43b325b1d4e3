/*
 * Splits a text into terms: words, pairs of adjacent words, and parts of words. In the name of a
 * part, `*` stands for the rest of the word, as in `refu*`. Terms are compared by 64-bit hash.
 */
#ifndef FM_TRANSFORMERS_TEXT_TOKENIZER_H
#define FM_TRANSFORMERS_TEXT_TOKENIZER_H

#include "core/base/text.h"
#include "core/transformers/text/alphabet.h"

typedef struct fm_term {
    uint64_t hash;     /* not 0 */
    const char *bytes; /* without the wildcards; not NUL-terminated */
    uint32_t count;    /* occurrences in the text */
    uint16_t length;
    uint8_t wildcards;
    bool is_word;
} fm_term;

/* Initialize it as {ctx, alphabet}. Its buffers are allocated on `ctx`, and reused for each text.
 */
typedef struct fm_tokenizer {
    fm_context *ctx;
    const fm_alphabet *alphabet;

    /* The result for the last text. */
    fm_term *terms; /* distinct, in the order of their first occurrence */
    size_t n_terms;
    size_t n_tokens;

    char *folded; /* the tokens, each followed by one space */
    size_t folded_capacity;
    uint32_t *slots; /* a hash table of 1 + an index into `terms`, at most half full */
    size_t n_slots, slot_capacity;
} fm_tokenizer;

/* With `has_ngrams`, the terms include the character n-grams of every word. */
void fm_tokenize(fm_tokenizer *tokenizer, fm_bytes text, bool has_ngrams);

/* Appends the term's name and a NUL. */
void fm_append_term_name(fm_text *out, const fm_term *term);
/* The hash of the term that has this name. */
uint64_t fm_hash_term_name(const char *name);

#endif
