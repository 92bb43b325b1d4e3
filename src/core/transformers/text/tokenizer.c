/* Folding a text's characters, finding its tokens, and counting their terms. */
#include "c.h"

#include "mb/pg_wchar.h"

#include "core/transformers/text/tokenizer.h"

#include <string.h>

#include "core/data/key_hash.h"

/* Stored models depend on these three. */
#define MAX_WORD_BYTES 96 /* a longer token, such as encoded binary data, is not a word */
#define PART_CHARACTERS 4
#define WILDCARD '*'

#define MAX_BYTE_GROWTH 3 /* of a character that is folded and followed by a space */
#define MIN_SLOTS ((size_t)64)
#define MAX_INITIAL_SLOTS ((size_t)4096)

enum {
    LEADING_WILDCARD = 1,
    TRAILING_WILDCARD = 2
};

static uint64_t hash_term(const char *bytes, size_t length, unsigned wildcards)
{
    return (fm_hash_bytes(bytes, length) + wildcards * UINT64_C(0x9E3779B97F4A7C15)) | UINT64_C(1)
                                                                                           << 63;
}

uint64_t fm_hash_term_name(const char *name)
{
    const bool is_leading = name[0] == WILDCARD;
    name += is_leading;
    const size_t length = strlen(name);
    const bool is_trailing = length && name[length - 1] == WILDCARD;
    return hash_term(name, length - is_trailing,
                     is_leading * LEADING_WILDCARD | is_trailing * TRAILING_WILDCARD);
}

void fm_append_term_name(fm_text *out, const fm_term *term)
{
    char name[2 * MAX_WORD_BYTES + 4] = {WILDCARD};
    size_t length = (term->wildcards & LEADING_WILDCARD) != 0;
    memcpy(name + length, term->bytes, term->length);
    length += term->length;
    if (term->wildcards & TRAILING_WILDCARD)
        name[length++] = WILDCARD;
    fm_text_append_bytes(out, name, length + 1);
}

/* The slot that holds `hash`, or else the empty one where it belongs. */
static inline uint32_t *find_slot(const fm_tokenizer *tokenizer, uint64_t hash)
{
    for (size_t index = hash;; index++) {
        uint32_t *slot = &tokenizer->slots[index & (tokenizer->n_slots - 1)];
        if (!*slot || tokenizer->terms[*slot - 1].hash == hash)
            return slot;
    }
}

static void resize_slots(fm_tokenizer *tokenizer, size_t n_slots)
{
    fm_context *ctx = tokenizer->ctx;
    if (n_slots > tokenizer->slot_capacity) {
        tokenizer->slots = fm_realloc(ctx, tokenizer->slots, n_slots, sizeof(uint32_t));
        tokenizer->terms = fm_realloc(ctx, tokenizer->terms, n_slots / 2, sizeof(fm_term));
        tokenizer->slot_capacity = n_slots;
    }
    tokenizer->n_slots = n_slots;
    fm_copy_or_zero(ctx, tokenizer->slots, NULL, n_slots * sizeof(uint32_t));
    for (size_t i = 0; i < tokenizer->n_terms; i++) {
        fm_check_interrupts_at_row(ctx, i);
        *find_slot(tokenizer, tokenizer->terms[i].hash) = (uint32_t)i + 1;
    }
}

static void add_term(fm_tokenizer *tokenizer, const char *start, const char *end,
                     unsigned wildcards, bool is_word)
{
    const uint64_t hash = hash_term(start, (size_t)(end - start), wildcards);
    uint32_t *slot = find_slot(tokenizer, hash);
    if (*slot) {
        tokenizer->terms[*slot - 1].count++;
        return;
    }
    tokenizer->terms[tokenizer->n_terms++] =
        (fm_term){hash, start, 1, (uint16_t)(end - start), (uint8_t)wildcards, is_word};
    *slot = (uint32_t)tokenizer->n_terms;
    if (2 * tokenizer->n_terms == tokenizer->n_slots)
        resize_slots(tokenizer, 2 * tokenizer->n_slots);
}

/* Returns NULL if fewer than `count` characters precede `end`. */
static const char *skip_characters(const char *next, const char *end, int count)
{
    for (; count > 0; count--) {
        if (next == end)
            return NULL;
        do
            next++;
        while ((*next & 0xC0) == 0x80);
    }
    return next;
}

/* For a script in which a token may have several words, or a word and its particles. */
static void add_ngrams(fm_tokenizer *tokenizer, const char *start, const char *end,
                       int n_characters)
{
    const char *first = start, *last = skip_characters(start, end, n_characters);
    for (size_t i = 0; last; i++) {
        fm_check_interrupts_at_row(tokenizer->ctx, i);
        add_term(tokenizer, first, last, 0, false);
        first = skip_characters(first, end, 1);
        last = skip_characters(last, end, 1);
    }
}

/* The prefix, which serves as a stem in any language, and with `has_ngrams` the later parts. */
static void add_word_parts(fm_tokenizer *tokenizer, const char *start, const char *end,
                           bool has_ngrams)
{
    const char *last = skip_characters(start, end, PART_CHARACTERS);
    if (!last)
        return;
    add_term(tokenizer, start, last, TRAILING_WILDCARD, false);
    while (has_ngrams && (last = skip_characters(last, end, 1))) {
        start = skip_characters(start, end, 1);
        add_term(tokenizer, start, last, LEADING_WILDCARD | (last < end) * TRAILING_WILDCARD,
                 false);
    }
}

typedef struct token {
    fm_character_class class;
    const char *start, *end; /* in the folded text */
} token;

static bool is_word(token candidate)
{
    return candidate.class != FM_CHARACTER_SEPARATOR && candidate.class < FM_CHARACTER_CJK &&
           candidate.end - candidate.start <= MAX_WORD_BYTES;
}

static void add_token(fm_tokenizer *tokenizer, token previous, token current, bool has_ngrams)
{
    const char *start = current.start, *end = current.end;
    tokenizer->n_tokens++;
    if (is_word(current)) {
        add_term(tokenizer, start, end, 0, true);
        if (is_word(previous))
            add_term(tokenizer, previous.start, end, 0, false);
    }
    if (current.class >= FM_CHARACTER_HANGUL) {
        const int min_characters = current.class == FM_CHARACTER_SOUTHEAST_ASIAN ? 2 : 1;
        add_ngrams(tokenizer, start, end, min_characters);
        add_ngrams(tokenizer, start, end, min_characters + 1);
    } else if (is_word(current) && current.class == FM_CHARACTER_LETTER) {
        add_word_parts(tokenizer, start, end, has_ngrams);
    }
}

static void prepare_buffers(fm_tokenizer *tokenizer, size_t text_bytes)
{
    const size_t folded_bytes = MAX_BYTE_GROWTH * text_bytes + 1;
    if (folded_bytes > tokenizer->folded_capacity) {
        tokenizer->folded_capacity = FM_MAX(folded_bytes, 2 * tokenizer->folded_capacity);
        tokenizer->folded =
            fm_realloc(tokenizer->ctx, tokenizer->folded, tokenizer->folded_capacity, 1);
    }
    size_t n_slots = MIN_SLOTS;
    while (n_slots < FM_MIN(2 * text_bytes, MAX_INITIAL_SLOTS))
        n_slots *= 2;
    tokenizer->n_terms = tokenizer->n_tokens = 0;
    resize_slots(tokenizer, n_slots);
}

/* The end of the text reads as separators. */
static inline fm_character read_character(const fm_alphabet *alphabet, const char **next,
                                          const char *end)
{
    if (*next == end)
        return (fm_character){FM_CHARACTER_SEPARATOR};
    return IS_HIGHBIT_SET(**next) ? fm_read_multibyte_character(alphabet, next, end)
                                  : fm_classify_ascii(*(*next)++);
}

static inline char *write_character(char *out, int32_t code)
{
    if (code < 0x80) {
        *out = (char)code;
        return out + 1;
    }
    return out + pg_utf_mblen(unicode_to_utf8((pg_wchar)code, (unsigned char *)out));
}

void fm_tokenize(fm_tokenizer *tokenizer, fm_bytes text, bool has_ngrams)
{
    prepare_buffers(tokenizer, text.size);
    const fm_alphabet *alphabet = tokenizer->alphabet;
    const char *next = text.data, *end = next + text.size;
    char *out = tokenizer->folded;
    token previous = {FM_CHARACTER_SEPARATOR};
    size_t n_characters = 0;
    fm_character character = read_character(alphabet, &next, end);
    while (character.class != FM_CHARACTER_SEPARATOR || next < end) {
        token current = {character.class, out};
        if (current.class == FM_CHARACTER_SEPARATOR || current.class == FM_CHARACTER_APOSTROPHE) {
            fm_check_interrupts_at_row(tokenizer->ctx, n_characters++);
            character = read_character(alphabet, &next, end);
            continue;
        }
        do {
            fm_check_interrupts_at_row(tokenizer->ctx, n_characters++);
            out = write_character(out, character.code);
            character = read_character(alphabet, &next, end);
            if (character.class == FM_CHARACTER_APOSTROPHE &&
                current.class == FM_CHARACTER_LETTER) {
                character = read_character(alphabet, &next, end);
                if (character.class == FM_CHARACTER_LETTER)
                    *out++ = '\'';
            }
        } while (character.class == current.class && current.class != FM_CHARACTER_SYMBOL);
        current.end = out;
        *out++ = ' ';
        add_token(tokenizer, previous, current, has_ngrams);
        previous = current;
    }
}
