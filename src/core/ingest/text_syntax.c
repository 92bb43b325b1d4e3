/* Locale-independent scanners for the values of text columns, and for column names. */
#include "core/ingest/text_syntax.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/base/context.h"

#define MAX_EXACT_DIGITS 15
#define MIN_TELEPHONE_DIGITS 8
#define MAX_OFFSET_HOURS 15
#define MAX_FRACTION_DIGITS 9

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static const char *skip_spaces(const char *text)
{
    while (*text == ' ')
        text++;
    return text;
}

static const char *skip_digits(const char *text)
{
    while (is_digit(*text))
        text++;
    return text;
}

static bool is_blank(const char *text)
{
    return !*skip_spaces(text);
}

bool fm_is_missing_marker(const char *text)
{
    static const char *const markers[] = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null"};
    text = skip_spaces(text);
    if (is_digit(*text))
        return false;
    for (size_t i = 0; i < FM_LENGTH(markers); i++) {
        const size_t length = strlen(markers[i]);
        if (strncasecmp(text, markers[i], length) == 0 && is_blank(text + length))
            return true;
    }
    return false;
}

fm_number_syntax fm_parse_decimal(const char *text, double *value)
{
    text = skip_spaces(text);
    if (strncmp(text, "NaN", 3) == 0 && is_blank(text + 3)) {
        *value = NAN;
        return FM_SYNTAX_DECIMAL;
    }
    /* strtod() alone would also accept hexadecimal numbers and `inf`. */
    const char *end = text + strspn(text, "0123456789+-.eE");
    if (end == text || !is_blank(end))
        return FM_NOT_A_NUMBER;
    char *parsed_end;
    *value = strtod(text, &parsed_end);
    if (parsed_end != end || !isfinite(*value))
        return FM_NOT_A_NUMBER;
    const char *digits = text + (*text == '+' || *text == '-'), *digits_end = skip_digits(digits);
    if (digits[0] == '0' && is_digit(digits[1]))
        return FM_SYNTAX_CODE;
    if (digits_end != end)
        return FM_SYNTAX_DECIMAL;
    return end - digits > MAX_EXACT_DIGITS || (*text == '+' && end - digits >= MIN_TELEPHONE_DIGITS)
               ? FM_SYNTAX_CODE
               : FM_SYNTAX_INTEGER;
}

/* The take_* functions advance *cursor only if they return true. */
static bool take_byte(const char **cursor, char byte)
{
    const bool matches = **cursor == byte;
    *cursor += matches;
    return matches;
}

static bool take_field(const char **cursor, int n_digits, int min, int max, int *value)
{
    int number = 0;
    for (int i = 0; i < n_digits; i++) {
        if (!is_digit((*cursor)[i]))
            return false;
        number = 10 * number + (*cursor)[i] - '0';
    }
    if (number < min || number > max)
        return false;
    *cursor += n_digits;
    *value = number;
    return true;
}

/* The days from 1970-01-01 to the start of `month`, which may be 13. Years start in March here. */
static int64_t count_days_to_month(int year, int month)
{
    const int64_t march_year = year - (month <= 2), march_month = (month + 9) % 12;
    return 365 * march_year + march_year / 4 - march_year / 100 + march_year / 400 +
           (153 * march_month + 2) / 5 - 719468;
}

static bool parse_date(const char **cursor, int64_t *days)
{
    int year, month, day;
    if (!take_field(cursor, 4, 1, 9999, &year) || !take_byte(cursor, '-') ||
        !take_field(cursor, 2, 1, 12, &month) || !take_byte(cursor, '-') ||
        !take_field(cursor, 2, 1, 31, &day))
        return false;
    *days = count_days_to_month(year, month) + day - 1;
    return *days < count_days_to_month(year, month + 1);
}

static bool parse_time(const char **cursor, int64_t *microseconds)
{
    int hour, minute, second = 0;
    if (!take_field(cursor, 2, 0, 23, &hour) || !take_byte(cursor, ':') ||
        !take_field(cursor, 2, 0, 59, &minute))
        return false;
    const bool has_seconds = take_byte(cursor, ':');
    if (has_seconds && !take_field(cursor, 2, 0, 59, &second))
        return false;
    *microseconds = ((hour * 60 + minute) * 60 + second) * INT64_C(1000000);
    if (!has_seconds || **cursor != '.')
        return true;
    const char *end = skip_digits(*cursor + 1);
    if (end == *cursor + 1 || end - *cursor > MAX_FRACTION_DIGITS + 1)
        return false;
    /* Rounds as PostgreSQL does, which parses the value when scoring. */
    *microseconds += (int64_t)rint(fmin(strtod(*cursor, NULL), 1) * 1e6);
    *cursor = end;
    return true;
}

/* `Z`, `+09`, `+0930`, `+09:30` or nothing. */
static bool parse_offset(const char **cursor, int *seconds)
{
    int hours, minutes = 0;
    const int sign = take_byte(cursor, '+') ? 1 : take_byte(cursor, '-') ? -1 : 0;
    *seconds = 0;
    if (!sign) {
        take_byte(cursor, 'Z');
        return true;
    }
    if (!take_field(cursor, 2, 0, MAX_OFFSET_HOURS, &hours) ||
        ((take_byte(cursor, ':') || is_digit(**cursor)) && !take_field(cursor, 2, 0, 59, &minutes)))
        return false;
    *seconds = sign * (hours * 60 + minutes) * 60;
    return true;
}

bool fm_parse_iso_timestamp(const char *text, double *seconds)
{
    int64_t days, microseconds = 0;
    int offset = 0;
    text = skip_spaces(text);
    if (!parse_date(&text, &days))
        return false;
    if (!is_blank(text)) {
        if (!(take_byte(&text, 'T') || take_byte(&text, ' ')) || !parse_time(&text, &microseconds))
            return false;
        text = skip_spaces(text);
        if (!parse_offset(&text, &offset) || !is_blank(text))
            return false;
    }
    *seconds = (double)((days * 86400 - offset) * 1000000 + microseconds) / 1e6;
    return true;
}

bool fm_is_email_address(const char *text)
{
    text = skip_spaces(text);
    const char *at_sign = text + strcspn(text, "@ ");
    if (at_sign == text || *at_sign != '@')
        return false;
    const size_t domain_length = strcspn(at_sign + 1, "@ ");
    return memchr(at_sign + 1, '.', domain_length) && is_blank(at_sign + 1 + domain_length);
}

/* The fraction of a word that the 3-byte character at `bytes` is, if its script has no spaces. */
static double get_word_fraction(const unsigned char *bytes)
{
    static const struct {
        unsigned first, last;
        double fraction;
    } scripts[] = {
        {0x4E00, 0x9FFF, 1.0 / 2}, /* Han */
        {0xAC00, 0xD7A3, 1.0 / 3}, /* Hangul */
        {0x3040, 0x309F, 1.0 / 2}, /* Hiragana */
        {0x30A0, 0x30FF, 1.0 / 5}, /* Katakana */
        {0x0E00, 0x109F, 1.0 / 5}, /* Thai, Lao, Tibetan, Myanmar */
        {0x1780, 0x17FF, 1.0 / 5}, /* Khmer */
    };
    if ((bytes[0] & 0xF0) != 0xE0 || !bytes[1] || !bytes[2])
        return 0;
    const unsigned code = (bytes[0] & 0x0Fu) << 12 | (bytes[1] & 0x3Fu) << 6 | (bytes[2] & 0x3Fu);
    for (size_t i = 0; i < FM_LENGTH(scripts); i++)
        if (code >= scripts[i].first && code <= scripts[i].last)
            return scripts[i].fraction;
    return 0;
}

double fm_estimate_word_count(const char *text)
{
    double n_words = 0;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte += *byte != 0) {
        bool has_letter = false;
        double n_unspaced_words = 0;
        for (; *byte > ' '; byte++) {
            has_letter |= *byte >= 0x80 || (unsigned)(*byte | 0x20) - 'a' < 26;
            if (*byte >= 0xE0)
                n_unspaced_words += get_word_fraction(byte);
        }
        n_words += FM_MAX(n_unspaced_words, (double)has_letter);
    }
    return n_words;
}

bool fm_is_key_name(const char *name)
{
    static const char *const suffixes[] = {"id", "uuid", "guid"};
    const size_t length = strlen(name);
    for (size_t i = 0; i < FM_LENGTH(suffixes); i++) {
        if (length < strlen(suffixes[i]))
            continue;
        const char *suffix = name + length - strlen(suffixes[i]);
        if (strcasecmp(suffix, suffixes[i]) == 0 &&
            (suffix == name || suffix[-1] == '_' || suffix[-1] == ' ' ||
             (*suffix <= 'Z' && suffix[-1] >= 'a' && suffix[-1] <= 'z')))
            return true;
    }
    return false;
}
