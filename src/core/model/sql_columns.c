/* Writes SQL that converts a column to its encoded value and matches it against levels. */
#include "core/model/sql_columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/data/category_matcher.h"

/*
 * Normalizing text costs several comparisons, so a feature with few levels first compares the
 * unnormalized text. That repeats the labels: once per lookup, but in trees once per split.
 */
#define MAX_FAST_PATH_LOOKUP_LEVELS 32
#define MAX_FAST_PATH_SPLIT_LEVELS 8
/* The `element` of a bound feature, which no stored feature has. */
#define BOUND_ELEMENT (-1)

/*
 * A level is compared with one of two forms of its column. The normalized form serves most levels,
 * so a typical lookup needs only that one.
 */
typedef enum match_type {
    MATCH_NORMALIZED, /* trimmed lower-case text, or a float */
    MATCH_EXACT       /* for levels that normalization would merge */
} match_type;

void fm_sql_bind_feature(fm_feature *feature, const char *name)
{
    feature->column = name;
    feature->element = BOUND_ELEMENT;
    feature->source_type = FM_SOURCE_FLOAT;
}

bool fm_sql_is_bound(const fm_feature *feature)
{
    return feature->element == BOUND_ELEMENT;
}

static bool is_text(const fm_feature *feature)
{
    return feature->source_type >= FM_SOURCE_TEXT;
}

/* An array may have any lower bound, and a multidimensional array is read in storage order. */
static void add_column(fm_text *out, const fm_feature *feature)
{
    if (feature->element <= 0) {
        fm_text_append_quoted(out, feature->column, '"');
        return;
    }
    fm_text name = fm_text_new(out->ctx);
    fm_text_append_quoted(&name, feature->column, '"');
    fm_text_printf(out,
                   "(CASE WHEN pg_catalog.array_ndims(%s) > 1 "
                   "THEN (SELECT pg_catalog.unnest(%s) OFFSET %d LIMIT 1) "
                   "ELSE %s[pg_catalog.array_lower(%s, 1) + %d] END)",
                   name.chars, name.chars, feature->element - 1, name.chars, name.chars,
                   feature->element - 1);
    fm_free(out->ctx, name.chars);
}

void fm_sql_append_pattern(fm_text *out, const fm_feature *feature, const char *pattern)
{
    for (const char *marker; (marker = strchr(pattern, '@')); pattern = marker + 1) {
        fm_text_append_bytes(out, pattern, marker - pattern);
        add_column(out, feature);
    }
    fm_text_append(out, pattern);
}

#define AS_TEXT "@::pg_catalog.text COLLATE pg_catalog.\"C\""
/* Reduces a domain to its base type, so that an operator defined on the domain is not chosen. */
#define AS_BASE_TYPE "COALESCE(@, NULL)"

/* There is no cast from boolean to float8, but the literals '0' and '1' are valid in both types. */
void fm_sql_append_indicator(fm_text *out, const fm_feature *feature)
{
    fm_sql_append_pattern(out, feature,
                          "CASE " AS_BASE_TYPE " WHEN '0' THEN 0 WHEN '1' THEN 1 "
                          "ELSE NULLIF(@::pg_catalog.text::float, 'NaN') END");
}

/* Whether the levels are integer codes that an imported model may have read from a boolean. */
static bool has_indicator_levels(const fm_feature *feature)
{
    if (feature->role == FM_NUMBER || feature->source_type != FM_SOURCE_INTEGER)
        return false;
    for (int32_t level = 0; level < feature->n_levels; level++)
        if (strcmp(feature->levels[level], "0") != 0 && strcmp(feature->levels[level], "1") != 0)
            return false;
    return true;
}

/* The column as a float8 if it is a number, and otherwise as text. */
static void add_column_value(fm_text *out, const fm_feature *feature)
{
    static const char *const patterns[] = {
        [FM_SOURCE_FLOAT] = "NULLIF(@::float, 'NaN')",
        [FM_SOURCE_INTEGER] = "NULLIF(@::float, 'NaN')",
        [FM_SOURCE_BOOLEAN] = "@::int::float",
        [FM_SOURCE_MONEY] = "@::numeric::float",
        /* date_part() is faster, but fails on a date past the range of timestamp. */
        [FM_SOURCE_TIMESTAMP] = ("CASE WHEN " AS_BASE_TYPE " < '294276-01-01' THEN "
                                 "pg_catalog.date_part('epoch', @) "
                                 "ELSE EXTRACT(epoch FROM @)::float END"),
        [FM_SOURCE_TIME] = "pg_catalog.date_part('epoch', @)",
        [FM_SOURCE_INTERVAL] = "pg_catalog.date_part('epoch', @)",
        [FM_SOURCE_TEXT] = ("(" AS_TEXT ")"),
        [FM_SOURCE_ENUM] = ("(" AS_TEXT ")"),
    };

    if (fm_sql_is_bound(feature))
        fm_text_append(out, feature->column);
    else if (has_indicator_levels(feature))
        fm_sql_append_indicator(out, feature);
    else
        fm_sql_append_pattern(out, feature, patterns[feature->source_type]);
}

static size_t get_unpadded_length(const char *label)
{
    size_t length = strlen(label);

    while (length > 0 && label[length - 1] == ' ')
        length--;
    return length;
}

/* Returns a copy of `label` without surrounding spaces and with ASCII letters in lower case. */
static char *normalize_label(fm_context *ctx, const char *label)
{
    char *normalized = FM_NEW(ctx, char, strlen(label) + 1);

    fm_normalize_category(label, strlen(label), normalized);
    return normalized;
}

fm_sql_level_groups fm_sql_group_levels(fm_context *ctx, const fm_feature *feature)
{
    if (fm_sql_is_bound(feature))
        return (fm_sql_level_groups){feature, NULL};

    int32_t *next = FM_NEW(ctx, int32_t, feature->n_levels);
    fm_mark mark = fm_get_mark(ctx);
    int32_t *first_levels = FM_NEW(ctx, int32_t, feature->n_levels);
    fm_levels keys = {0};

    for (int32_t level = 0; level < feature->n_levels; level++) {
        char *key = normalize_label(ctx, feature->levels[level]);
        int32_t group = fm_levels_find_text(&keys, key);

        if (group < 0) {
            first_levels[fm_levels_add(ctx, &keys, key, strlen(key), 0)] = level;
            next[level] = level;
        } else {
            next[level] = next[first_levels[group]];
            next[first_levels[group]] = level;
        }
        fm_free(ctx, key);
        fm_check_interrupts(ctx);
    }
    fm_release_to_mark(ctx, mark);
    return (fm_sql_level_groups){feature, next};
}

static match_type get_match_type(const fm_sql_level_groups *groups, int32_t level)
{
    const fm_feature *feature = groups->feature;
    FM_ASSERT(level >= 0 && level < feature->n_levels);
    bool is_exact = is_text(feature) ? groups->next[level] != level
                                     : feature->source_type <= FM_SOURCE_INTEGER &&
                                           fabs(strtod(feature->levels[level], NULL)) >= 0x1p53;

    return is_exact ? MATCH_EXACT : MATCH_NORMALIZED;
}

/*
 * Scoring ignores trailing spaces, which char(n) leaves in JSON, unless the value with them is a
 * level. Only such levels that affect a comparison with `levels` are listed.
 */
static void add_exact_text(fm_text *out, const fm_sql_level_groups *groups, const int32_t *levels,
                           int32_t count)
{
    const fm_feature *feature = groups->feature;
    bool has_padded_level = false;

    for (int32_t i = 0; i < count; i++) {
        const char *label = feature->levels[levels[i]];
        int32_t member = levels[i];

        do {
            const char *other = feature->levels[member = groups->next[member]];
            size_t length = get_unpadded_length(other);

            if (other[length] && (member == levels[i] ||
                                  (strlen(label) == length && !strncmp(other, label, length)))) {
                fm_sql_append_pattern(out, feature,
                                      has_padded_level ? ", " : "CASE WHEN " AS_TEXT " IN (");
                fm_sql_append_string(out, other);
                has_padded_level = true;
            }
            fm_sql_check_size(out);
        } while (member != levels[i]);
    }
    fm_sql_append_pattern(out, feature,
                          has_padded_level ? ") THEN " AS_TEXT " ELSE pg_catalog.rtrim(" AS_TEXT
                                             ") END"
                                           : "pg_catalog.rtrim(" AS_TEXT ")");
}

/* Appends the form of the column that `levels`, which are all of `type`, are compared with. */
static void add_match_expression(fm_text *out, const fm_sql_level_groups *groups, match_type type,
                                 const int32_t *levels, int32_t count)
{
    const fm_feature *feature = groups->feature;

    if (is_text(feature) && type == MATCH_EXACT)
        add_exact_text(out, groups, levels, count);
    else if (is_text(feature))
        fm_sql_append_pattern(out, feature, FM_SQL_NORMALIZED_TEXT);
    else if (type == MATCH_EXACT)
        fm_sql_append_pattern(
            out, feature, feature->source_type == FM_SOURCE_INTEGER ? "@::numeric" : AS_BASE_TYPE);
    else if (feature->source_type == FM_SOURCE_FLOAT)
        /* A float4 keeps its type, so its 0.1 equals '0.1'. Any other number becomes a float8. */
        fm_sql_append_pattern(out, feature, "NULLIF(@ OPERATOR(pg_catalog.+) 0::real, 'NaN')");
    else if (feature->source_type == FM_SOURCE_BOOLEAN)
        fm_sql_append_pattern(out, feature, "@::pg_catalog.text");
    else
        add_column_value(out, feature);
}

static void add_level(fm_text *out, const fm_feature *feature, match_type type, int32_t level)
{
    const char *label = feature->levels[level];
    bool is_datetime =
        feature->source_type == FM_SOURCE_TIMESTAMP || feature->source_type == FM_SOURCE_TIME;
    char *after_number;

    (void)strtod(label, &after_number);
    if (is_datetime && *after_number) {
        fm_text_printf(out, "pg_catalog.date_part('epoch', %s ",
                       feature->source_type == FM_SOURCE_TIME ? "time" : "timestamp");
        fm_sql_append_string(out, label);
        fm_text_append(out, ")");
    } else if (is_text(feature) && type == MATCH_NORMALIZED) {
        char *key = normalize_label(out->ctx, label);

        fm_sql_append_string(out, key);
        fm_free(out->ctx, key);
    } else {
        fm_sql_append_string(out, label);
    }
}

/* Copies those of `levels`, or of all levels if it is NULL, that are of `type` to `selected`. */
static int32_t select_levels(const fm_sql_level_groups *groups, match_type type,
                             const int32_t *levels, int32_t count, int32_t *selected)
{
    int32_t selected_count = 0;

    for (int32_t i = 0; i < count; i++)
        if (get_match_type(groups, levels ? levels[i] : i) == type)
            selected[selected_count++] = levels ? levels[i] : i;
    return selected_count;
}

/*
 * Appends a CASE per match type, each up to its ELSE, and returns the text that closes them.
 * Without `values`, a level gives its index.
 */
static const char *open_case_expressions(fm_text *out, const fm_feature *feature,
                                         const double *values)
{
    fm_sql_level_groups groups = fm_sql_group_levels(out->ctx, feature);
    int32_t *selected = FM_NEW(out->ctx, int32_t, feature->n_levels);
    const char *closing_text = "";

    for (match_type type = MATCH_NORMALIZED; type <= MATCH_EXACT; type++) {
        int32_t count = select_levels(&groups, type, NULL, feature->n_levels, selected);

        if (count == 0)
            continue;
        fm_text_append(out, "CASE ");
        add_match_expression(out, &groups, type, selected, count);
        for (int32_t i = 0; i < count; i++) {
            fm_text_append(out, " WHEN ");
            add_level(out, feature, type, selected[i]);
            fm_text_append(out, " THEN ");
            fm_sql_append_number(out, values ? values[selected[i]] : selected[i]);
        }
        fm_text_append(out, " ELSE ");
        closing_text = *closing_text ? " END END" : " END";
    }
    fm_free(out->ctx, selected);
    fm_free(out->ctx, groups.next);
    return closing_text;
}

void fm_sql_append_value(fm_text *out, const fm_feature *feature)
{
    if (feature->role == FM_NUMBER || fm_sql_is_bound(feature)) {
        add_column_value(out, feature);
        return;
    }
    const char *closing_text = open_case_expressions(out, feature, NULL);
    fm_text_append(out, "NULL::float");
    fm_text_append(out, closing_text);
}

void fm_sql_append_null_test(fm_text *out, const fm_feature *feature)
{
    fm_text_append(out, "(");
    if (feature->role == FM_ORDINAL)
        fm_sql_append_value(out, feature);
    else
        add_column_value(out, feature);
    fm_text_append(out, " IS NULL)");
}

static void add_in_lists(fm_text *out, const fm_sql_level_groups *groups, const int32_t *levels,
                         int32_t count)
{
    int32_t *selected = FM_NEW(out->ctx, int32_t, count);
    const char *separator = "(";

    for (match_type type = MATCH_NORMALIZED; type <= MATCH_EXACT; type++) {
        int32_t selected_count = select_levels(groups, type, levels, count, selected);

        if (selected_count == 0)
            continue;
        fm_text_append(out, separator);
        add_match_expression(out, groups, type, selected, selected_count);
        for (int32_t i = 0; i < selected_count; i++) {
            fm_text_append(out, i == 0 ? " IN (" : ", ");
            add_level(out, groups->feature, type, selected[i]);
        }
        fm_text_append(out, ")");
        separator = " OR ";
    }
    fm_text_append(out, ")");
    fm_free(out->ctx, selected);
}

/* Opens a CASE on the column's unchanged text at level 0, and appends the WHEN of `level`. */
static void add_fast_path_branch(fm_text *out, const fm_feature *feature, int32_t level)
{
    fm_sql_append_pattern(out, feature, level == 0 ? "CASE " AS_TEXT " WHEN " : " WHEN ");
    fm_sql_append_string(out, feature->levels[level]);
    fm_text_append(out, " THEN ");
}

void fm_sql_append_level_test(fm_text *out, const fm_sql_level_groups *groups,
                              const int32_t *levels, int32_t count, bool minimize_size)
{
    const fm_feature *feature = groups->feature;

    if (count == 0) {
        fm_text_append(out, "false");
        return;
    }
    if (fm_sql_is_bound(feature)) {
        fm_text_printf(out, "(%s IN (%d", feature->column, levels[0]);
        for (int32_t i = 1; i < count; i++)
            fm_text_printf(out, ", %d", levels[i]);
        fm_text_append(out, "))");
        return;
    }
    if (minimize_size || !is_text(feature) || feature->n_levels > MAX_FAST_PATH_SPLIT_LEVELS) {
        add_in_lists(out, groups, levels, count);
        return;
    }
    bool is_listed[MAX_FAST_PATH_SPLIT_LEVELS] = {0};
    for (int32_t i = 0; i < count; i++)
        is_listed[levels[i]] = true;
    for (int32_t level = 0; level < feature->n_levels; level++) {
        add_fast_path_branch(out, feature, level);
        fm_text_append(out, is_listed[level] ? "true" : "false");
    }
    fm_text_append(out, " ELSE ");
    add_in_lists(out, groups, levels, count);
    fm_text_append(out, " END");
}

void fm_sql_append_level_lookup(fm_text *out, const fm_feature *feature, const double *level_values,
                                double missing, double unseen)
{
    if (fm_sql_is_bound(feature)) {
        fm_text_append(out, "COALESCE(");
        fm_sql_append_array(out, "float", level_values, (size_t)feature->n_levels);
        fm_text_printf(out, "[%s + 1], CASE WHEN %s IS NULL THEN %s ELSE %s END)", feature->column,
                       feature->column, fm_sql_format_number(out->ctx, missing),
                       fm_sql_format_number(out->ctx, unseen));
        return;
    }
    bool has_fast_path = is_text(feature) && feature->n_levels > 0 &&
                         feature->n_levels <= MAX_FAST_PATH_LOOKUP_LEVELS;

    for (int32_t level = 0; has_fast_path && level < feature->n_levels; level++) {
        add_fast_path_branch(out, feature, level);
        fm_sql_append_number(out, level_values[level]);
    }
    fm_text_append(out, has_fast_path ? " ELSE " : "");

    const char *closing_text = open_case_expressions(out, feature, level_values);
    if (missing != unseen) {
        fm_text_append(out, "CASE WHEN ");
        fm_sql_append_null_test(out, feature);
        fm_text_append(out, " THEN ");
        fm_sql_append_number(out, missing);
        fm_text_append(out, " ELSE ");
    }
    fm_sql_append_number(out, unseen);
    fm_text_append(out, missing != unseen ? " END" : "");
    fm_text_append(out, closing_text);
    fm_text_append(out, has_fast_path ? " END" : "");
}
