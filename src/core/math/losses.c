/* The table of losses, and the option and target checks that follow from it. */
#include "core/math/losses.h"

#include <math.h>
#include <string.h>

const fm_loss_definition fm_loss_definitions[] = {{.name = "squared",
                                                   .type = FM_LOSS_RESIDUAL,
                                                   .link = FM_LINK_IDENTITY,
                                                   .domain = FM_TARGET_REAL,
                                                   .initial_score = FM_INITIAL_MEAN,
                                                   .max_gradient = INFINITY,
                                                   .scale_exponent = 2,
                                                   .is_smooth = true},
                                                  {.name = "absolute",
                                                   .type = FM_LOSS_RESIDUAL,
                                                   .link = FM_LINK_IDENTITY,
                                                   .domain = FM_TARGET_REAL,
                                                   .initial_score = FM_INITIAL_QUANTILE,
                                                   .max_gradient = 1,
                                                   .scale_exponent = 1,
                                                   .needs_leaf_renewal = true},
                                                  {.name = "huber",
                                                   .type = FM_LOSS_RESIDUAL,
                                                   .link = FM_LINK_IDENTITY,
                                                   .domain = FM_TARGET_REAL,
                                                   .initial_score = FM_INITIAL_QUANTILE,
                                                   .max_gradient = FM_HUBER_THRESHOLD,
                                                   .scale_exponent = 2,
                                                   .is_smooth = true,
                                                   .has_threshold = true,
                                                   .needs_leaf_renewal = true},
                                                  {.name = "quantile",
                                                   .type = FM_LOSS_RESIDUAL,
                                                   .link = FM_LINK_IDENTITY,
                                                   .domain = FM_TARGET_REAL,
                                                   .initial_score = FM_INITIAL_QUANTILE,
                                                   .scale_exponent = 1,
                                                   .has_quantile = true,
                                                   .needs_leaf_renewal = true},
                                                  {.name = "poisson",
                                                   .type = FM_LOSS_POISSON,
                                                   .link = FM_LINK_LOG,
                                                   .domain = FM_TARGET_NON_NEGATIVE,
                                                   .initial_score = FM_INITIAL_MEAN,
                                                   .scale_exponent = 1,
                                                   .is_smooth = true},
                                                  {.name = "logistic",
                                                   .type = FM_LOSS_LOGISTIC,
                                                   .link = FM_LINK_LOGIT,
                                                   .domain = FM_TARGET_CLASS,
                                                   .initial_score = FM_INITIAL_MEAN,
                                                   .is_smooth = true},
                                                  {.name = "softmax",
                                                   .type = FM_LOSS_SOFTMAX,
                                                   .link = FM_LINK_LOGIT,
                                                   .domain = FM_TARGET_CLASS,
                                                   .initial_score = FM_INITIAL_MEAN,
                                                   .is_smooth = true},
                                                  {0}};

const fm_loss_definition *fm_get_loss_definition(const fm_options *options, int32_t n_classes)
{
    const char *name = n_classes == 0   ? fm_option_get_text(options, "loss")
                       : n_classes == 2 ? "logistic"
                                        : "softmax";

    for (const fm_loss_definition *loss = fm_loss_definitions; name && loss->name; loss++)
        if (strcmp(loss->name, name) == 0)
            return loss;
    return &fm_loss_definitions[0];
}

double fm_get_loss_quantile(const fm_options *options)
{
    return fm_option_get_number(options, "quantile", 0.5);
}

void fm_check_loss_options(fm_context *ctx, const fm_options *options)
{
    if (!fm_get_loss_definition(options, 0)->has_quantile)
        fm_option_forbid(ctx, options, "quantile", "unless \"loss\" is quantile");
}

void fm_check_target_domain(fm_context *ctx, const fm_loss_definition *definition,
                            const char *target_name, double n_negative)
{
    if (definition->domain == FM_TARGET_NON_NEGATIVE && n_negative > 0)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Filter those rows out, or choose another \"loss\".",
                "the %s loss requires values of at least 0, but target \"%s\" is negative in %.0f "
                "of the rows",
                definition->name, target_name, n_negative);
}

fm_loss fm_make_loss(const fm_loss_definition *definition, double quantile)
{
    bool has_quantile = definition->has_quantile;

    return (fm_loss){.type = definition->type,
                     .scale = 1,
                     .min_gradient = has_quantile ? -quantile : -definition->max_gradient,
                     .max_gradient = has_quantile ? 1 - quantile : definition->max_gradient,
                     .smoothing = 1};
}
