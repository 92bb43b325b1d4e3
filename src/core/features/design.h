/*
 * The design matrix: the numeric columns, called terms, that a learner derives from encoded rows. A
 * profile holds summary statistics of the training columns. A design uses them to map each feature
 * to one or more terms, by mean imputation, standardization and one-hot encoding.
 *
 * Both live as long as the context that allocated them. A design is immutable and references its
 * schema's features.
 */
#ifndef FM_FEATURES_DESIGN_H
#define FM_FEATURES_DESIGN_H

#include "core/data/pass.h"

/* Weighted statistics of one feature. An ordinal feature is treated as numeric. */
typedef struct fm_column_profile {
    double mean;             /* of the non-NULL values; 0 if there are none */
    double sd;               /* population SD after mean imputation; exactly 0 if constant */
    double null_fraction;    /* exactly 0 if no row is NULL */
    double *level_fractions; /* NULL unless categorical; with null_fraction they sum to 1 */
} fm_column_profile;

typedef struct fm_profile {
    double weight;              /* sum over all rows */
    fm_column_profile *columns; /* per feature */
} fm_profile;

/* Returns a zeroed profile, with `level_fractions` allocated, for the caller to fill. */
fm_profile fm_profile_new(fm_context *ctx, const fm_schema *schema);
/* Usually makes one pass over `data`; up to four on a remote dataset or on extreme values. */
fm_profile fm_profile_dataset(fm_context *ctx, const fm_dataset *data);
/* Profiles one in-memory block, summing its rows in order. */
fm_profile fm_profile_block(fm_context *ctx, const fm_schema *schema, const fm_block *rows);
extern const fm_pass fm_profile_pass;

enum {
    FM_DESIGN_CENTER = 1 << 0,     /* subtract each numeric feature's mean */
    FM_DESIGN_SCALE = 1 << 1,      /* divide each numeric feature by its SD, unless constant */
    FM_DESIGN_NULL_TERMS = 1 << 2, /* add `name is null` for a numeric feature with NULLs */
};

/* Only FM_TERM_VALUE is centered and scaled. The other types are 0/1 indicators. */
typedef enum fm_term_type {
    FM_TERM_VALUE, /* `age`, with NULL imputed by the mean */
    FM_TERM_NULL,  /* `age is null`, for a numeric or categorical feature */
    FM_TERM_LEVEL  /* `famhist=Present` */
} fm_term_type;

/*
 * Terms are in feature order. A numeric feature has one value term, and a categorical feature one
 * term per level: level k of feature f is term first_term[f] + k. A feature's NULL term is its
 * last.
 *
 * An unseen category sets each of its feature's terms to that term's mean. So does NULL, in a
 * categorical feature that had no NULLs in training.
 */
typedef struct fm_design {
    const fm_feature *features; /* points into the schema */
    int32_t n_features;
    int32_t n_terms;
    bool is_one_to_one; /* every feature is numeric and has exactly one term */

    /* Per feature. */
    const int32_t *first_term; /* has a final element equal to n_terms */
    const int32_t *null_term;  /* -1 if the feature has no NULL term */

    /* Per term. A term is (raw - center) / scale; indicators have center 0 and scale 1. */
    const int32_t *term_feature;
    const double *mean; /* of the raw term in training */
    const double *center;
    const double *scale;
    const double *factor; /* 2 / scale, for fm_design_transform_value() */
} fm_design;

/* `flags` are FM_DESIGN_* bits. Constant columns keep their terms; their profile has sd == 0. */
const fm_design *fm_design_new(fm_context *ctx, const fm_schema *schema, const fm_profile *profile,
                               unsigned flags);

fm_term_type fm_design_get_term_type(const fm_design *design, int32_t term);
const char *fm_design_get_term_name(fm_context *ctx, const fm_design *design, int32_t term);

/* Returns the value term for the encoded number `x`. Halving keeps the difference finite. */
static inline double fm_design_transform_value(const fm_design *design, int32_t term, double x)
{
    double imputed = x == x ? x : design->mean[term];
    return (0.5 * imputed - 0.5 * design->center[term]) * design->factor[term];
}

/* Returns the term that is 1 for the encoded category `x`, or -1 if all terms take their means. */
static inline int32_t fm_design_find_level_term(const fm_design *design, int32_t feature, double x)
{
    if (x >= 0)
        return design->first_term[feature] + (int32_t)x;
    return x == x ? -1 : design->null_term[feature];
}

/*
 * Writes n_terms values per row, with rows `out_stride` apart, and does not modify the padding. The
 * values are finite for training rows, and never NaN. Does not check for interrupts.
 */
void fm_design_expand(const fm_context *ctx, const fm_design *design, const double *x,
                      size_t stride, size_t n_rows, double *out, size_t out_stride);

/* Serialize the fields "design.*". The result of fm_design_read() references the bytes of `in`. */
void fm_design_write(fm_writer *out, const fm_design *design);
const fm_design *fm_design_read(const fm_reader *in, const fm_schema *schema);

#endif
