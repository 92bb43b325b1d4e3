/* Converts strings to normalized UTF-8, and a tsvector to a string. */
#include "pg/input/strings.h"

#include "common/unicode_norm.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "tsearch/ts_type.h"

/* No character below U+0300, whose UTF-8 starts with this byte, changes in normalization form C. */
#define FIRST_UNSTABLE_BYTE 0xCC
/* unicode_normalize() cannot be interrupted, and is quadratic in a run of combining marks. */
#define MAX_CHUNK_CHARACTERS 1024

fm_bytes fmpg_convert_bytes_to_utf8(fm_bytes string)
{
    if (GetDatabaseEncoding() == PG_UTF8)
        return string;
    const char *utf8 = pg_server_to_any(string.data, (int)string.size, PG_UTF8);
    return (fm_bytes){utf8, utf8 == string.data ? string.size : strlen(utf8)};
}

static bool has_unstable_byte(fm_bytes utf8)
{
    uint8 max_byte = 0;
    for (size_t i = 0; i < utf8.size; i++)
        max_byte = Max(max_byte, ((const uint8 *)utf8.data)[i]);
    return max_byte >= FIRST_UNSTABLE_BYTE;
}

/*
 * Decodes the characters from `start` into the zero-terminated `chunk`, and returns their end. If
 * possible, a full chunk ends before a character that does not combine with its predecessor.
 */
static const uint8 *decode_chunk(const uint8 *start, const uint8 *end, pg_wchar *chunk)
{
    const uint8 *next = start, *boundary = start;
    int count = 0, boundary_count = 0;
    for (; next < end && count < MAX_CHUNK_CHARACTERS; next += pg_utf_mblen(next), count++) {
        chunk[count] = utf8_to_unicode(next);
        bool is_ideograph = chunk[count] >= 0x4E00 && chunk[count] <= 0x9FFF;
        if (*next < FIRST_UNSTABLE_BYTE || is_ideograph) {
            boundary = next;
            boundary_count = count;
        }
    }
    bool ends_at_boundary = next < end && boundary_count > 0;
    chunk[ends_at_boundary ? boundary_count : count] = 0;
    return ends_at_boundary ? boundary : next;
}

static void append_normalized_chunk(StringInfo out, const pg_wchar *chunk)
{
    pg_wchar *normalized = unicode_normalize(UNICODE_NFC, chunk);
    for (const pg_wchar *character = normalized; *character; character++) {
        uint8 bytes[4];
        unicode_to_utf8(*character, bytes);
        appendBinaryStringInfo(out, (const char *)bytes, pg_utf_mblen(bytes));
    }
    pfree(normalized);
}

fm_bytes fmpg_normalize_unicode(fm_bytes utf8)
{
    if (!has_unstable_byte(utf8))
        return utf8;
    const uint8 *uncopied = utf8.data, *const end = uncopied + utf8.size;
    StringInfoData out = {0};
    for (const uint8 *start = uncopied, *next; start < end; start = next) {
        pg_wchar chunk[MAX_CHUNK_CHARACTERS + 1];
        CHECK_FOR_INTERRUPTS();
        next = decode_chunk(start, end, chunk);
        if (unicode_is_normalized_quickcheck(UNICODE_NFC, chunk) == UNICODE_NORM_QC_YES)
            continue;
        if (!out.data)
            initStringInfo(&out);
        appendBinaryStringInfo(&out, (const char *)uncopied, (int)(start - uncopied));
        append_normalized_chunk(&out, chunk);
        uncopied = next;
    }
    if (!out.data)
        return utf8;
    appendBinaryStringInfo(&out, (const char *)uncopied, (int)(end - uncopied));
    bool is_unchanged = (size_t)out.len == utf8.size && !memcmp(out.data, utf8.data, utf8.size);
    return is_unchanged ? utf8 : (fm_bytes){out.data, out.len};
}

typedef struct lexeme_occurrence {
    int position; /* 0 if the lexeme has none */
    int lexeme;
} lexeme_occurrence;

static int compare_occurrences(const void *left, const void *right)
{
    const lexeme_occurrence *a = left, *b = right;
    return a->position != b->position ? a->position - b->position : a->lexeme - b->lexeme;
}

fm_bytes fmpg_join_lexemes(Datum tsvector)
{
    TSVector vector = DatumGetTSVector(tsvector);
    const WordEntry *lexemes = ARRPTR(vector);
    size_t count = 0;
    for (int i = 0; i < vector->size; i++)
        count += Max(POSDATALEN(vector, &lexemes[i]), 1);
    lexeme_occurrence *occurrences = palloc(count * sizeof *occurrences), *next = occurrences;
    for (int i = 0; i < vector->size; i++) {
        int n_positions = POSDATALEN(vector, &lexemes[i]);
        if (!n_positions)
            *next++ = (lexeme_occurrence){0, i};
        for (int j = 0; j < n_positions; j++)
            *next++ = (lexeme_occurrence){WEP_GETPOS(POSDATAPTR(vector, &lexemes[i])[j]), i};
    }
    qsort(occurrences, count, sizeof *occurrences, compare_occurrences);
    StringInfoData out;
    initStringInfo(&out);
    for (size_t i = 0; i < count; i++) {
        const WordEntry *lexeme = &lexemes[occurrences[i].lexeme];
        if (i)
            appendStringInfoChar(&out, ' ');
        appendBinaryStringInfo(&out, STRPTR(vector) + lexeme->pos, lexeme->len);
    }
    return (fm_bytes){out.data, out.len};
}
