/*
 * The entry points for plots (SVG) and the model report (HTML). They keep no state. The returned
 * text and all intermediate allocations stay in `ctx`.
 */
#ifndef FM_PLOT_PLOTS_H
#define FM_PLOT_PLOTS_H

#include "core/model/model.h"

/* Plots the result rows of a function in core/metrics/curves.h or core/metrics/confusion.h. */
typedef const char *fm_curve_plot(fm_context *ctx, const fm_json *rows);
fm_curve_plot fm_plot_roc, fm_plot_pr, fm_plot_calibration, fm_plot_lift, fm_plot_residuals,
    fm_plot_confusion, fm_plot_class_report;
/* Takes the same `rows` as fm_plot_residuals(). `is_timestamp` selects date axes. */
const char *fm_plot_actual_vs_predicted(fm_context *ctx, const fm_json *rows, bool is_timestamp);

/* A plot that needs only the model. `draw` requires that `applies` returns true. */
typedef struct fm_model_plot {
    const char *name; /* NULL ends the table */
    bool (*applies)(fm_context *ctx, const fm_model *model);
    const char *(*draw)(fm_context *ctx, const fm_model *model);
} fm_model_plot;
extern const fm_model_plot fm_model_plots[];

/* Raises an error, with the available plots as hint, unless plot `name` applies to `model`. */
const fm_model_plot *fm_find_model_plot(fm_context *ctx, const fm_model *model, const char *name);
/* These require a model to which the plot applies. `tree_number` is 1-based. */
const char *fm_plot_coefficients(fm_context *ctx, const fm_model *model);
const char *fm_plot_tree(fm_context *ctx, const fm_model *model, int32_t tree_number);

/* `data` must be encoded with the model's schema, including the target if the model has one. */
const char *fm_plot_boundary(fm_context *ctx, const fm_model *model, const fm_dataset *data,
                             int32_t x_feature, int32_t y_feature);
/* `name` is the model's catalog name, or NULL. `source_name` describes where `data` came from. */
const char *fm_render_report(fm_context *ctx, const fm_model *model, const char *name,
                             const fm_dataset *data, const char *source_name);

#endif
