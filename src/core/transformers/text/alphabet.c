/* Classifying non-ASCII characters, and learning and storing an alphabet. */
#include "c.h"

#include "mb/pg_wchar.h"

#include "core/transformers/text/alphabet.h"

#include <locale.h>
#include <string.h>
#include <wctype.h>

#define CODE_POINT_COUNT 0x110000
#define BITMAP_WORDS (CODE_POINT_COUNT / 64)
#define FIRST_FULL_WIDTH_FORM 0xFF01 /* of `!` */
#define LAST_FULL_WIDTH_FORM 0xFF5E  /* of `~` */
#define RIGHT_SINGLE_QUOTATION_MARK 0x2019

/* In ascending order. Stored models depend on this table. */
static const struct {
    int32_t first, last;
    fm_character_class class;
} fixed_ranges[] = {
    {0xA3, 0xA5, FM_CHARACTER_SYMBOL}, /* currency signs */
    {0xE00, 0xEFF, FM_CHARACTER_SOUTHEAST_ASIAN},
    {0x1000, 0x109F, FM_CHARACTER_SOUTHEAST_ASIAN},
    {0x1780, 0x17D3, FM_CHARACTER_SOUTHEAST_ASIAN},
    {0x20A0, 0x20CF, FM_CHARACTER_SYMBOL}, /* currency signs */
    {0x2600, 0x27BF, FM_CHARACTER_SYMBOL}, /* pictographs and dingbats */
    {0x3005, 0x3007, FM_CHARACTER_CJK},
    {0x3041, 0x30FA, FM_CHARACTER_CJK},
    {0x30FC, 0x30FF, FM_CHARACTER_CJK},
    {0x3131, 0x318E, FM_CHARACTER_HANGUL},
    {0x3400, 0x9FFF, FM_CHARACTER_CJK},
    {0xAC00, 0xD7A3, FM_CHARACTER_HANGUL},
    {0xF900, 0xFAFF, FM_CHARACTER_CJK},
    {0xFE00, 0xFE0F, FM_CHARACTER_SEPARATOR}, /* variation selectors */
    {0xFF66, 0xFF9F, FM_CHARACTER_CJK},
    {0x1F300, 0x1FAFF, FM_CHARACTER_SYMBOL}, /* emoji */
    {0x20000, 0x3FFFF, FM_CHARACTER_CJK},
};

/* A truncated or out-of-range sequence gives a space. */
static int32_t read_code_point(const char **next, const char *end)
{
    const unsigned char *bytes = (const unsigned char *)*next;
    const int length = pg_utf_mblen(bytes);
    if (length == 1 || length > end - *next) {
        ++*next;
        return ' ';
    }
    *next += length;
    const pg_wchar code = utf8_to_unicode(bytes);
    return code < CODE_POINT_COUNT ? (int32_t)code : ' ';
}

/* Returns false if the class of `code` depends on the alphabet. */
static bool classify_by_range(int32_t code, fm_character *character)
{
    if (code >= FIRST_FULL_WIDTH_FORM && code <= LAST_FULL_WIDTH_FORM)
        code -= FIRST_FULL_WIDTH_FORM - '!';
    else if (code == RIGHT_SINGLE_QUOTATION_MARK)
        code = '\'';
    if (code < 0x80) {
        *character = fm_classify_ascii(code);
        return true;
    }
    for (size_t i = 0; i < FM_LENGTH(fixed_ranges) && code >= fixed_ranges[i].first; i++) {
        if (code <= fixed_ranges[i].last) {
            *character = (fm_character){fixed_ranges[i].class, code};
            return true;
        }
    }
    return false;
}

fm_character fm_read_multibyte_character(const fm_alphabet *alphabet, const char **next,
                                         const char *end)
{
    const int32_t code = read_code_point(next, end);
    fm_character character;
    if (classify_by_range(code, &character))
        return character;
    size_t index = 0;
    for (size_t count = alphabet->count; count > 1; count -= count / 2)
        index += alphabet->letters[index + count / 2] <= code ? count / 2 : 0;
    if (alphabet->count && alphabet->letters[index] == code)
        return (fm_character){FM_CHARACTER_LETTER, alphabet->lowercase[index]};
    return (fm_character){FM_CHARACTER_SEPARATOR, code};
}

/* A set of code points. */
typedef struct code_point_set {
    size_t n_words; /* that are initialized; the others are 0 */
    uint64_t words[BITMAP_WORDS];
} code_point_set;

static void add_code_point(code_point_set *set, int32_t code)
{
    while (set->n_words <= (size_t)code / 64)
        set->words[set->n_words++] = 0;
    set->words[code / 64] |= UINT64_C(1) << code % 64;
}

/* The first element from `code` on, or -1. */
static int32_t find_next_code_point(const code_point_set *set, int32_t code)
{
    for (; (size_t)code / 64 < set->n_words; code = (code | 63) + 1)
        if (set->words[code / 64] >> code % 64)
            return code + __builtin_ctzll(set->words[code / 64] >> code % 64);
    return -1;
}

/* Adds the characters that have no fixed class to `set`. */
static void collect_code_points(fm_context *ctx, code_point_set *set, fm_bytes text)
{
    const char *next = text.data, *end = next + text.size;
    fm_check_interrupts(ctx);
    while (next < end) {
        uint64_t word = UINT64_MAX;
        if (end - next >= 8)
            memcpy(&word, next, 8);
        if (!(word & UINT64_C(0x8080808080808080))) {
            next += 8;
        } else if (!IS_HIGHBIT_SET(*next)) {
            next++;
        } else {
            const int32_t code = read_code_point(&next, end);
            fm_character character;
            if (!classify_by_range(code, &character))
                add_code_point(set, code);
        }
    }
}

typedef struct alphabet_scan {
    const fm_schema *schema;
    code_point_set *set;
} alphabet_scan;

static void scan_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    (void)part;
    const alphabet_scan *scan = arg;
    for (int32_t i = 0; i < rows->references.count; i++) {
        const int32_t f = rows->references.features[i];
        if (scan->schema->features[f].role != FM_STRING)
            continue;
        for (size_t row = 0; row < rows->n_rows; row++)
            collect_code_points(ctx, scan->set,
                                fm_get_cell_bytes(rows->x[row * rows->stride + (size_t)f]));
    }
}

/*
 * Adds the other case of each character to `set`, and writes its letters to the two arrays. Returns
 * their number. Nothing may raise an error while the locale is open.
 */
static size_t select_letters(fm_context *ctx, code_point_set *set, size_t capacity,
                             int32_t *letters, int32_t *lowercase)
{
    const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!locale)
        fm_fail(ctx, FM_UNSUPPORTED, "Install that locale on the server's machine.",
                "training on non-ASCII text requires the locale \"C.UTF-8\"");
    size_t count = 0;
    for (int32_t code = 0; (code = find_next_code_point(set, code)) >= 0; code++)
        letters[count++] = code;
    for (size_t i = 0; i < count; i++) {
        add_code_point(set, (int32_t)towlower_l((wint_t)letters[i], locale));
        add_code_point(set, (int32_t)towupper_l((wint_t)letters[i], locale));
    }
    const wctype_t combining = wctype_l("combining", locale);
    count = 0;
    for (int32_t code = 0x80; (code = find_next_code_point(set, code)) >= 0; code++) {
        if (iswalnum_l((wint_t)code, locale) || iswctype_l((wint_t)code, combining, locale)) {
            FM_ASSERT(count < capacity);
            letters[count] = code;
            lowercase[count++] = (int32_t)towlower_l((wint_t)code, locale);
        }
    }
    freelocale(locale);
    return count;
}

fm_alphabet fm_learn_alphabet(fm_context *ctx, const fm_dataset *data)
{
    alphabet_scan scan = {&data->schema, FM_NEW(ctx, code_point_set, 1)};
    scan.set->n_words = 0;
    fm_dataset_scan(ctx, data, 1, scan_block, &scan);
    size_t capacity = 0; /* for each character and its two cases */
    for (size_t i = 0; i < scan.set->n_words; i++)
        capacity += 3 * (size_t)__builtin_popcountll(scan.set->words[i]);
    int32_t *letters = FM_NEW(ctx, int32_t, capacity), *lowercase = FM_NEW(ctx, int32_t, capacity);
    const size_t count = capacity ? select_letters(ctx, scan.set, capacity, letters, lowercase) : 0;
    fm_free(ctx, scan.set);
    return (fm_alphabet){count, letters, lowercase};
}

void fm_alphabet_write(fm_writer *out, const fm_alphabet *alphabet)
{
    fm_put_array(out, "text.letters", FM_I32, alphabet->letters, alphabet->count);
    fm_put_array(out, "text.lowercase", FM_I32, alphabet->lowercase, alphabet->count);
}

fm_alphabet fm_alphabet_read(const fm_reader *in)
{
    size_t count;
    const int32_t *letters = fm_get_array_and_count(in, "text.letters", FM_I32, &count);
    const int32_t *lowercase =
        fm_get_indexes(in, "text.lowercase", count, '0', CODE_POINT_COUNT - 1);
    for (size_t i = 1; i < count; i++)
        fm_check_field(in, letters[i - 1] < letters[i], "text.letters");
    return (fm_alphabet){count, letters, lowercase};
}
