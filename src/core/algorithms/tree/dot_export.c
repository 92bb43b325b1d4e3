/* Writes one tree as a Graphviz digraph, with conditions on edges and predictions on nodes. */
#include <math.h>

#include "core/algorithms/tree/dot_export.h"
#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/text_export.h"

/* In a label, a backslash starts an escape such as \N, and an ampersand an HTML entity. */
static void append_escaped(fm_text *out, const char *string)
{
    for (; *string; string++) {
        if (*string == '"' || *string == '\\')
            fm_text_printf(out, "\\%c", *string);
        else if (*string == '&')
            fm_text_append(out, "&amp;");
        else if (*string == '\n')
            fm_text_append(out, "\\n");
        else
            fm_text_append_bytes(out, (unsigned char)*string < ' ' ? " " : string, 1);
    }
}

void fm_write_tree_dot(const fm_model *model, int32_t index, fm_text *out)
{
    fm_context *ctx = out->ctx;
    fm_tree tree = fm_ensemble_unpack_tree(ctx, model, index);

    fm_text_append(out, "digraph tree {\n"
                        "  ordering=out;\n"
                        "  node [shape=box, style=rounded, fontname=\"sans-serif\"];\n"
                        "  edge [fontname=\"sans-serif\", fontsize=11];\n");
    for (int32_t i = 0; i < tree.n_nodes; i++) {
        const fm_node *node = &tree.nodes[i];
        fm_mark mark = fm_get_mark(ctx);

        fm_text_printf(out, "  %d [label=\"", i + 1);
        append_escaped(out, fm_format_node_prediction(ctx, model, index, &tree, i));
        if (isfinite(node->n_rows))
            fm_text_printf(out, "\\n%.0f row%s", node->n_rows, node->n_rows == 1 ? "" : "s");
        fm_text_append(out, node->feature == FM_LEAF
                                ? "\", style=\"rounded,filled\", fillcolor=\"#dcebf5\"];\n"
                                : "\"];\n");
        for (int32_t child = node->left; node->feature != FM_LEAF && child <= node->right;
             child++) {
            fm_text_printf(out, "  %d -> %d [label=\"", i + 1, child + 1);
            append_escaped(out, fm_format_branch_condition(ctx, model, node, child == node->left));
            fm_text_append(out, "\"];\n");
        }
        fm_release_to_mark(ctx, mark);
        fm_check_interrupts(ctx);
    }
    fm_text_append(out, "}\n");
}
