/*
 * A growable string buffer, like StringInfo, and string utilities. All text in the core is UTF-8.
 * Buffers and returned strings live in the context that they were created with.
 */
#ifndef FM_BASE_TEXT_H
#define FM_BASE_TEXT_H

#include "core/base/context.h"

typedef struct fm_text {
    fm_context *ctx;
    char *chars; /* always NUL-terminated */
    size_t length;
    size_t capacity;
} fm_text;

fm_text fm_text_new(fm_context *ctx);
void fm_text_append(fm_text *text, const char *string);
void fm_text_append_bytes(fm_text *text, const char *bytes, size_t length);
void fm_text_printf(fm_text *text, const char *format, ...) FM_PRINTF(2, 3);
/* Appends the shortest decimal that round-trips. Integers below 2^63 have no exponent. */
void fm_text_append_number(fm_text *text, double value);
/* Appends `string` enclosed in `quote`, doubling any embedded `quote` as SQL does. */
void fm_text_append_quoted(fm_text *text, const char *string, char quote);
/* Appends `string` padded to abs(width) display columns: left-aligned if `width` is negative. */
void fm_text_append_padded(fm_text *text, const char *string, int width);

/* Like psprintf(). */
char *fm_format(fm_context *ctx, const char *format, ...) FM_PRINTF(2, 3);
char *fm_format_number(fm_context *ctx, double value);
/* Writes the text of fm_text_append_number() to a buffer of this size, and returns its length. */
#define FM_NUMBER_BUFFER_SIZE 32
int fm_print_number(char *buffer, double value);
bool fm_is_utf8(const char *bytes, size_t length);
/* Returns the width in terminal columns. An East Asian wide character counts as two. */
int fm_compute_display_width(const char *string);

/* Returns 'Did you mean "x"? ' for the name closest to `input`, or "" if none is close. */
const char *fm_suggest_name(fm_context *ctx, const char *input, const char *const *names,
                            size_t count);
/* Returns "a, b, c", or "a, b and 1 more" if there are more than `max_names`. */
const char *fm_join_names(fm_context *ctx, const char *const *names, size_t count,
                          size_t max_names);

#endif
