/* SVG elements, XML escaping, text width estimation and number formatting for plots. */
#include "core/plot/svg.h"

#include <math.h>
#include <string.h>

#define DEFAULT_FONT_SIZE 12
#define ELLIPSIS "…"
#define BOLD_WIDTH_FACTOR 1.08

fm_color fm_get_palette_color(int32_t index)
{
    static const fm_color colors[FM_PALETTE_SIZE] = {
        FM_COLOR_BLUE, FM_COLOR_ORANGE, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0x3e4c59};
    FM_ASSERT(index >= 0);
    return colors[index % FM_PALETTE_SIZE];
}

fm_color fm_interpolate_color(fm_color from, fm_color to, double fraction)
{
    fm_color result = 0;
    fraction = fmin(fmax(fraction, 0), 1);
    for (int shift = 0; shift < 24; shift += 8) {
        double a = from >> shift & 0xff, b = to >> shift & 0xff;
        result |= (fm_color)lround(a + (b - a) * fraction) << shift;
    }
    return result;
}

fm_color fm_sample_colormap(double fraction)
{
    const fm_color light = 0xf7f0b8, middle = 0x5fbfb0, dark = 0x1d4f91;
    return fraction < 0.5 ? fm_interpolate_color(light, middle, 2 * fraction)
                          : fm_interpolate_color(middle, dark, 2 * fraction - 1);
}

/* Returns the length in bytes of the UTF-8 character at `text`. */
static size_t get_utf8_length(const char *text)
{
    size_t size = 1;
    while (size < 4 && (text[size] & 0xc0) == 0x80)
        size++;
    return size;
}

static void append_escaped(fm_text *out, const char *text, const char *end)
{
    FM_ASSERT(text <= end);
    static const char special_chars[] = "&<>\"'";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
    for (size_t size; text < end; text += size) {
        size = get_utf8_length(text);
        const char *special_char = strchr(special_chars, *text);
        /* XML forbids these characters, even as character references. */
        bool is_forbidden = ((unsigned char)*text < ' ' && !strchr("\t\n\r", *text)) ||
                            strncmp(text, "\xef\xbf\xbe", 3) == 0 ||
                            strncmp(text, "\xef\xbf\xbf", 3) == 0;
        fm_check_interrupts(out->ctx);
        if (special_char)
            fm_text_append(out, entities[special_char - special_chars]);
        else if (is_forbidden)
            fm_text_append(out, "&#xFFFD;");
        else
            fm_text_append_bytes(out, text, size);
    }
}

void fm_append_xml_escaped(fm_text *out, const char *text)
{
    append_escaped(out, text, text + strlen(text));
}

/* Returns the number of terminal columns of the character at `text`. */
static int get_terminal_width(const char *text)
{
    char character[5] = {0};
    memcpy(character, text, get_utf8_length(text));
    return fm_compute_display_width(character);
}

/*
 * A browser renders East Asian wide characters in a fallback font, in which they are not exactly
 * 2ch wide. Each run of them therefore goes into a span of explicit width.
 */
void fm_append_html_preformatted(fm_text *out, const char *text)
{
    while (*text) {
        const char *end = text + get_utf8_length(text);
        int n_columns = *text & 0x80 ? get_terminal_width(text) : 1;
        bool is_wide = n_columns == 2;
        for (; is_wide && *end & 0x80 && get_terminal_width(end) != 1; end += get_utf8_length(end))
            n_columns += get_terminal_width(end);
        if (is_wide)
            fm_text_printf(out, "<span style=\"display:inline-block;width:%dch\">", n_columns);
        append_escaped(out, text, end);
        fm_text_append(out, is_wide ? "</span>" : "");
        text = end;
    }
}

/* Returns the approximate width of the character at `text`, in ems. */
static double estimate_character_width(const char *text)
{
    if (*text & 0x80) {
        int n_columns = get_terminal_width(text);
        return n_columns == 2 ? 1 : 0.65 * n_columns;
    }
    if (strchr(" !',./:;I[]fijlt|", *text))
        return 0.28;
    if (strchr("\"()*-r{}", *text))
        return 0.36;
    if (strchr("%@MWmw", *text))
        return 0.92;
    return *text >= 'A' && *text <= 'Z' ? 0.71 : 0.57;
}

double fm_estimate_text_width(const char *text, double font_size)
{
    double width = 0;
    for (; *text; text += get_utf8_length(text))
        width += estimate_character_width(text);
    return width * font_size;
}

static void append_tooltip(fm_text *svg, const char *text)
{
    fm_text_append(svg, "<title>");
    fm_append_xml_escaped(svg, text);
    fm_text_append(svg, "</title>");
}

/*
 * Replaces the middle of `text` by an ellipsis, because long names often differ only at their ends.
 * `max_width` is in ems.
 */
static void append_elided(fm_text *svg, const char *text, double max_width)
{
    double remaining_width = fm_estimate_text_width(text, 1), used_width = 1;
    const char *head_end = text;
    while (*head_end && used_width + estimate_character_width(head_end) <= 0.6 * max_width) {
        used_width += estimate_character_width(head_end);
        remaining_width -= estimate_character_width(head_end);
        head_end += get_utf8_length(head_end);
    }
    const char *tail = head_end;
    for (; *tail && used_width + remaining_width > max_width; tail += get_utf8_length(tail))
        remaining_width -= estimate_character_width(tail);
    append_tooltip(svg, text);
    append_escaped(svg, text, head_end);
    fm_text_append(svg, ELLIPSIS);
    fm_append_xml_escaped(svg, tail);
}

void fm_svg_draw_text(fm_text *svg, double x, double y, const char *text, fm_text_style text_style)
{
    double font_size = text_style.size > 0 ? text_style.size : DEFAULT_FONT_SIZE;
    double em = text_style.bold ? font_size * BOLD_WIDTH_FACTOR : font_size;
    fm_text_printf(svg, "<text x=\"%.1f\" y=\"%.1f\" fill=\"#%06x\"", x, y + 0.35 * font_size,
                   text_style.color);
    if (font_size != DEFAULT_FONT_SIZE)
        fm_text_printf(svg, " font-size=\"%g\"", font_size);
    if (text_style.anchor != FM_ANCHOR_START)
        fm_text_printf(svg, " text-anchor=\"%s\"",
                       text_style.anchor == FM_ANCHOR_END ? "end" : "middle");
    if (text_style.bold)
        fm_text_append(svg, " font-weight=\"bold\"");
    if (text_style.rotation != 0)
        fm_text_printf(svg, " transform=\"rotate(%g %.1f %.1f)\"", text_style.rotation, x, y);
    fm_text_append(svg, ">");
    if (text_style.max_width > 0 && fm_estimate_text_width(text, em) > text_style.max_width + 0.5)
        append_elided(svg, text, text_style.max_width / em);
    else
        fm_append_xml_escaped(svg, text);
    fm_text_append(svg, "</text>\n");
}

fm_text fm_svg_begin(fm_context *ctx, double width, double height, const char *title,
                     const char *subtitle)
{
    FM_ASSERT(title && subtitle);
    fm_text svg = fm_text_new(ctx);
    double max_width = width - 2 * FM_FIGURE_MARGIN;
    fm_text_printf(&svg,
                   "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%.0f\" height=\"%.0f\" "
                   "viewBox=\"0 0 %.0f %.0f\" role=\"img\" font-size=\"%d\" "
                   "font-family=\"Helvetica, Arial, sans-serif\" stroke-linejoin=\"round\" "
                   "aria-label=\"",
                   width, height, width, height, DEFAULT_FONT_SIZE);
    fm_append_xml_escaped(&svg, title);
    fm_text_append(&svg, "\">\n");
    fm_svg_draw_rect(&svg, (fm_rect){0, 0, round(width), round(height)}, FM_COLOR_WHITE, NULL);
    fm_svg_draw_text(
        &svg, FM_FIGURE_MARGIN, 24, title,
        (fm_text_style){.size = 16, .color = FM_COLOR_TEXT, .bold = true, .max_width = max_width});
    fm_svg_draw_text(&svg, FM_FIGURE_MARGIN, 44, subtitle,
                     (fm_text_style){.color = FM_COLOR_MUTED, .max_width = max_width});
    return svg;
}

const char *fm_svg_end(fm_text *svg)
{
    fm_text_append(svg, "</svg>");
    return svg->chars;
}

static void append_stroke_attributes(fm_text *svg, fm_line_style line_style)
{
    fm_text_printf(svg, " stroke=\"#%06x\" stroke-width=\"%.3g\"%s/>\n", line_style.color,
                   line_style.width, line_style.dashed ? " stroke-dasharray=\"5 4\"" : "");
}

void fm_svg_draw_line(fm_text *svg, double x1, double y1, double x2, double y2,
                      fm_line_style line_style)
{
    fm_text_printf(svg, "<path d=\"M%.1f %.1fL%.1f %.1f\"", x1, y1, x2, y2);
    append_stroke_attributes(svg, line_style);
}

void fm_svg_draw_path(fm_text *svg, const char *path, fm_line_style line_style)
{
    fm_text_printf(svg, "<path d=\"%s\" fill=\"none\"", path);
    append_stroke_attributes(svg, line_style);
}

static void open_rect(fm_text *svg, fm_rect rect, fm_color fill)
{
    fm_text_printf(svg, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"#%06x\"",
                   rect.left, rect.top, fmax(rect.width, 0), fmax(rect.height, 0), fill);
}

void fm_svg_draw_rect(fm_text *svg, fm_rect rect, fm_color fill, const char *tooltip)
{
    open_rect(svg, rect, fill);
    fm_text_append(svg, tooltip ? ">" : "/>\n");
    if (tooltip) {
        append_tooltip(svg, tooltip);
        fm_text_append(svg, "</rect>\n");
    }
}

void fm_svg_draw_rounded_rect(fm_text *svg, fm_rect rect, fm_color fill, fm_line_style border)
{
    open_rect(svg, rect, fill);
    fm_text_append(svg, " rx=\"5\"");
    append_stroke_attributes(svg, border);
}

void fm_svg_draw_marker(fm_text *svg, double x, double y, fm_marker marker, double radius,
                        fm_color color)
{
    /* The factors give all markers about the same visual size. */
    double r = radius * (marker == FM_MARKER_SQUARE ? 0.9 : 1.3);
    if (marker == FM_MARKER_CIRCLE)
        fm_text_printf(svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%g\"", x, y, radius);
    else if (marker == FM_MARKER_TRIANGLE)
        fm_text_printf(svg, "<path d=\"M%.1f %.1fl%.1f %.1fh%.1fz\"", x, y - r, r, 1.75 * r,
                       -2 * r);
    else if (marker == FM_MARKER_SQUARE)
        fm_text_printf(svg, "<path d=\"M%.1f %.1fh%.1fv%.1fh%.1fz\"", x - r, y - r, 2 * r, 2 * r,
                       -2 * r);
    else
        fm_text_printf(svg, "<path d=\"M%.1f %.1fl%.1f %.1f %.1f %.1f %.1f %.1fz\"", x, y - r, r, r,
                       -r, r, -r, -r);
    fm_text_printf(svg, " fill=\"#%06x\"/>\n", color);
}

const char *fm_format_rounded(fm_context *ctx, double value)
{
    double magnitude = fabs(value);
    const char *sign = value < 0 ? "−" : "";
    if (isnan(value))
        return "–";
    if (magnitude < 999.5 || magnitude >= 1e12)
        return fm_format(ctx, "%s%.3g", sign, magnitude);

    const char *digits = fm_format(ctx, "%.0f", magnitude);
    fm_text text = fm_text_new(ctx);
    fm_text_append(&text, sign);
    for (size_t n_remaining = strlen(digits); n_remaining > 0; n_remaining--, digits++)
        fm_text_printf(&text, "%c%s", *digits, n_remaining > 1 && n_remaining % 3 == 1 ? "," : "");
    return text.chars;
}

const char *fm_format_fixed(fm_context *ctx, double value, int decimals)
{
    return value >= 0 && value < 100 ? fm_format(ctx, "%.*f", decimals, value)
                                     : fm_format_rounded(ctx, value);
}

const char *fm_format_percent(fm_context *ctx, double fraction)
{
    if (isnan(fraction))
        return fm_format_rounded(ctx, fraction);
    if (fraction > 0 && fraction < 0.0005)
        return "<0.1%";
    if (fraction < 1 - 1e-12 && fraction > 0.9995)
        return ">99.9%";
    return fm_format(
        ctx, "%s%%",
        fm_format_fixed(ctx, 100 * fraction, fraction == 0 || fraction > 0.9995 ? 0 : 1));
}
