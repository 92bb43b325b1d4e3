/*
 * The losses of linear models and boosting. The table of definitions is constant; an fm_loss is a
 * plain value that belongs to one fit.
 *
 * To add a loss with the log link, add its fm_loss_type, its row in losses.c, its name to
 * FM_REGRESSION_LOSS_NAMES, and its derivatives to loss_formulas_template.h.
 */
#ifndef FM_MATH_LOSSES_H
#define FM_MATH_LOSSES_H

#include "core/base/options.h"
#include "core/math/isa.h"
#include "core/math/links.h"

/*
 * Selects the formula in loss_formulas.h, for a score f and a target t = (y - center) / scale.
 * Requests to shards contain these values.
 */
typedef enum fm_loss_type {
    FM_LOSS_LOGISTIC, /* log(1 + e^f) - y f */
    FM_LOSS_SOFTMAX,  /* log Σ e^f_k - f_y */
    FM_LOSS_POISSON,  /* half the deviance of the mean e^f */
    FM_LOSS_RESIDUAL, /* the generalized Huber function of f - t, shrunk towards 0 by `epsilon` */
    FM_LOSS_MARGIN,   /* the same function of 1 - f for `positive_class`, and of 1 + f otherwise */
    FM_N_LOSS_TYPES
} fm_loss_type;

/* Whether the loss is a negative log-likelihood, whose only parameters are the target's scaling. */
static inline bool fm_is_likelihood_loss(fm_loss_type type)
{
    return type != FM_LOSS_RESIDUAL && type != FM_LOSS_MARGIN;
}

/* The valid targets. It also gives the task: FM_TARGET_CLASS is classification. */
typedef enum fm_target_domain {
    FM_TARGET_REAL,
    FM_TARGET_NON_NEGATIVE,
    FM_TARGET_CLASS
} fm_target_domain;

/* The constant score that minimizes the loss, or for the Huber loss approximates the minimum. */
typedef enum fm_initial_score {
    FM_INITIAL_MEAN,    /* the link of the weighted mean, or of the class frequencies */
    FM_INITIAL_QUANTILE /* the weighted quantile at fm_get_loss_quantile() */
} fm_initial_score;

typedef struct fm_loss_definition {
    const char *name; /* for a regression, the value of the option "loss" */
    fm_loss_type type;
    fm_link link;
    fm_target_domain domain;
    fm_initial_score initial_score;
    /* FM_LOSS_RESIDUAL: the bound on |gradient|, unless a quantile or threshold replaces it. */
    double max_gradient;
    /* Regression: multiplying the target and the prediction by c multiplies the loss by c^this. */
    double scale_exponent;
    bool is_smooth;     /* the gradient is continuous, so Newton's method applies */
    bool has_quantile;  /* the option "quantile" applies */
    bool has_threshold; /* residuals are clipped at FM_HUBER_THRESHOLD times their scale */
    /* The Hessian can be 0, so boosting recomputes each leaf value from the leaf's residuals. */
    bool needs_leaf_renewal;
} fm_loss_definition;

/* Ends with a row whose `name` is NULL. */
extern const fm_loss_definition fm_loss_definitions[];

/* The choices of the option "loss": the table's regression losses. The first is the default. */
#define FM_REGRESSION_LOSS_NAMES "squared absolute huber quantile poisson"

/* Gives the Huber loss 95% efficiency on normal residuals. */
#define FM_HUBER_THRESHOLD 1.345
/* The median of |z| for a standard normal z. */
#define FM_NORMAL_MAD 0.6744897501960817

/*
 * The loss that validated `options` select, or for n_classes > 0 the log loss. The default is the
 * squared loss, also for an SVM, whose option "loss" has other values.
 */
const fm_loss_definition *fm_get_loss_definition(const fm_options *options, int32_t n_classes);
/* The option "quantile", or 0.5. */
double fm_get_loss_quantile(const fm_options *options);
/* Fails if `options` has a parameter that the selected loss does not take. */
void fm_check_loss_options(fm_context *ctx, const fm_options *options);
/* Fails if the loss does not accept the target, which is negative in n_negative rows. */
void fm_check_target_domain(fm_context *ctx, const fm_loss_definition *definition,
                            const char *target_name, double n_negative);

/*
 * A formula and its parameters, for the float64 kernel.
 *
 * The generalized Huber function of r is the maximum of a r - smoothing a² / 2 over a in
 * [min_gradient, max_gradient]: quadratic near 0 and linear in both tails. It gives the squared,
 * Huber and squared hinge losses, and as `smoothing` tends to 0 the absolute, quantile, hinge and
 * epsilon-insensitive losses.
 */
typedef struct fm_loss {
    fm_loss_type type;
    double center, scale;
    double min_gradient, max_gradient, smoothing;
    double epsilon;
    /*
     * The linear tails have a Hessian of 0, which can make Newton's system singular. They report
     * this fraction of the Hessian a / r of iteratively reweighted least squares instead.
     */
    double hessian_damping;
    int32_t positive_class;
    bool has_reference; /* softmax: class 0 scores 0, and the scores are of the other classes */
} fm_loss;

/* The parameters of `definition` for an unscaled target, with a smoothing of 1. */
fm_loss fm_make_loss(const fm_loss_definition *definition, double quantile);

/* The arrays of fm_loss_rows hold FM_TILE_ROWS values per score, padded to whole vectors. */
#define FM_TILE_ROWS 64

typedef struct fm_loss_rows {
    size_t n_rows; /* padding included */
    size_t n_scores;
    const double *scores;
    const double *y;
    const double *w;       /* 0 in the padding */
    bool has_unit_weights; /* every w is 1 */
    double *gradients;     /* w times the first derivative */
    double *hessians;      /* w times the second derivative; for softmax, the probabilities */
} fm_loss_rows;

typedef struct fm_loss_kernels {
    /* Fills `gradients` and `hessians`, and returns the weighted sum of the losses. */
    double (*evaluate)(const fm_loss *loss, const fm_loss_rows *rows);
} fm_loss_kernels;
FM_DECLARE_KERNELS(fm_loss);

#endif
