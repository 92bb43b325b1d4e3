/*
 * The steps that the XGBoost and LightGBM importers have in common: validation, feature names,
 * category conversion and serialization.
 */
#include "core/interchange/import_common.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/tree/ensemble.h"

const fm_option fm_import_options[] = {
    {"features", FM_OPTION_COLUMNS, .help = "Column name for each feature of the model, in order."},
    {"target", FM_OPTION_COLUMN, FM_DEFAULT_TEXT("y"),
     .help = "The column that the model predicts."},
    {"classes", FM_OPTION_LABELS, .help = "The label of each class, in the library's order."},
    {"categorical", FM_OPTION_COLUMNS,
     .help = "For LightGBM, the features that were pandas categories, ordered or not."},
    {"n_estimators", FM_OPTION_INTEGER, .min = 1, .max = INT32_MAX,
     .help = "Number of boosting rounds to keep, counted from the first."},
    {0},
};

void fm_importer_require(const fm_importer *importer, bool is_valid, const char *field_name)
{
    if (!is_valid)
        fm_fail(importer->ctx, FM_INVALID_PARAMETER, importer->format_hint,
                "the text is not a valid %s model: \"%s\" is missing or invalid", importer->library,
                field_name);
}

void fm_importer_raise_unsupported(const fm_importer *importer, const char *construct,
                                   const char *hint)
{
    fm_fail(importer->ctx, FM_UNSUPPORTED, hint, "cannot import this %s model: %s is not supported",
            importer->library, construct);
}

int32_t fm_importer_require_integer(const fm_importer *importer, double value, int32_t min,
                                    int32_t max, const char *field_name)
{
    /* Also rejects NaN. */
    fm_importer_require(importer, value >= min && value <= max && value == floor(value),
                        field_name);
    return (int32_t)value;
}

void fm_importer_set_objective(fm_importer *importer, const fm_objective_mapping *objectives,
                               const char *name)
{
    fm_text hint = fm_text_new(importer->ctx);

    for (const fm_objective_mapping *objective = objectives; objective->name; objective++) {
        if (strcmp(objective->name, name) == 0) {
            importer->link = objective->link;
            importer->is_multiclass = objective->is_multiclass;
            return;
        }
        fm_text_append(&hint, objective == objectives ? "The supported objectives are " : ", ");
        fm_text_append(&hint, objective->name);
    }
    fm_text_append(&hint, ".");
    fm_importer_raise_unsupported(importer, fm_format(importer->ctx, "the objective \"%s\"", name),
                                  hint.chars);
}

/* Returns the first of `names` that equals an earlier one, or NULL. */
static const char *find_duplicate(fm_context *ctx, const char *const *names, int32_t count)
{
    fm_levels seen = {0};

    for (int32_t i = 0; i < count; i++) {
        if (fm_levels_find_text(&seen, names[i]) >= 0)
            return names[i];
        fm_levels_add(ctx, &seen, names[i], strlen(names[i]), 0);
        fm_check_interrupts(ctx);
    }
    return NULL;
}

/* Formats the items of `array` as labels and infers their type. NULL if one is not a scalar. */
static const char **format_labels(fm_context *ctx, const fm_json *array,
                                  fm_source_type *source_type)
{
    const char **labels = FM_NEW(ctx, const char *, array->count);
    bool all_numbers = array->count > 0, all_booleans = all_numbers, all_integers = true;

    for (uint32_t i = 0; i < array->count; i++) {
        const fm_json *item = &array->items[i];

        if (!(labels[i] = fm_json_format_label(ctx, item)))
            return NULL;
        all_booleans &= item->type == FM_JSON_BOOL;
        all_numbers &= item->type == FM_JSON_NUMBER;
        /* Every double >= 2^53 is integral, so only the token text identifies an integer. */
        all_integers &=
            all_numbers && (item->integer_text ||
                            (fabs(item->number) < 0x1p53 && item->number == floor(item->number)));
    }
    *source_type = all_booleans   ? FM_SOURCE_BOOLEAN
                   : !all_numbers ? FM_SOURCE_TEXT
                   : all_integers ? FM_SOURCE_INTEGER
                                  : FM_SOURCE_FLOAT;
    return labels;
}

/* Returns the `count` distinct labels that option `name` must list, or NULL if unspecified. */
static const char **get_label_list_option(const fm_importer *importer, const char *name,
                                          int32_t count, fm_source_type *source_type)
{
    const fm_json *specified = fm_option_get_value(importer->options, name);

    if (!specified)
        return NULL;

    if (specified->count != (uint32_t)count)
        fm_fail(importer->ctx, FM_INVALID_PARAMETER, "List every entry, in the library's order.",
                "option \"%s\" has length %u, but the model requires %d", name, specified->count,
                count);

    const char **labels = format_labels(importer->ctx, specified, source_type);
    FM_ASSERT(labels); /* fm_options_parse() accepts only scalars in these lists */
    const char *duplicate = find_duplicate(importer->ctx, labels, count);
    if (duplicate)
        fm_fail(importer->ctx, FM_INVALID_PARAMETER, "Remove the duplicate entry.",
                "option \"%s\" lists \"%s\" twice", name, duplicate);
    return labels;
}

void fm_importer_assign_feature_names(fm_importer *importer)
{
    fm_source_type source_type;
    const char **specified =
        get_label_list_option(importer, "features", importer->n_features, &source_type);
    const char **names = FM_NEW(importer->ctx, const char *, importer->n_features);

    for (int32_t j = 0; j < importer->n_features; j++) {
        const char *model_name = importer->features[j].name;

        names[j] = specified    ? specified[j]
                   : model_name ? model_name
                                : fm_format(importer->ctx, "x%d", j + 1);
        importer->features[j].name = names[j];
    }
    fm_importer_require(importer, !find_duplicate(importer->ctx, names, importer->n_features),
                        "feature_names");
}

/* If no node has two parents and the root has none, the nodes reachable from it form a tree. */
static void validate_tree(const fm_importer *importer, const fm_imported_tree *tree)
{
    bool *has_parent = FM_ZEROS(importer->ctx, bool, tree->n_nodes);

    for (int32_t i = 0; i < tree->n_nodes; i++) {
        const fm_node *node = &tree->nodes[i];
        const int32_t children[] = {node->left, node->right};

        fm_check_interrupts(importer->ctx);
        if (node->feature == FM_LEAF) {
            fm_importer_require(importer, isfinite(tree->values[i]), "a leaf's value");
            fm_importer_require(importer, isfinite(node->cover) && node->cover >= 0,
                                "a leaf's weight");
            continue;
        }
        FM_ASSERT(node->feature >= 0 && node->feature < importer->n_features);
        for (size_t side = 0; side < 2; side++) {
            int32_t child = children[side];

            fm_importer_require(importer, child > 0 && child < tree->n_nodes && !has_parent[child],
                                "a split's child");
            has_parent[child] = true;
        }
        fm_importer_require(importer,
                            importer->features[node->feature].is_categorical
                                ? node->levels != NULL
                                : !node->levels && !isnan(node->threshold),
                            "a split's condition");
    }
    fm_free(importer->ctx, has_parent);
}

/* For each feature without labels, collects the codes in its splits. They become its levels. */
static fm_levels *collect_category_codes(const fm_importer *importer)
{
    fm_levels *codes = FM_ZEROS(importer->ctx, fm_levels, importer->n_features);

    for (const fm_imported_tree *tree = importer->trees; tree < importer->trees + importer->n_trees;
         tree++) {
        for (const fm_node *node = tree->nodes; node < tree->nodes + tree->n_nodes; node++) {
            fm_check_interrupts(importer->ctx);
            for (int32_t i = 0; i < node->n_levels && !importer->features[node->feature].labels;
                 i++)
                if (fm_levels_find(&codes[node->feature], &node->levels[i], sizeof(int32_t)) < 0)
                    fm_levels_add(importer->ctx, &codes[node->feature], &node->levels[i],
                                  sizeof(int32_t), node->levels[i]);
        }
    }
    return codes;
}

/* Sets the levels of `feature`, and sorts `codes` into level order. */
static void set_feature_levels(const fm_importer *importer, const fm_imported_feature *source,
                               fm_levels *codes, fm_feature *feature)
{
    fm_context *ctx = importer->ctx;
    const int32_t *order = fm_levels_sort_codes(ctx, codes);
    fm_json numbers = FM_ARRAY;
    fm_levels sorted = {0};

    for (int32_t i = 0; i < codes->count; i++) {
        const fm_level *code = &codes->items[order[i]];

        fm_levels_add(ctx, &sorted, code->bytes, code->length, code->rank);
        fm_json_push(ctx, &numbers, fm_json_make_number(code->rank));
    }
    *codes = sorted;

    const fm_json *labels = source->labels ? source->labels : &numbers;
    if (labels->count > FM_MAX_LEVELS)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "Group its rare categories before training.",
                "feature \"%s\" has more than %d categories", source->name, FM_MAX_LEVELS);
    feature->role = source->is_categorical ? FM_CATEGORY : FM_ORDINAL;
    feature->n_levels = (int32_t)labels->count;
    feature->levels = format_labels(ctx, labels, &feature->source_type);
    fm_importer_require(importer,
                        feature->levels && !find_duplicate(ctx, feature->levels, feature->n_levels),
                        "the names of categories");
}

static fm_schema make_schema(const fm_importer *importer, fm_levels *codes)
{
    fm_schema schema = fm_make_numeric_schema(importer->ctx, importer->n_features, "x");

    for (int32_t j = 0; j < importer->n_features; j++) {
        const fm_imported_feature *source = &importer->features[j];
        fm_feature *feature = &schema.features[j];

        feature->name = feature->column = source->name;
        feature->source_type = source->is_boolean ? FM_SOURCE_BOOLEAN : FM_SOURCE_FLOAT;
        if (source->is_categorical || source->labels)
            set_feature_levels(importer, source, &codes[j], feature);
    }
    schema.target = fm_option_get_text(importer->options, "target");
    if (importer->link != FM_LINK_LOGIT) {
        fm_option_forbid(importer->ctx, importer->options, "classes", "to a regression");
        return schema;
    }

    schema.task = FM_CLASSIFICATION;
    schema.n_classes = FM_MAX(2, importer->n_outputs);
    schema.classes =
        get_label_list_option(importer, "classes", schema.n_classes, &schema.target_source_type);
    if (!schema.classes) {
        fm_json numbers = FM_ARRAY;

        for (int32_t k = 0; k < schema.n_classes; k++)
            fm_json_push(importer->ctx, &numbers, fm_json_make_number(k));
        schema.classes = format_labels(importer->ctx, &numbers, &schema.target_source_type);
    }
    return schema;
}

/*
 * Converts node->levels from the library's set of codes to the set of levels that take the opposite
 * branch from NULL. For a feature without labels, a code that appears in no split is FM_UNSEEN here
 * but an ordinary category in the library, so an inverted set includes FM_UNSEEN.
 */
static void convert_category_set(const fm_importer *importer, const fm_feature *feature,
                                 const fm_levels *codes, fm_node *node)
{
    bool has_labels = importer->features[node->feature].labels != NULL;
    bool is_inverted = node->default_left != importer->listed_categories_go_right;
    bool *is_listed = FM_ZEROS(importer->ctx, bool, feature->n_levels);
    int32_t *levels =
        FM_NEW(importer->ctx, int32_t, is_inverted ? feature->n_levels + 1 : node->n_levels);
    int32_t count = 0;

    for (int32_t i = 0; i < node->n_levels; i++) {
        int32_t code = node->levels[i];
        int32_t level = has_labels ? code : fm_levels_find(codes, &code, sizeof code);

        FM_ASSERT(level >= 0);
        fm_importer_require(importer, level < feature->n_levels, "the names of categories");
        is_listed[level] = true;
    }
    if (is_inverted && !has_labels)
        levels[count++] = FM_UNSEEN;
    for (int32_t level = 0; level < feature->n_levels; level++)
        if (is_listed[level] != is_inverted)
            levels[count++] = level;
    node->levels = levels;
    node->n_levels = count;
    fm_free(importer->ctx, is_listed);
    fm_check_interrupts(importer->ctx);
}

/*
 * Drops trailing iterations per option "n_estimators" or early stopping. Returns a notice or NULL.
 */
static const char *truncate_iterations(fm_importer *importer)
{
    FM_ASSERT(importer->trees_per_iteration >= 1);
    int32_t n_iterations = importer->n_trees / importer->trees_per_iteration, n_kept = n_iterations;
    const char *notice = NULL;

    fm_importer_require(importer, importer->n_trees % importer->trees_per_iteration == 0,
                        "the number of trees");
    if (fm_option_is_specified(importer->options, "n_estimators")) {
        n_kept = (int32_t)fm_option_get_number(importer->options, "n_estimators", n_iterations);
    } else if (importer->n_best_iterations > 0 && importer->n_best_iterations < n_iterations) {
        n_kept = importer->stops_at_best_iteration ? importer->n_best_iterations : n_iterations;
        notice =
            fm_format(importer->ctx,
                      "keeping %d of %d rounds, as %s does; early stopping chose %d, and "
                      "option \"n_estimators\" sets the number",
                      n_kept, n_iterations,
                      importer->stops_at_best_iteration ? "the scikit-learn estimator's predict()"
                                                        : "Booster.predict()",
                      importer->n_best_iterations);
    }
    if (n_kept > n_iterations)
        fm_fail(importer->ctx, FM_INVALID_PARAMETER, "Omit the option to keep all rounds.",
                "option \"n_estimators\" is %d, but the model has %d rounds", n_kept, n_iterations);
    importer->n_trees = n_kept * importer->trees_per_iteration;
    return notice;
}

/* A softmax of two scores is the logistic function of their difference. */
static void convert_softmax_to_logistic(fm_importer *importer)
{
    FM_ASSERT(importer->n_outputs == 2);
    for (fm_imported_tree *tree = importer->trees; tree < importer->trees + importer->n_trees;
         tree++) {
        for (int32_t i = 0; tree->output == 0 && i < tree->n_nodes; i++)
            tree->values[i] = -tree->values[i];
        tree->output = 0;
    }
    importer->base_scores[0] = importer->base_scores[1] - importer->base_scores[0];
    importer->is_multiclass = false;
    importer->n_outputs = 1;
}

static void write_trees(const fm_importer *importer, const fm_schema *schema,
                        const fm_levels *codes, fm_writer *out)
{
    fm_ensemble_spec spec = {
        .schema = schema, .link = importer->link, .base = importer->base_scores};
    fm_ensemble_writer *writer = fm_ensemble_begin(importer->ctx, &spec, importer->n_trees);
    int32_t *trees_written = FM_ZEROS(importer->ctx, int32_t, importer->n_outputs);

    for (const fm_imported_tree *tree = importer->trees; tree < importer->trees + importer->n_trees;
         tree++) {
        FM_ASSERT(tree->output >= 0 && tree->output < importer->n_outputs);
        int32_t index = trees_written[tree->output]++ * importer->n_outputs + tree->output;
        fm_mark mark = fm_get_mark(importer->ctx);

        fm_importer_require(importer, index < importer->n_trees, "the trees of each class");
        for (fm_node *node = tree->nodes; node < tree->nodes + tree->n_nodes; node++)
            if (node->levels)
                convert_category_set(importer, &schema->features[node->feature],
                                     &codes[node->feature], node);
        fm_ensemble_set_tree(importer->ctx, writer, index,
                             &(fm_tree){tree->n_nodes, tree->nodes, 1, tree->values});
        fm_release_to_mark(importer->ctx, mark);
    }
    fm_ensemble_write(writer, importer->n_trees, out);
}

fm_import_result fm_importer_build_model(fm_importer *importer)
{
    fm_context *ctx = importer->ctx;
    const char *notice = truncate_iterations(importer);

    fm_importer_require(importer, importer->is_multiclass == (importer->n_outputs > 1),
                        "num_class");
    if (importer->n_outputs == 2)
        convert_softmax_to_logistic(importer);
    for (int32_t k = 0; k < importer->n_outputs; k++)
        fm_importer_require(importer, isfinite(importer->base_scores[k]), "base_score");
    for (int32_t t = 0; t < importer->n_trees; t++)
        validate_tree(importer, &importer->trees[t]);

    fm_levels *codes = collect_category_codes(importer);
    fm_schema schema = make_schema(importer, codes);
    fm_writer *out = fm_model_begin(
        ctx, &(fm_model_header){.algorithm = "boosting", .schema = &schema, .options = "{}"});
    fm_put_text(out, "info.imported_from", importer->library);
    write_trees(importer, &schema, codes, out);
    return (fm_import_result){fm_model_finish(out, &fm_ensemble_kind, true), notice};
}
