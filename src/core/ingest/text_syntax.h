/* Recognizes numbers, timestamps, e-mail addresses, words and key names in UTF-8 text. */
#ifndef FM_INGEST_TEXT_SYNTAX_H
#define FM_INGEST_TEXT_SYNTAX_H

#include <stdbool.h>

/* These allow spaces around the value. */
bool fm_is_missing_marker(const char *text); /* blank, or a spelling of NULL such as `N/A` */

typedef enum fm_number_syntax {
    FM_NOT_A_NUMBER,
    FM_SYNTAX_DECIMAL, /* with a point or an exponent, or `NaN` */
    FM_SYNTAX_INTEGER,
    FM_SYNTAX_CODE /* with leading zeros, a telephone number, or too many digits for a double */
} fm_number_syntax;

/* Sets *value unless the result is FM_NOT_A_NUMBER. It is never infinite. */
fm_number_syntax fm_parse_decimal(const char *text, double *value);
/* Parses an ISO 8601 date or timestamp into seconds since 1970. No offset means UTC. */
bool fm_parse_iso_timestamp(const char *text, double *seconds);

bool fm_is_email_address(const char *text);
/* Counts the tokens that have a letter, and estimates the words of scripts without spaces. */
double fm_estimate_word_count(const char *text);
/* `id`, `customer_id` or `customerId`, and likewise for `uuid` and `guid`. */
bool fm_is_key_name(const char *name);

#endif
