/* Generates random ensembles, and rows that exercise every kind of split. */
#include "random_ensemble.h"

#include <math.h>

#include "core/algorithms/tree/ensemble.h"
#include "core/base/random.h"

#define FEW_LEVELS 5

static int32_t draw_integer(uint64_t *state, int32_t bound)
{
    *state = fm_random(*state, 0);
    return (int32_t)fm_random_to_index(*state, bound);
}

static int32_t count_features(const test_ensemble_shape *shape)
{
    return shape->n_numerical + (shape->n_levels > 0 ? 2 : 0);
}

static int32_t count_levels(const test_ensemble_shape *shape, int32_t feature)
{
    return feature < shape->n_numerical    ? 0
           : feature == shape->n_numerical ? FEW_LEVELS
                                           : shape->n_levels;
}

static const char **make_numbered_names(fm_context *ctx, int32_t count)
{
    const char **names = FM_NEW(ctx, const char *, count);

    for (int32_t i = 0; i < count; i++)
        names[i] = fm_format(ctx, "n%d", i);
    return names;
}

static fm_schema make_schema(fm_context *ctx, const test_ensemble_shape *shape)
{
    fm_schema schema = fm_make_numeric_schema(ctx, count_features(shape), "x");

    for (int32_t j = shape->n_numerical; j < schema.n_features; j++) {
        schema.features[j].role = FM_CATEGORY;
        schema.features[j].source_type = FM_SOURCE_TEXT;
        schema.features[j].n_levels = count_levels(shape, j);
        schema.features[j].levels = make_numbered_names(ctx, count_levels(shape, j));
    }
    if (shape->n_classes > 0) {
        schema.task = FM_CLASSIFICATION;
        schema.n_classes = shape->n_classes;
        schema.classes = make_numbered_names(ctx, shape->n_classes);
    }
    return schema;
}

static void choose_test(fm_context *ctx, const test_ensemble_shape *shape, uint64_t *state,
                        fm_node *node)
{
    int32_t middle = shape->n_thresholds / 2;

    node->feature = draw_integer(state, count_features(shape));
    node->default_left = draw_integer(state, 2);
    node->threshold =
        draw_integer(state, 50) == 0 ? INFINITY : draw_integer(state, shape->n_thresholds) - middle;
    node->gain = 1 + draw_integer(state, 100);

    int32_t n_levels = count_levels(shape, node->feature);
    int32_t *levels = n_levels > 0 ? FM_NEW(ctx, int32_t, n_levels + 1) : NULL;
    for (int32_t level = FM_UNSEEN; levels && level < n_levels; level++)
        if (draw_integer(state, 2))
            levels[node->n_levels++] = level;
    node->levels = levels;
}

static fm_tree make_tree(fm_context *ctx, const test_ensemble_shape *shape, int32_t n_leaves,
                         uint64_t *state)
{
    int32_t width = shape->averaged && shape->n_classes > 2 ? shape->n_classes : 1, n_nodes = 1;
    fm_node *nodes = FM_ZEROS(ctx, fm_node, 2 * (size_t)n_leaves);
    double *values = FM_ZEROS(ctx, double, 2 * (size_t)n_leaves * width);

    nodes[0].feature = FM_LEAF;
    while (n_nodes < 2 * n_leaves - 1) {
        fm_node *node = &nodes[n_nodes - 1 -
                               draw_integer(state, shape->is_chain ? FM_MIN(2, n_nodes) : n_nodes)];

        if (node->feature != FM_LEAF)
            continue;
        choose_test(ctx, shape, state, node);
        node->right = n_nodes++;
        node->left = n_nodes++;
        nodes[node->left].feature = nodes[node->right].feature = FM_LEAF;
    }
    for (int32_t i = n_nodes - 1; i >= 0; i--) {
        fm_node *node = &nodes[i];

        node->cover = node->feature == FM_LEAF ? 1 + draw_integer(state, 50)
                                               : nodes[node->left].cover + nodes[node->right].cover;
        node->n_rows = 2 * node->cover;
        node->impurity = draw_integer(state, 100);
        for (int part = 0; width > 1 && part < 2; part++)
            values[i * width + draw_integer(state, width)] += 0.5;
        if (width == 1)
            values[i] = draw_integer(state, 1000001) / 1e6;
    }
    return (fm_tree){n_nodes, nodes, width, values};
}

const test_ensemble *test_make_random_ensemble(fm_context *ctx, const test_ensemble_shape *shape,
                                               uint64_t seed)
{
    test_ensemble *ensemble = FM_ZEROS(ctx, test_ensemble, 1);
    double *base = FM_ZEROS(ctx, double, shape->n_classes + 1);

    ensemble->schema = make_schema(ctx, shape);
    ensemble->spec = (fm_ensemble_spec){.schema = &ensemble->schema,
                                        .averaged = shape->averaged,
                                        .base = base,
                                        .omit_node_stats = shape->omit_node_stats};
    if (!shape->averaged && shape->n_classes > 0)
        ensemble->spec.link = FM_LINK_LOGIT;
    for (int32_t k = 0; !shape->averaged && k <= shape->n_classes; k++)
        base[k] = -0.3 * (k + 1);

    fm_writer *out =
        fm_model_begin(ctx, &(fm_model_header){"boosting", &ensemble->schema, "{}", 0, 0});
    fm_ensemble_writer *writer = fm_ensemble_begin(ctx, &ensemble->spec, shape->n_trees);
    ensemble->trees = FM_NEW(ctx, fm_tree, shape->n_trees);
    for (int32_t t = 0; t < shape->n_trees; t++) {
        int32_t n_leaves = t == 0 ? shape->max_leaves : 1 + draw_integer(&seed, shape->max_leaves);

        ensemble->trees[t] = make_tree(ctx, shape, n_leaves, &seed);
        fm_ensemble_set_tree(ctx, writer, t, &ensemble->trees[t]);
    }
    fm_ensemble_write(writer, shape->n_trees, out);
    ensemble->bytes = fm_model_finish(out, &fm_ensemble_kind, true);
    return ensemble;
}

double *test_make_ensemble_rows(fm_context *ctx, const test_ensemble_shape *shape, size_t n_rows,
                                uint64_t seed)
{
    size_t n_features = count_features(shape);
    double *x = FM_NEW_2D(ctx, double, n_rows, n_features);

    for (size_t i = 0; i < n_rows * n_features; i++) {
        int32_t n_levels = count_levels(shape, (int32_t)(i % n_features));

        if (draw_integer(&seed, 10) == 0)
            x[i] = NAN;
        else if (n_levels > 0)
            x[i] = draw_integer(&seed, n_levels + 1) - 1;
        else
            x[i] =
                (draw_integer(&seed, 2 * shape->n_thresholds + 5) - shape->n_thresholds - 2) / 2.0;
    }
    return x;
}
