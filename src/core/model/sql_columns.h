/*
 * SQL operands that read a feature as scoring does, from its column's unqualified quoted name. An
 * fm_sql_level_groups lives until the caller frees it.
 */
#ifndef FM_MODEL_SQL_COLUMNS_H
#define FM_MODEL_SQL_COLUMNS_H

#include "core/model/sql_writer.h"

/* A pattern for text without surrounding spaces. In the C collation, lower() changes only ASCII. */
#define FM_SQL_NORMALIZED_TEXT                                                                     \
    "pg_catalog.lower(pg_catalog.btrim(@::pg_catalog.text COLLATE pg_catalog.\"C\"))"

/*
 * Makes `feature`, which must be a private copy, refer to a definition of its encoded value: a
 * float8 for a number or an ordinal, an int for a category, and for a sparse vector, whose
 * non-zeros must all be 1, an int[] of their ascending indexes. NaN is NULL.
 */
void fm_sql_bind_feature(fm_feature *feature, const char *name);
bool fm_sql_is_bound(const fm_feature *feature);

/* Appends `pattern` with the feature's column substituted for each @. */
void fm_sql_append_pattern(fm_text *out, const fm_feature *feature, const char *pattern);
/* The encoded float8 of a number or an ordinal. It is NULL where the encoded row has NaN. */
void fm_sql_append_value(fm_text *out, const fm_feature *feature);
/* As fm_sql_append_value() for a column that may be a boolean or a number. Only 0 and 1 are fast.
 */
void fm_sql_append_indicator(fm_text *out, const fm_feature *feature);
/* Whether the encoded row has NaN for this feature, of any role. Never NULL. */
void fm_sql_append_null_test(fm_text *out, const fm_feature *feature);
/* A float8 chosen by a category: one of n_levels `level_values`, or `missing`, or `unseen`. */
void fm_sql_append_level_lookup(fm_text *out, const fm_feature *feature, const double *level_values,
                                double missing, double unseen);

/* A feature's levels, grouped by their text without surrounding spaces and ASCII case. */
typedef struct fm_sql_level_groups {
    const fm_feature *feature;
    int32_t *next; /* per level, the next one in its group, cyclically. The caller frees it */
} fm_sql_level_groups;

fm_sql_level_groups fm_sql_group_levels(fm_context *ctx, const fm_feature *feature);
/*
 * Whether a category is one of `count` levels. For NULL or NaN it is NULL or false.
 * `minimize_size` omits the fast path for text that equals a level exactly.
 */
void fm_sql_append_level_test(fm_text *out, const fm_sql_level_groups *groups,
                              const int32_t *levels, int32_t count, bool minimize_size);

/* sql_lookup.c */

/* The int index of an unbound category's or ordinal's level, or NULL, or FM_UNSEEN. */
void fm_sql_append_level_index(fm_text *out, const fm_feature *feature);
/* The float8 sum of `weights`, one per element, over the non-zeros of a bound sparse feature. */
void fm_sql_append_element_sum(fm_text *out, const fm_feature *feature, const double *weights);
/* An array literal with elements of `type`: "float", "real" or "int". NaN is NULL. */
void fm_sql_append_array(fm_text *out, const char *type, const double *values, size_t count);
/* Adds to the `entries` of a map from text to int, which start empty. */
void fm_sql_add_map_entry(fm_text *entries, const char *key, size_t index);
/* The map's value for the text operand `key`, or NULL. */
void fm_sql_append_map_lookup(fm_text *out, const fm_text *entries, const char *key);

#endif
