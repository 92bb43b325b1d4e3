/*
 * The schema: a model's features and target, and the encoding of a row. Its arrays and strings
 * belong to the dataset or decoded model that holds it, and copies of the struct refer to them.
 *
 * An encoded row is one double per feature: a number as itself, and a category or ordinal as the
 * index of its level. NULL is NaN. A category that is not among the levels is FM_UNSEEN. No value
 * is infinite. A string or a sparse vector is passed by reference; see references.h.
 */
#ifndef FM_DATA_SCHEMA_H
#define FM_DATA_SCHEMA_H

#include "core/base/serialization.h"
#include "core/data/levels.h"
#include "core/data/references.h"

#define FM_UNSEEN (-1.0)
#define FM_MAX_FEATURES 100000
#define FM_MAX_CLASSES 1000
#define FM_MAX_LEVELS 65000          /* of a category that an estimator reads */
#define FM_MAX_ENCODED_LEVELS 500000 /* of a category that a stage encodes, and of tags */
#define FM_MAX_SPARSE_DIMENSION (1 << 20)
#define FM_MAX_JSON_DEPTH 16 /* keys in a path */

/* The values of these enums are stored. */
typedef enum fm_role {
    FM_NUMBER,
    FM_CATEGORY,
    FM_ORDINAL, /* has levels, but learners treat it as a number; an unseen level is NaN */
    FM_SPARSE,  /* an fm_sparse_vector of n_levels elements, which `levels` names unless NULL */
    FM_STRING,  /* UTF-8 prose, which only a stage can read */
    FM_DOCUMENT /* a JSON value or a list of tags. Never stored: ingestion expands it */
} fm_role;

static inline bool fm_is_reference_role(fm_role role)
{
    return role >= FM_SPARSE;
}

/* How a column is presented to the learner. The names are those of the option "encode". */
typedef enum fm_encoding {
    FM_ENCODE_AUTO, /* the stages choose, by the learner and the training rows */
    FM_ENCODE_NUMBER,
    FM_ENCODE_CATEGORY,
    FM_ENCODE_CALENDAR,
    FM_ENCODE_TARGET,
    FM_ENCODE_TEXT,
    FM_ENCODE_TAGS,
    FM_ENCODE_JSON
} fm_encoding;

/* In the order of fm_encoding. */
extern const char *const fm_encoding_names[FM_ENCODE_JSON + 1];

/* The family of SQL types that the column had in training. */
typedef enum fm_source_type {
    FM_SOURCE_FLOAT,
    FM_SOURCE_INTEGER,
    FM_SOURCE_BOOLEAN,
    FM_SOURCE_MONEY,
    FM_SOURCE_TIMESTAMP, /* or date: seconds since 1970 UTC */
    FM_SOURCE_TIME,      /* seconds since midnight */
    FM_SOURCE_INTERVAL,  /* seconds */
    FM_SOURCE_TEXT,      /* or uuid; this and the next are not numbers */
    FM_SOURCE_ENUM
} fm_source_type;

static inline bool fm_is_time_type(fm_source_type source_type)
{
    return source_type >= FM_SOURCE_TIMESTAMP && source_type <= FM_SOURCE_INTERVAL;
}

typedef enum fm_task_type {
    FM_REGRESSION,
    FM_CLASSIFICATION,
    FM_TRANSFORMATION /* no target */
} fm_task_type;

typedef struct fm_feature {
    const char *name;   /* `age`, `pixels[3]` or `attributes.color` */
    const char *column; /* `age`, `pixels` or `attributes` */
    int32_t element; /* 0, or the 1-based index in an array column, whose features are adjacent */
    fm_role role;
    fm_source_type source_type;
    int32_t n_levels;
    /* In order, and for a category all seen in training. NULL is not among them. */
    const char *const *levels;

    /* What the option "encode" or the column's values require. A stage's outputs have AUTO. */
    fm_encoding encoding;
    bool is_key;       /* a category that identifies an entity, such as `customer_id` */
    bool is_parsed;    /* a number or timestamp whose column was text in training */
    bool is_json;      /* the value at `path` in a JSON column, whose features are adjacent */
    bool is_localized; /* a timestamptz, as the local time in the schema's time_zone */
    /*
     * Set by a stage on fm_get_score_count() adjacent outputs that it adds to the estimator's raw
     * scores, and from which boosting therefore starts. Not stored.
     */
    bool is_initial_score;
    bool is_unscaled;    /* set by a stage on outputs that must not be standardized. Not stored */
    int32_t path_length; /* 0 if the JSON value itself is the feature */
    const char *const *path; /* object keys, outermost first */
} fm_feature;

/* A column or JSON path that training left out, other than by the options. */
typedef struct fm_omitted_column {
    const char *name;
    const char *reason; /* completes "left out: ...", as in "its values all differ" */
} fm_omitted_column;

typedef struct fm_schema {
    int32_t n_features;
    fm_feature *features;
    fm_task_type task;
    const char *target; /* `y` if trained on arrays; "" if there is no target */
    fm_source_type target_source_type;
    /*
     * A target is the index of its class. Of two classes the positive one is always index 1; where
     * users see it first, `positive_first` is set and fm_get_displayed_class() gives their order.
     */
    int32_t n_classes;
    const char *const *classes;
    bool positive_first;

    bool rejects_unseen;   /* the option "unseen" is "error" */
    const char *time_zone; /* of the localized features; NULL for UTC */
    int32_t n_omitted;
    const fm_omitted_column *omitted;
} fm_schema;

/* The index of the class that is displayed at `display_index`. The mapping is its own inverse. */
static inline int32_t fm_get_displayed_class(const fm_schema *schema, int32_t display_index)
{
    return schema->positive_first ? 1 - display_index : display_index;
}

/* The raw scores of a row: one, or one per class when there are more than two. */
static inline int32_t fm_get_score_count(const fm_schema *schema)
{
    return schema->n_classes > 2 ? schema->n_classes : 1;
}

/*
 * These fail with a hint if there is no such name. `referrer` names the option or argument in the
 * error message, as in 'option "monotone"'.
 */
int32_t fm_schema_find_feature(fm_context *ctx, const fm_schema *schema, const char *name,
                               const char *referrer);
int32_t fm_schema_find_class(fm_context *ctx, const fm_schema *schema, const char *label);
/* For a label in an option. Other groups may have the class, so on_error can suppress the error. */
int32_t fm_schema_find_training_class(fm_context *ctx, const fm_schema *schema, const char *label);
/*
 * `3`, `3.0` and `03` are one class of a number, and `true` and `t` of a boolean. Returns the
 * canonical form: `label` itself, a constant, or `buffer`, which has FM_NUMBER_BUFFER_SIZE
 * bytes.
 */
const char *fm_canonicalize_label(fm_source_type source_type, const char *label, char *buffer);
/*
 * Prints a number, boolean, time or UTC timestamp into FM_NUMBER_BUFFER_SIZE bytes. Returns the
 * length.
 */
int fm_print_value(char *buffer, fm_source_type source_type, double value);
/* How many features from `first` on belong to its column: more than 1 for an array or JSON. */
int32_t fm_schema_get_column_width(const fm_schema *schema, int32_t first);
/* Each user column's first feature, and then n_features. An array or a JSON value is one column. */
int32_t *fm_find_column_starts(fm_context *ctx, const fm_schema *schema, int32_t *n_columns);
/* Formats an encoded value as text, a date or a number. Returns NULL for NaN or FM_UNSEEN. */
const char *fm_format_feature_value(fm_context *ctx, const fm_feature *feature, double value);
/* The name that follows from the column, the element and the path. */
const char *fm_format_feature_name(fm_context *ctx, const fm_feature *feature);
/* A regression on numbers named `prefix`1, `prefix`2, ..., for the caller to adjust. */
fm_schema fm_make_numeric_schema(fm_context *ctx, int32_t n_features, const char *prefix);

/* The list is allocated on `ctx`, unless it is empty. */
fm_reference_list fm_list_references(fm_context *ctx, const fm_schema *schema);

/* schema_serialization.c */
void fm_schema_write(fm_writer *out, const fm_schema *schema);
fm_schema fm_schema_read(const fm_reader *in);

#endif
