/*
 * Draws a model's response over the plot area as two features vary and the others stay fixed, like
 * scikit-learn's DecisionBoundaryDisplay. An fm_surface references its inputs, for one plot.
 */
#ifndef FM_PLOT_SURFACE_H
#define FM_PLOT_SURFACE_H

#include "core/model/model.h"
#include "core/plot/chart.h"

#define FM_GRID_CELL_SIZE 3 /* pixels; both sides of the plot area should be multiples of it */

typedef struct fm_surface {
    const fm_model *model;
    const double *baseline_row; /* encoded values for the fixed features */
    int32_t features[2];        /* the feature indexes of the x and y axes */
    fm_range color_range;       /* regression only: the values at the ends of the colormap */
} fm_surface;

/*
 * Fills the plot area and draws the class boundaries. Returns the SVG of the class labels, which
 * the caller appends last so that they are on top.
 */
const char *fm_surface_draw(fm_chart *chart, const fm_surface *surface);

/* Maps a regression `value` to its colormap position in [0, 1]. */
double fm_surface_normalize(const fm_surface *surface, double value);

#endif
