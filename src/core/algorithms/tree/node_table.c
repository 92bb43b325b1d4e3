/* Builds the rows of ml_tree_nodes() and ml_pruning_path(). */
#include "core/algorithms/tree/node_table.h"

#include "core/algorithms/tree/ensemble_layout.h"
#include "core/algorithms/tree/pruning.h"
#include "core/algorithms/tree/text_export.h"

int32_t fm_resolve_tree_index(fm_context *ctx, const fm_model *model, int32_t number)
{
    int32_t count = fm_ensemble_get_tree_count(model);

    if (number < 1 || number > count)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Trees are numbered from 1.",
                "there is no tree %d in a model of %d tree%s", number, count,
                count == 1 ? "" : "s");
    return number - 1;
}

static fm_json list_left_levels(fm_context *ctx, const fm_feature *feature, const fm_node *split)
{
    fm_json levels = FM_ARRAY;

    for (int32_t level = 0; level < feature->n_levels; level++)
        if (fm_list_contains_level(split->levels, split->n_levels, level) != split->default_left)
            fm_json_push(ctx, &levels, fm_json_make_text(feature->levels[level]));
    return levels;
}

/* Fills the three result cells of a node's prediction: class, value and class probabilities. */
static void fill_prediction_cells(fm_context *ctx, const fm_model *model, int32_t index,
                                  const double *value, fm_json *cells)
{
    const fm_schema *schema = &model->schema;

    cells[0] = cells[2] = FM_NULL;
    cells[1] = fm_json_make_number(*value);
    if (schema->n_classes == 0)
        return;
    if (!fm_ensemble_is_averaged(model)) {
        cells[0] = fm_json_make_text(
            schema->classes[schema->n_classes == 2 ? 1 : index % schema->n_classes]);
        return;
    }

    const double pair[] = {1 - *value, *value},
                 *probabilities = schema->n_classes == 2 ? pair : value;
    int32_t best = fm_find_most_probable_class(schema, probabilities);
    cells[0] = fm_json_make_text(schema->classes[best]);
    cells[1] = fm_json_make_number(probabilities[schema->n_classes == 2 ? 1 : best]);
    cells[2] = FM_ARRAY;
    for (int32_t position = 0; position < schema->n_classes; position++)
        fm_json_push(ctx, &cells[2],
                     fm_json_make_number(probabilities[fm_get_displayed_class(schema, position)]));
}

fm_json fm_build_tree_node_rows(fm_context *ctx, const fm_model *model, int32_t index)
{
    fm_tree tree = fm_ensemble_unpack_tree(ctx, model, index);
    int32_t *depths = FM_ZEROS(ctx, int32_t, tree.n_nodes);
    fm_json rows = FM_ARRAY, prediction[3];

    for (int32_t i = 0; i < tree.n_nodes; i++) {
        const fm_node *node = &tree.nodes[i], *parent = node->parent;
        const fm_feature *feature =
            node->feature == FM_LEAF ? NULL : &model->schema.features[node->feature];

        if (feature)
            depths[node->left] = depths[node->right] = depths[i] + 1;
        fill_prediction_cells(ctx, model, index, tree.values + (size_t)i * tree.width, prediction);
        FM_ADD_ROW(
            ctx, &rows, fm_json_make_number(index + 1), fm_json_make_number(i + 1),
            parent ? fm_json_make_number((double)(parent - tree.nodes + 1)) : FM_NULL,
            fm_json_make_number(depths[i]),
            fm_json_make_text(
                parent ? fm_format_branch_condition(ctx, model, parent, i == parent->left) : NULL),
            fm_json_make_bool(!feature), prediction[0], prediction[1], prediction[2],
            fm_json_make_number(node->n_rows >= 0 && node->n_rows < 0x1p53 ? node->n_rows : NAN),
            fm_json_make_number(node->cover), fm_json_make_number(node->impurity),
            fm_json_make_text(feature ? feature->name : NULL), fm_json_make_number(node->threshold),
            feature && feature->role == FM_CATEGORY ? list_left_levels(ctx, feature, node)
                                                    : FM_NULL,
            feature ? fm_json_make_bool(node->default_left) : FM_NULL,
            fm_json_make_number(node->gain),
            feature ? fm_json_make_number(node->left + 1) : FM_NULL,
            feature ? fm_json_make_number(node->right + 1) : FM_NULL);
        fm_check_interrupts(ctx);
    }
    return rows;
}

fm_json fm_build_pruning_rows(fm_context *ctx, const fm_model *model)
{
    const fm_ensemble *ensemble = model->body;

    if (!ensemble->averaged || ensemble->n_trees != 1 || !ensemble->split_gains)
        fm_fail(ctx, FM_UNSUPPORTED, "Only a model from ml_train_tree() can be pruned.",
                "ml_pruning_path does not apply to a %s model", model->algorithm);

    fm_tree tree = fm_ensemble_unpack_tree(ctx, model, 0);
    fm_pruning_path path = fm_compute_pruning_path(ctx, &tree);
    fm_json rows = FM_ARRAY;
    for (const fm_pruning_step *step = path.steps; step < path.steps + path.n_steps; step++) {
        FM_ADD_ROW(ctx, &rows, fm_json_make_number(step->alpha),
                   fm_json_make_number(step->n_leaves), fm_json_make_number(step->error));
        fm_check_interrupts(ctx);
    }
    return rows;
}
