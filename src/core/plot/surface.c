/*
 * Renders a decision surface. The plot area is a grid of square cells, which is scored one scanline
 * at a time. Each horizontal run of cells with the same shade becomes one path segment. Marching
 * squares over the cell centers traces the boundaries between the predicted classes.
 */
#include "core/plot/surface.h"

#include <math.h>
#include <string.h>

#define CELL_SIZE FM_GRID_CELL_SIZE
#define N_REGRESSION_SHADES 16
#define N_SHADES_PER_CLASS 6
#define MIN_LABELED_REGION_CELLS 8 /* side of the square */

typedef struct scanline {
    double *responses;
    int32_t *best_classes; /* the predicted class of each cell */
    double y;
} scanline;

typedef struct surface_renderer {
    fm_chart *chart;
    const fm_surface *surface;
    int32_t n_columns, n_lines;
    fm_text *shade_paths; /* SVG path data per shade, initialized on first use */
    fm_text boundary_path;
    int32_t *best_classes; /* [n_lines][n_columns] */
} surface_renderer;

double fm_surface_normalize(const fm_surface *surface, double value)
{
    double fraction =
        (value - surface->color_range.low) / (surface->color_range.high - surface->color_range.low);
    return fmin(fmax(fraction, 0), 1);
}

/* Returns the data value at `fraction` of the axis: the nearest category if it is categorical. */
static double denormalize_value(const fm_axis *axis, double fraction)
{
    double value = axis->low + fraction * (axis->high - axis->low);
    return axis->is_categorical ? fmin(fmax(round(value), 0), axis->high - 0.5) : value;
}

static double get_center_x(const surface_renderer *renderer, double column)
{
    return renderer->chart->area.left + (column + 0.5) * CELL_SIZE;
}

static double get_center_y(const surface_renderer *renderer, double line)
{
    return renderer->chart->area.top + (line + 0.5) * CELL_SIZE;
}

static void score_scanline(const surface_renderer *renderer, double *x, int32_t line, scanline *out)
{
    const fm_surface *surface = renderer->surface;
    const fm_model *model = surface->model;
    size_t n_features = (size_t)model->schema.n_features, n_columns = (size_t)renderer->n_columns;
    for (size_t c = 0; c < n_columns; c++) {
        double *row = x + c * n_features;
        row[surface->features[0]] =
            denormalize_value(&renderer->chart->x, ((double)c + 0.5) / renderer->n_columns);
        row[surface->features[1]] =
            denormalize_value(&renderer->chart->y, 1 - (line + 0.5) / renderer->n_lines);
    }
    fm_model_score(renderer->boundary_path.ctx, model, x, n_features, n_columns, FM_RESPONSE,
                   out->responses);
    out->y = get_center_y(renderer, line);
    out->best_classes = renderer->best_classes + (size_t)line * n_columns;
    for (size_t c = 0; c < n_columns && model->schema.n_classes > 0; c++)
        out->best_classes[c] = fm_find_most_probable_class(
            &model->schema, out->responses + c * (size_t)model->n_responses);
}

static double get_response(const surface_renderer *renderer, const scanline *line, int32_t column,
                           int32_t index)
{
    FM_ASSERT(column >= 0 && column < renderer->n_columns);
    FM_ASSERT(index >= 0 && index < renderer->surface->model->n_responses);
    return line
        ->responses[(size_t)column * (size_t)renderer->surface->model->n_responses + (size_t)index];
}

static int32_t quantize_fraction(double fraction, int32_t n_bins)
{
    return (int32_t)fmin(fmax(fraction * n_bins, 0), n_bins - 1);
}

/* Returns an index into shade_paths: the quantized value, or the class and its confidence. */
static int32_t compute_shade(const surface_renderer *renderer, const scanline *line, int32_t column)
{
    int32_t n_classes = renderer->surface->model->schema.n_classes,
            best_class = line->best_classes[column];
    double response = get_response(renderer, line, column, best_class);
    if (n_classes == 0)
        return quantize_fraction(fm_surface_normalize(renderer->surface, response),
                                 N_REGRESSION_SHADES);
    double confidence = (response * n_classes - 1) / FM_MAX(n_classes - 1, 1);
    return best_class * N_SHADES_PER_CLASS + quantize_fraction(confidence, N_SHADES_PER_CLASS);
}

static fm_color get_shade_color(const surface_renderer *renderer, int32_t shade)
{
    if (renderer->surface->model->schema.n_classes == 0)
        return fm_sample_colormap((shade + 0.5) / N_REGRESSION_SHADES);
    return fm_interpolate_color(FM_COLOR_WHITE, fm_get_palette_color(shade / N_SHADES_PER_CLASS),
                                0.05 + 0.048 * (shade % N_SHADES_PER_CLASS));
}

static void append_shade_runs(surface_renderer *renderer, const scanline *line)
{
    for (int32_t start = 0, end; start < renderer->n_columns; start = end) {
        int32_t shade = compute_shade(renderer, line, start);
        for (end = start + 1;
             end < renderer->n_columns && compute_shade(renderer, line, end) == shade;)
            end++;
        if (!renderer->shade_paths[shade].ctx)
            renderer->shade_paths[shade] = fm_text_new(renderer->boundary_path.ctx);
        fm_text_printf(&renderer->shade_paths[shade], "M%g %gh%d",
                       get_center_x(renderer, start - 0.5), line->y, (end - start) * CELL_SIZE);
    }
}

/* If two adjacent cells differ in class, adds the point at which both are equally probable. */
static void add_boundary_crossing(const surface_renderer *renderer, const scanline *a,
                                  int32_t a_column, const scanline *b, int32_t b_column,
                                  double points[][2], int *n_points)
{
    int32_t a_class = a->best_classes[a_column], b_class = b->best_classes[b_column];
    if (a_class == b_class)
        return;
    double a_margin =
        get_response(renderer, a, a_column, a_class) - get_response(renderer, a, a_column, b_class);
    double b_margin =
        get_response(renderer, b, b_column, b_class) - get_response(renderer, b, b_column, a_class);
    bool is_discrete =
        a == b ? renderer->chart->x.is_categorical : renderer->chart->y.is_categorical;
    double fraction =
        !is_discrete && a_margin + b_margin > 0 ? a_margin / (a_margin + b_margin) : 0.5;
    FM_ASSERT(*n_points < 4);
    points[*n_points][0] = get_center_x(renderer, a_column + fraction * (b_column - a_column));
    points[(*n_points)++][1] = a->y + fraction * (b->y - a->y);
}

static void append_boundary_segments(surface_renderer *renderer, const scanline *above,
                                     const scanline *below)
{
    for (int32_t c = 0; c + 1 < renderer->n_columns; c++) {
        double points[4][2];
        int n_points = 0;
        add_boundary_crossing(renderer, above, c, above, c + 1, points, &n_points);
        add_boundary_crossing(renderer, above, c + 1, below, c + 1, points, &n_points);
        add_boundary_crossing(renderer, below, c, below, c + 1, points, &n_points);
        add_boundary_crossing(renderer, above, c, below, c, points, &n_points);
        for (int i = 0; i + 1 < n_points; i += n_points == 4 ? 2 : 1)
            fm_text_printf(&renderer->boundary_path, "M%.1f %.1fL%.1f %.1f", points[i][0],
                           points[i][1], points[i + 1][0], points[i + 1][1]);
    }
}

/* Labels each class in the largest square of cells that it fills. Needed when colors repeat. */
static void label_regions(const surface_renderer *renderer, fm_text *svg)
{
    const fm_schema *schema = &renderer->surface->model->schema;
    size_t n_columns = (size_t)renderer->n_columns, n_cells = n_columns * (size_t)renderer->n_lines;
    /* The side of the largest single-class square whose bottom right corner is at each cell. */
    int32_t *square_sizes = FM_NEW(renderer->boundary_path.ctx, int32_t, n_cells);
    size_t *largest_square_ends =
        FM_ZEROS(renderer->boundary_path.ctx, size_t, (size_t)schema->n_classes);
    for (size_t i = 0; i < n_cells; i++) {
        int32_t class_index = renderer->best_classes[i];
        square_sizes[i] = 1;
        if (i > n_columns && i % n_columns > 0 && renderer->best_classes[i - 1] == class_index &&
            renderer->best_classes[i - n_columns] == class_index &&
            renderer->best_classes[i - n_columns - 1] == class_index)
            square_sizes[i] += FM_MIN(square_sizes[i - 1], FM_MIN(square_sizes[i - n_columns],
                                                                  square_sizes[i - n_columns - 1]));
        if (square_sizes[i] > square_sizes[largest_square_ends[class_index]])
            largest_square_ends[class_index] = i;
    }
    for (int32_t k = 0; k < schema->n_classes; k++) {
        size_t line = largest_square_ends[k] / n_columns,
               column = largest_square_ends[k] % n_columns;
        double center_offset = (square_sizes[largest_square_ends[k]] - 1) / 2.0;
        if (square_sizes[largest_square_ends[k]] >= MIN_LABELED_REGION_CELLS)
            fm_svg_draw_text(
                svg, get_center_x(renderer, (double)column - center_offset),
                get_center_y(renderer, (double)line - center_offset), schema->classes[k],
                (fm_text_style){.color = FM_COLOR_TEXT,
                                .anchor = FM_ANCHOR_MIDDLE,
                                .bold = true,
                                .max_width =
                                    fmax(square_sizes[largest_square_ends[k]] * CELL_SIZE, 40)});
    }
}

const char *fm_surface_draw(fm_chart *chart, const fm_surface *surface)
{
    fm_context *ctx = chart->svg.ctx;
    const fm_model *model = surface->model;
    int32_t n_classes = model->schema.n_classes;
    FM_ASSERT(ctx); /* fm_chart_begin() was called */
    FM_ASSERT(surface->features[0] >= 0 && surface->features[0] < model->schema.n_features);
    FM_ASSERT(surface->features[1] >= 0 && surface->features[1] < model->schema.n_features);
    int32_t n_shades = n_classes > 0 ? n_classes * N_SHADES_PER_CLASS : N_REGRESSION_SHADES;
    surface_renderer renderer = {.chart = chart,
                                 .surface = surface,
                                 .n_columns = (int32_t)(chart->area.width / CELL_SIZE),
                                 .n_lines = (int32_t)(chart->area.height / CELL_SIZE),
                                 .shade_paths = FM_ZEROS(ctx, fm_text, (size_t)n_shades),
                                 .boundary_path = fm_text_new(ctx)};
    size_t n_features = (size_t)model->schema.n_features, n_columns = (size_t)renderer.n_columns;
    renderer.best_classes = FM_ZEROS(ctx, int32_t, n_columns * (size_t)renderer.n_lines);

    double *x = fm_allocate_rows(ctx, n_columns, n_features);
    for (size_t c = 0; c < n_columns; c++)
        memcpy(x + c * n_features, surface->baseline_row, n_features * sizeof *x);
    scanline scanlines[2];
    for (int i = 0; i < 2; i++)
        scanlines[i].responses = FM_NEW_2D(ctx, double, n_columns, model->n_responses);
    for (int32_t line = 0; line < renderer.n_lines; line++) {
        fm_check_interrupts(ctx);
        score_scanline(&renderer, x, line, &scanlines[line % 2]);
        append_shade_runs(&renderer, &scanlines[line % 2]);
        if (line > 0)
            append_boundary_segments(&renderer, &scanlines[(line - 1) % 2], &scanlines[line % 2]);
    }

    fm_text_append(&chart->svg, "<g shape-rendering=\"crispEdges\">\n");
    for (int32_t shade = 0; shade < n_shades; shade++)
        if (renderer.shade_paths[shade].ctx)
            fm_svg_draw_path(
                &chart->svg, renderer.shade_paths[shade].chars,
                (fm_line_style){.color = get_shade_color(&renderer, shade), .width = CELL_SIZE});
    fm_text_append(&chart->svg, "</g>\n<g stroke-linecap=\"round\">\n");
    fm_svg_draw_path(&chart->svg, renderer.boundary_path.chars,
                     (fm_line_style){.color = FM_COLOR_TEXT, .width = 1.4});
    fm_text_append(&chart->svg, "</g>\n");
    fm_text labels_svg = fm_text_new(ctx);
    if (n_classes > FM_PALETTE_SIZE) {
        fm_text_append(&labels_svg,
                       "<g stroke=\"#fff\" stroke-width=\"4\" paint-order=\"stroke\">\n");
        label_regions(&renderer, &labels_svg);
        fm_text_append(&labels_svg, "</g>\n");
    }
    return labels_svg.chars;
}
