/*
 * A layout says which of a table's columns a fit reads, and in which role. It is immutable, is used
 * by all groups of a statement, and lives as long as the context it was created on.
 */
#ifndef FM_INGEST_LAYOUT_H
#define FM_INGEST_LAYOUT_H

#include "core/train/learner.h"

#define FM_MAX_KEYS 2

/* Column types whose values are read by reference. These values are stored in states. */
typedef enum fm_container {
    FM_NO_CONTAINER,
    FM_CONTAINER_LIST,  /* an array of labels of the column's source_type, as an FM_DOCUMENT */
    FM_CONTAINER_JSON,  /* as an FM_DOCUMENT */
    FM_CONTAINER_SPARSE /* pgvector's sparsevec, as an FM_DOCUMENT */
} fm_container;

typedef struct fm_column {
    const char *name;
    const char *unsupported_type; /* the type's name if it is unsupported, else NULL */
    fm_source_type source_type;
    bool is_array;    /* of numbers; also a vector type */
    int32_t n_labels; /* of an enum, in declared order */
    const char *const *labels;
    fm_container container;
    bool is_prose;      /* a tsvector */
    bool is_key;        /* a uuid, a foreign key, or named like a key */
    bool has_time_zone; /* a timestamptz */
} fm_column;

/* What a collector retains of the rows. These values are stored in states. */
typedef enum fm_storage_mode {
    FM_STORE_ROWS,
    FM_STORE_ACCUMULATOR, /* only the state of the learner's accumulator */
    FM_STORE_LEVELS       /* only what the schema needs */
} fm_storage_mode;

static inline fm_storage_mode fm_choose_storage_mode(const fm_train_config *config)
{
    return fm_is_single_pass(config) ? FM_STORE_ACCUMULATOR : FM_STORE_ROWS;
}

/* The description of the input rows, from which a layout is built. */
typedef struct fm_table {
    int32_t n_columns;
    const fm_column *columns;
    const char *target;      /* NULL for a transformation */
    const char *weight;      /* set if the weight is an argument, not an option */
    const char *primary_key; /* these three may be NULL */
    const char *group_by;
    const char *order_by;
    fm_storage_mode storage_mode;
    bool has_groups; /* true for an aggregate, the only case where on_error applies */
} fm_table;

/* A column that provides features: one, or one per array element. */
typedef struct fm_input {
    int32_t column;
    fm_role role; /* as it is collected: text is a category until its values are known */
    fm_encoding encoding;
    fm_levels ordinal_levels; /* in order, if `role` is FM_ORDINAL */
} fm_input;

/* A column that keeps a fit from working on an accumulator, or on shards. */
typedef struct fm_row_requirement {
    const char *column; /* NULL if there is none */
    const char *reason; /* as in "it holds prose" */
} fm_row_requirement;

/* The option "missing". */
typedef enum fm_missing_policy {
    FM_MISSING_IMPUTE,
    FM_MISSING_SKIP,
    FM_MISSING_ERROR
} fm_missing_policy;

typedef struct fm_layout {
    const fm_train_config *config;
    fm_table table;
    int32_t n_inputs;
    fm_input *inputs;
    /* The last input is the column of the option "key", which becomes the dataset's row_labels. */
    bool has_row_labels;
    int32_t target; /* a column index, or -1 */
    int32_t weight; /* a column index, or -1 */
    int32_t n_keys;
    /* Column indexes: group_by, then order_by. */
    int32_t keys[FM_MAX_KEYS];
    /* With `infers_task`, `task` is FM_REGRESSION until the target's values determine it. */
    fm_task_type task;
    bool infers_task;
    fm_missing_policy missing;
    int32_t max_categories;
    bool suppresses_errors; /* on_error is "null" */
    const char *time_zone;  /* the option "timezone", or NULL */
    int32_t n_omitted;      /* the columns that are left out whatever their values are */
    fm_omitted_column *omitted;
    fm_row_requirement row_requirement; /* by a type or an option; unset with FM_STORE_ROWS */
} fm_layout;

/* `table` is copied shallowly. What it points to, and `config`, must outlive the layout. */
const fm_layout *fm_layout_new(fm_context *ctx, const fm_train_config *config,
                               const fm_table *table);

/* For each column, whether the layout reads it. */
bool *fm_layout_find_used_columns(fm_context *ctx, const fm_layout *layout);

static inline const fm_column *fm_get_input_column(const fm_layout *layout, int32_t input)
{
    FM_ASSERT(input >= 0 && input < layout->n_inputs);
    return &layout->table.columns[layout->inputs[input].column];
}

/* Whether the input is an integer array that is read as tags unless all have the same length. */
static inline bool fm_may_hold_tags(const fm_layout *layout, int32_t input)
{
    const fm_column *column = fm_get_input_column(layout, input);
    return column->is_array && column->source_type == FM_SOURCE_INTEGER &&
           layout->inputs[input].encoding == FM_ENCODE_AUTO;
}

/* layout_features.c. The feature of a scalar input, or of each element of an array, without its
 * levels. */
fm_feature fm_describe_input(const fm_layout *layout, int32_t input);
/* Whether a fit on this feature alone would need a stage. */
bool fm_feature_needs_stage(const fm_layout *layout, fm_feature feature);
/* Computes layout->row_requirement. */
fm_row_requirement fm_layout_find_row_requirement(const fm_layout *layout);
_Noreturn void fm_fail_no_features(fm_context *ctx, fm_error_code code,
                                   const fm_omitted_column *omitted, int32_t n_omitted);

#endif
