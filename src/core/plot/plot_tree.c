/*
 * Plots the top levels of a tree from left to right, which suits long conditions. Each node is a
 * box with the condition that leads to it and its prediction. A terminal box is a leaf or a
 * collapsed subtree.
 */
#include <math.h>
#include <string.h>

#include "core/algorithms/tree/node_table.h"
#include "core/algorithms/tree/text_export.h"
#include "core/plot/chart.h"
#include "core/plot/plots.h"

#define MAX_TERMINAL_BOXES 16
#define MAX_BOXES (2 * MAX_TERMINAL_BOXES - 1)
#define MAX_TRUNCATED_DEPTH 4 /* if the tree has more than MAX_TERMINAL_BOXES leaves */
#define MAX_DEPTH 7           /* otherwise */
#define LINE_HEIGHT 16
#define BOX_GAP 8
#define BOX_PADDING 9
#define MAX_TEXT_WIDTH 210
#define COLUMN_GAP 36
#define LEAF_COUNT_WIDTH 84

typedef struct node_box {
    int32_t node, depth;
    int32_t first_child;      /* 0 if terminal; the second child is at first_child + 1 */
    const char *condition[2]; /* two lines of text; the second is NULL unless it wraps */
    const char *prediction_label, *fraction_label;
    double y;
} node_box;

typedef struct tree_layout {
    const fm_model *model;
    fm_tree tree;
    int32_t tree_index;
    node_box boxes[MAX_BOXES]; /* a parent precedes its children */
    int32_t n_boxes;
    int32_t *leaf_counts; /* per tree node: the leaves in its subtree */
    fm_range value_range;
    double column_lefts[MAX_DEPTH + 1], column_widths[MAX_DEPTH + 1]; /* indexed by depth */
} tree_layout;

static double estimate_bold_width(const char *text)
{
    return fm_estimate_text_width(text, 13);
}

/* A long condition wraps after `feature_name`, so that elision does not remove the threshold. */
static void add_node_box(fm_context *ctx, tree_layout *layout, int32_t node, int32_t depth,
                         const char *condition, const char *feature_name)
{
    double fraction = layout->tree.nodes[node].cover / layout->tree.nodes[0].cover;
    size_t length = strlen(feature_name);
    bool should_wrap = estimate_bold_width(condition) > MAX_TEXT_WIDTH &&
                       strncmp(condition, feature_name, length) == 0 && condition[length] == ' ';
    FM_ASSERT(layout->n_boxes < MAX_BOXES && depth <= MAX_DEPTH);
    layout->boxes[layout->n_boxes++] = (node_box){
        .node = node,
        .depth = depth,
        .condition = {should_wrap ? feature_name : condition,
                      should_wrap ? condition + length + 1 : NULL},
        .prediction_label =
            fm_format_node_prediction(ctx, layout->model, layout->tree_index, &layout->tree, node),
        .fraction_label = depth == 0 || isnan(fraction)
                              ? ""
                              : fm_format(ctx, "%s of rows", fm_format_percent(ctx, fraction)),
    };
}

/* Best-first selection: repeatedly expands the terminal box with the largest cover. */
static void select_nodes(fm_context *ctx, tree_layout *layout)
{
    const fm_node *nodes = layout->tree.nodes;
    int32_t max_depth =
        layout->leaf_counts[0] > MAX_TERMINAL_BOXES ? MAX_TRUNCATED_DEPTH : MAX_DEPTH;
    add_node_box(ctx, layout, 0, 0, "All rows", "");
    while (layout->n_boxes < MAX_BOXES) {
        node_box *best = NULL;
        for (node_box *box = layout->boxes; box < layout->boxes + layout->n_boxes; box++)
            if (!box->first_child && box->depth < max_depth &&
                nodes[box->node].feature != FM_LEAF &&
                (!best || nodes[box->node].cover > nodes[best->node].cover))
                best = box;
        if (!best)
            return;
        const fm_node *split = &nodes[best->node];
        best->first_child = layout->n_boxes;
        for (int left = 1; left >= 0; left--)
            add_node_box(ctx, layout, left ? split->left : split->right, best->depth + 1,
                         fm_format_branch_condition(ctx, layout->model, split, left),
                         layout->model->schema.features[split->feature].name);
    }
}

static double get_box_height(const node_box *box)
{
    return (box->condition[1] ? 3 : 2) * LINE_HEIGHT + 10;
}

/* Stacks the terminal boxes from `top` and centers each parent. Returns the next free y. */
static double assign_y_positions(tree_layout *layout, node_box *box, double top)
{
    if (!box->first_child) {
        box->y = top + get_box_height(box) / 2;
        return top + get_box_height(box) + BOX_GAP;
    }
    FM_ASSERT(box->first_child + 1 < layout->n_boxes);
    node_box *children = &layout->boxes[box->first_child];
    top = assign_y_positions(layout, &children[1], assign_y_positions(layout, &children[0], top));
    box->y = (children[0].y + children[1].y) / 2;
    return top;
}

static double get_fraction_label_width(const node_box *box)
{
    return *box->fraction_label ? fm_estimate_text_width(box->fraction_label, 11) + 12 : 0;
}

static bool is_collapsed(const tree_layout *layout, const node_box *box)
{
    return !box->first_child && layout->leaf_counts[box->node] > 1;
}

/* Returns the width of the figure. */
static double assign_column_positions(tree_layout *layout)
{
    for (const node_box *box = layout->boxes; box < layout->boxes + layout->n_boxes; box++) {
        double text_width =
            fm_estimate_text_width(box->prediction_label, 12) + get_fraction_label_width(box);
        for (int line = 0; line < 2 && box->condition[line]; line++)
            text_width = fmax(text_width, estimate_bold_width(box->condition[line]));
        layout->column_widths[box->depth] =
            fmax(layout->column_widths[box->depth],
                 ceil(fmin(text_width, MAX_TEXT_WIDTH)) + 2 * BOX_PADDING);
    }
    double width = FM_FIGURE_WIDTH;
    for (int depth = 0; depth <= MAX_DEPTH; depth++)
        layout->column_lefts[depth] =
            depth ? layout->column_lefts[depth - 1] + layout->column_widths[depth - 1] + COLUMN_GAP
                  : FM_FIGURE_MARGIN;
    for (const node_box *box = layout->boxes; box < layout->boxes + layout->n_boxes; box++)
        width =
            fmax(width, layout->column_lefts[box->depth] + layout->column_widths[box->depth] +
                            FM_FIGURE_MARGIN + (is_collapsed(layout, box) ? LEAF_COUNT_WIDTH : 0));
    return width;
}

/*
 * For class distributions: the predicted class's color, with an intensity that grows with its
 * probability. For scalar values: one color on each side of the root's value, or of probability
 * 0.5.
 */
static fm_color compute_fill_color(const tree_layout *layout, int32_t node)
{
    const fm_schema *schema = &layout->model->schema;
    const double *values = layout->tree.values + (size_t)node * (size_t)layout->tree.width;
    int32_t color_index = 0;
    double intensity;
    if (layout->tree.width > 1) {
        color_index = fm_find_most_probable_class(schema, values);
        intensity = values[color_index];
    } else {
        bool is_probability = schema->n_classes == 2 && fm_ensemble_is_averaged(layout->model);
        double middle = is_probability ? 0.5 : layout->tree.values[0];
        color_index = values[0] > middle;
        intensity =
            fabs(values[0] - middle) / (is_probability ? 0.5
                                                       : fmax(layout->value_range.high - middle,
                                                              middle - layout->value_range.low));
    }
    return fm_interpolate_color(FM_COLOR_WHITE, fm_get_palette_color(color_index),
                                0.04 + 0.36 * fmin(fmax(intensity, 0), 1));
}

static void draw_edges(fm_text *svg, const tree_layout *layout, const node_box *parent)
{
    double start_x = layout->column_lefts[parent->depth] + layout->column_widths[parent->depth],
           end_x = start_x + COLUMN_GAP;
    for (int side = 0; side < 2; side++) {
        const node_box *child = &layout->boxes[parent->first_child + side];
        double fraction = layout->tree.nodes[child->node].cover / layout->tree.nodes[0].cover;
        double middle = (start_x + end_x) / 2;
        fm_svg_draw_path(
            svg,
            fm_format(svg->ctx, "M%.1f %.1fC%.1f %.1f %.1f %.1f %.1f %.1f", start_x, parent->y,
                      middle, parent->y, middle, child->y, end_x, child->y),
            (fm_line_style){.color = 0xbcc5ce, .width = 1.2 + 7 * fmin(fmax(fraction, 0), 1)});
    }
}

static void draw_node_box(fm_text *svg, const tree_layout *layout, const node_box *box)
{
    fm_rect rect = {layout->column_lefts[box->depth], box->y - get_box_height(box) / 2,
                    layout->column_widths[box->depth], get_box_height(box)};
    double x = rect.left + BOX_PADDING, y = rect.top + 13, max_width = rect.width - 2 * BOX_PADDING;
    fm_svg_draw_rounded_rect(svg, rect, compute_fill_color(layout, box->node),
                             (fm_line_style){.color = FM_COLOR_REFERENCE, .width = 1});
    for (int line = 0; line < 2 && box->condition[line]; line++, y += LINE_HEIGHT)
        fm_svg_draw_text(
            svg, x, y, box->condition[line],
            (fm_text_style){.color = FM_COLOR_TEXT, .bold = true, .max_width = max_width});
    fm_svg_draw_text(svg, x, y, box->prediction_label,
                     (fm_text_style){.color = FM_COLOR_TEXT,
                                     .max_width = max_width - get_fraction_label_width(box)});
    fm_svg_draw_text(svg, x + max_width, y, box->fraction_label,
                     (fm_text_style){.size = 11, .color = 0x3e4c59, .anchor = FM_ANCHOR_END});
    if (!is_collapsed(layout, box))
        return;
    double end = rect.left + rect.width;
    fm_svg_draw_line(svg, end, box->y, end + 14, box->y, FM_REFERENCE_STYLE);
    fm_svg_draw_text(svg, end + 18, box->y,
                     fm_format(svg->ctx, "%s leaves",
                               fm_format_rounded(svg->ctx, layout->leaf_counts[box->node])),
                     (fm_text_style){.size = 11, .color = FM_COLOR_MUTED});
}

static const char *format_subtitle(fm_context *ctx, const tree_layout *layout)
{
    int32_t n_leaves = layout->leaf_counts[0];
    bool is_complete = layout->n_boxes == 2 * n_leaves - 1;
    return fm_format(ctx, "%s%s %s. A card gives a condition, and what the tree %s where it holds",
                     is_complete ? "" : "The top of a tree with ", fm_format_rounded(ctx, n_leaves),
                     n_leaves > 1 ? "leaves" : "leaf",
                     fm_ensemble_is_averaged(layout->model) ? "predicts" : "adds");
}

const char *fm_plot_tree(fm_context *ctx, const fm_model *model, int32_t tree_number)
{
    model = model->estimator;
    int32_t n_trees = fm_ensemble_get_tree_count(model);
    tree_layout layout = {.model = model,
                          .tree_index = fm_resolve_tree_index(ctx, model, tree_number)};
    layout.tree = fm_ensemble_unpack_tree(ctx, model, layout.tree_index);
    layout.leaf_counts = FM_NEW(ctx, int32_t, (size_t)layout.tree.n_nodes);
    for (int32_t i = layout.tree.n_nodes - 1; i >= 0; i--) {
        const fm_node *node = &layout.tree.nodes[i];
        FM_ASSERT(node->feature == FM_LEAF || (node->left > i && node->right > i));
        layout.leaf_counts[i] = node->feature == FM_LEAF ? 1
                                                         : layout.leaf_counts[node->left] +
                                                               layout.leaf_counts[node->right];
    }
    select_nodes(ctx, &layout);
    for (int32_t i = 0; i < layout.n_boxes && layout.tree.width == 1; i++)
        fm_range_extend(&layout.value_range, layout.tree.values[layout.boxes[i].node]);

    const char *target = model->schema.target;
    double bottom = assign_y_positions(&layout, layout.boxes, FM_TITLE_HEIGHT + 4);
    fm_text svg = fm_svg_begin(
        ctx, assign_column_positions(&layout), bottom + 12,
        n_trees > 1 ? fm_format(ctx, "Tree %d of %d for %s", tree_number, n_trees, target)
                    : fm_format(ctx, "Decision tree for %s", target),
        format_subtitle(ctx, &layout));
    for (const node_box *box = layout.boxes; box < layout.boxes + layout.n_boxes; box++) {
        if (box->first_child)
            draw_edges(&svg, &layout, box);
        draw_node_box(&svg, &layout, box);
    }
    return fm_svg_end(&svg);
}
