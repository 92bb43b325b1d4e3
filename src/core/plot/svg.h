/*
 * SVG primitives and number formatting for plots. Coordinates are pixels from the top left. The
 * output has no style sheet and no id attribute, so any number of figures can be inlined in one
 * page.
 *
 * A figure is an fm_text. It and all returned strings live in the caller's context.
 */
#ifndef FM_PLOT_SVG_H
#define FM_PLOT_SVG_H

#include "core/base/text.h"

typedef uint32_t fm_color; /* 0xRRGGBB */

#define FM_COLOR_TEXT 0x1f2933
#define FM_COLOR_MUTED 0x616e7c     /* secondary text */
#define FM_COLOR_REFERENCE 0x9aa5b1 /* reference lines, borders and de-emphasized data */
#define FM_COLOR_GRID 0xe4e7eb
#define FM_COLOR_WHITE 0xffffff

/* The Okabe-Ito palette, which is safe for color vision deficiency. Larger indexes wrap around. */
#define FM_COLOR_BLUE 0x0072b2
#define FM_COLOR_ORANGE 0xe69f00
#define FM_PALETTE_SIZE 7
fm_color fm_get_palette_color(int32_t index);
/* Linear interpolation in RGB. `fraction` is clamped to [0, 1]. */
fm_color fm_interpolate_color(fm_color from, fm_color to, double fraction);
/* A sequential colormap, from light at `fraction` 0 to dark at 1. */
fm_color fm_sample_colormap(double fraction);

typedef enum fm_marker {
    FM_MARKER_CIRCLE,
    FM_MARKER_TRIANGLE,
    FM_MARKER_SQUARE,
    FM_MARKER_DIAMOND
} fm_marker;

typedef enum fm_text_anchor {
    FM_ANCHOR_START,
    FM_ANCHOR_MIDDLE,
    FM_ANCHOR_END
} fm_text_anchor;

/* The zero value is black 12-pixel text, anchored at its start. */
typedef struct fm_text_style {
    double size;
    fm_color color;
    fm_text_anchor anchor;
    bool bold;
    double rotation;  /* degrees, clockwise */
    double max_width; /* if > 0, wider text is elided in the middle and gets a tooltip */
} fm_text_style;

typedef struct fm_line_style {
    fm_color color;
    double width;
    bool dashed;
} fm_line_style;

typedef struct fm_rect {
    double left, top, width, height;
} fm_rect;

#define FM_FIGURE_WIDTH 640
#define FM_FIGURE_MARGIN 20
#define FM_TITLE_HEIGHT 62

/* Appends untrusted `text` as character data or an attribute value, in SVG or HTML. */
void fm_append_xml_escaped(fm_text *out, const char *text);
/*
 * Like fm_append_xml_escaped(), for an HTML <pre> element, preserving columns that were aligned for
 * a terminal.
 */
void fm_append_html_preformatted(fm_text *out, const char *text);
/* Returns the approximate width in pixels, for Helvetica and similar fonts of `font_size`. */
double fm_estimate_text_width(const char *text, double font_size);

/* Opens the <svg> element, and draws the background, the title and the subtitle. */
fm_text fm_svg_begin(fm_context *ctx, double width, double height, const char *title,
                     const char *subtitle);
const char *fm_svg_end(fm_text *svg);

/* `y` is the vertical center of the text. */
void fm_svg_draw_text(fm_text *svg, double x, double y, const char *text, fm_text_style text_style);
void fm_svg_draw_line(fm_text *svg, double x1, double y1, double x2, double y2,
                      fm_line_style line_style);
/* `path` is SVG path data. */
void fm_svg_draw_path(fm_text *svg, const char *path, fm_line_style line_style);
/* `tooltip` may be NULL. */
void fm_svg_draw_rect(fm_text *svg, fm_rect rect, fm_color fill, const char *tooltip);
void fm_svg_draw_rounded_rect(fm_text *svg, fm_rect rect, fm_color fill, fm_line_style border);
/* The marker has no edge, unless an enclosing <g> element sets a stroke. */
void fm_svg_draw_marker(fm_text *svg, double x, double y, fm_marker marker, double radius,
                        fm_color color);

/* Rounds for display: 0.0123, 12.3, 12,345 or 1.23e+15. NaN is a dash. */
const char *fm_format_rounded(fm_context *ctx, double value);
/* Uses `decimals` digits after the point for a value in [0, 100), else fm_format_rounded(). */
const char *fm_format_fixed(fm_context *ctx, double value, int decimals);
/* Formats 0.123 as 12.3%. Does not round to 0% or 100%: those become <0.1% and >99.9%. */
const char *fm_format_percent(fm_context *ctx, double fraction);

#endif
