/*
 * The classes and the case folding of characters. The C library is consulted only in training, and
 * its answers are stored, so a model tokenizes alike on every machine. An alphabet is immutable,
 * and its arrays belong to the context that learned it, or to the stored bytes.
 */
#ifndef FM_TRANSFORMERS_TEXT_ALPHABET_H
#define FM_TRANSFORMERS_TEXT_ALPHABET_H

#include "core/data/dataset.h"

typedef enum fm_character_class {
    FM_CHARACTER_SEPARATOR,
    FM_CHARACTER_LETTER,     /* or a digit, or a combining mark */
    FM_CHARACTER_APOSTROPHE, /* part of a word if it is between letters */
    FM_CHARACTER_SYMBOL,     /* a word by itself, such as `?` or an emoji */
    FM_CHARACTER_HANGUL,
    FM_CHARACTER_CJK,            /* Han and kana */
    FM_CHARACTER_SOUTHEAST_ASIAN /* Thai, Lao, Myanmar and Khmer */
} fm_character_class;

typedef struct fm_character {
    fm_character_class class;
    int32_t code; /* the code point after case and width folding */
} fm_character;

/* The letters whose class does not follow from a fixed range of code points. */
typedef struct fm_alphabet {
    size_t count;
    const int32_t *letters; /* ascending code points */
    const int32_t *lowercase;
} fm_alphabet;

static inline fm_character fm_classify_ascii(int32_t code)
{
    if ((uint32_t)(code | 0x20) - 'a' < 26 || (uint32_t)code - '0' < 10)
        return (fm_character){FM_CHARACTER_LETTER, code | 0x20};
    if (code == '!' || code == '?' || code == '$' || code == '%')
        return (fm_character){FM_CHARACTER_SYMBOL, code};
    return (fm_character){code == '\'' ? FM_CHARACTER_APOSTROPHE : FM_CHARACTER_SEPARATOR, code};
}

/*
 * Consumes the non-ASCII character at `*next`, which is before `end`. A letter that is not in
 * `alphabet` is a separator.
 */
fm_character fm_read_multibyte_character(const fm_alphabet *alphabet, const char **next,
                                         const char *end);

/* The letters in the FM_STRING features of `data`, in both cases. */
fm_alphabet fm_learn_alphabet(fm_context *ctx, const fm_dataset *data);
void fm_alphabet_write(fm_writer *out, const fm_alphabet *alphabet);
fm_alphabet fm_alphabet_read(const fm_reader *in);

#endif
