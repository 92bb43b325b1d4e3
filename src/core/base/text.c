/* String buffers, number formatting, display widths and spelling suggestions. */
#include "c.h"

#include "common/shortest_dec.h"
#include "mb/pg_wchar.h"

#include "core/base/text.h"

#include <limits.h>
#include <math.h>

#undef vsnprintf /* libc's supports every format that the compiler accepts */

fm_text fm_text_new(fm_context *ctx)
{
    return (fm_text){.ctx = ctx, .chars = FM_ZEROS(ctx, char, 64), .capacity = 64};
}

/* Ensures capacity for `extra_bytes` and a terminator, like enlargeStringInfo(). */
static void reserve_capacity(fm_text *text, size_t extra_bytes)
{
    FM_ASSERT(text->ctx && text->length < text->capacity);
    if (extra_bytes < text->capacity - text->length)
        return;
    size_t capacity = FM_MAX(text->capacity * 2, text->length + extra_bytes + 1);
    text->chars = fm_realloc(text->ctx, text->chars, capacity, 1);
    text->capacity = capacity;
}

void fm_text_append_bytes(fm_text *text, const char *bytes, size_t length)
{
    reserve_capacity(text, length);
    memcpy(text->chars + text->length, bytes, length);
    text->length += length;
    text->chars[text->length] = '\0';
}

void fm_text_append(fm_text *text, const char *string)
{
    fm_text_append_bytes(text, string, strlen(string));
}

static FM_PRINTF(2, 0) void append_formatted(fm_text *text, const char *format, va_list args)
{
    for (;;) {
        size_t available_bytes = text->capacity - text->length;
        va_list args_copy;
        va_copy(args_copy, args);
        int length = vsnprintf(text->chars + text->length, available_bytes, format, args_copy);
        va_end(args_copy);
        if (length < 0)
            fm_fail(text->ctx, FM_LIMIT_EXCEEDED, "Use shorter names and labels.",
                    "text is too long");
        if ((size_t)length < available_bytes) {
            text->length += length;
            return;
        }
        reserve_capacity(text, length);
    }
}

void fm_text_printf(fm_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_formatted(text, format, args);
    va_end(args);
}

char *fm_format(fm_context *ctx, const char *format, ...)
{
    fm_text text = fm_text_new(ctx);
    va_list args;
    va_start(args, format);
    append_formatted(&text, format, args);
    va_end(args);
    return text.chars;
}

int fm_print_number(char *buffer, double value)
{
    if (fabs(value) >= 1e15 && fabs(value) < 0x1p63 && value == floor(value))
        return sprintf(buffer, "%lld", (long long)value);
    return double_to_shortest_decimal_buf(value + 0.0, buffer);
}

void fm_text_append_number(fm_text *text, double value)
{
    reserve_capacity(text, FM_NUMBER_BUFFER_SIZE);
    text->length += fm_print_number(text->chars + text->length, value);
    FM_ASSERT(text->length < text->capacity && text->chars[text->length] == '\0');
}

char *fm_format_number(fm_context *ctx, double value)
{
    char *buffer = FM_NEW(ctx, char, FM_NUMBER_BUFFER_SIZE);
    fm_print_number(buffer, value);
    return buffer;
}

void fm_text_append_quoted(fm_text *text, const char *string, char quote)
{
    FM_ASSERT(quote != '\0');
    fm_text_append_bytes(text, &quote, 1);
    for (const char *next; (next = strchr(string, quote)); string = next + 1) {
        fm_text_append_bytes(text, string, next - string + 1);
        fm_text_append_bytes(text, &quote, 1);
    }
    fm_text_append(text, string);
    fm_text_append_bytes(text, &quote, 1);
}

int fm_compute_display_width(const char *string)
{
    int width = 0;
    for (; *string; string += pg_encoding_mblen_bounded(PG_UTF8, string))
        width += abs(pg_encoding_dsplen(PG_UTF8, string));
    return width;
}

void fm_text_append_padded(fm_text *text, const char *string, int width)
{
    int n_spaces = FM_MAX(0, abs(width) - fm_compute_display_width(string));
    fm_text_printf(text, "%*s%s%*s", width > 0 ? n_spaces : 0, "", string, width < 0 ? n_spaces : 0,
                   "");
}

bool fm_is_utf8(const char *bytes, size_t length)
{
    return length <= INT_MAX && pg_encoding_verifymbstr(PG_UTF8, bytes, (int)length) == (int)length;
}

/* Case-insensitive Levenshtein distance between the first MAX_LENGTH bytes of `a` and `b`. */
static int compute_edit_distance(const char *a, const char *b)
{
    enum {
        MAX_LENGTH = 64
    };
    int row[MAX_LENGTH + 1];
    int length = (int)strnlen(b, MAX_LENGTH);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; i < MAX_LENGTH && a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int substitution_cost =
                diagonal + (pg_ascii_tolower(a[i]) != pg_ascii_tolower(b[j - 1]));
            diagonal = row[j];
            row[j] = FM_MIN(substitution_cost, FM_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *fm_suggest_name(fm_context *ctx, const char *input, const char *const *names,
                            size_t count)
{
    const char *closest_name = NULL;
    int min_distance = INT_MAX;
    for (size_t i = 0; i < count; i++) {
        fm_check_interrupts(ctx);
        /* An edit costs 2. A substring match, such as "depth" in "max_depth", costs 3. */
        int distance =
            *input && strstr(names[i], input) ? 3 : 2 * compute_edit_distance(input, names[i]);
        /* Reject a name that differs in more than about half of its characters. */
        if (distance < min_distance &&
            (size_t)distance <= 2 + FM_MAX(strlen(input), strlen(names[i]))) {
            min_distance = distance;
            closest_name = names[i];
        }
    }
    return closest_name ? fm_format(ctx, "Did you mean \"%s\"? ", closest_name) : "";
}

const char *fm_join_names(fm_context *ctx, const char *const *names, size_t count, size_t max_names)
{
    fm_text text = fm_text_new(ctx);
    for (size_t i = 0; i < FM_MIN(count, max_names); i++)
        fm_text_printf(&text, "%s%s", i ? ", " : "", names[i]);
    if (count > max_names)
        fm_text_printf(&text, " and %zu more", count - max_names);
    return text.chars;
}
