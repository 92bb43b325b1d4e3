/* Serializes, loads, scores and summarizes k-nearest-neighbors models. */
#include "core/algorithms/neighbors/model.h"

#include <float.h>
#include <string.h>

#include "core/algorithms/neighbors/inverted_index.h"

#define BATCH_QUERIES 384         /* queries per pass over the training rows */
#define MAX_BATCH_ELEMENTS 262144 /* limit on a batch's coordinates and heap entries */

typedef struct knn_model {
    fm_neighbors_params params;
    fm_metric_space space;
    const double *targets;
    const double *weights;   /* NULL if all are 1 */
    const char *const *keys; /* NULL without the option "key" */
    const bool *is_key_null;
    /* Exactly one of these is not NULL. */
    const fm_kd_tree *tree;
    const fm_brute_force *brute_force;
    const fm_inverted_index *inverted_index; /* space.rows is then NULL */
} knn_model;

static void put_column(fm_writer *out, const char *name, const double *values,
                       const uint32_t *order, size_t count)
{
    double *stored = fm_put_zeros(out, name, FM_F64, count);
    for (size_t i = 0; i < count; i++) {
        stored[i] = values[order ? order[i] : i];
        if (i % 65536 == 0)
            fm_check_interrupts(fm_writer_get_context(out));
    }
}

static void put_keys(fm_context *ctx, fm_writer *out, const char *const *keys,
                     const uint32_t *order, size_t count)
{
    const char **texts = FM_NEW(ctx, const char *, count);
    bool *is_null = fm_put_zeros(out, "neighbors.is_key_null", FM_BOOL, count);
    for (size_t i = 0; i < count; i++) {
        const char *key = keys[order ? order[i] : i];
        is_null[i] = !key;
        texts[i] = key ? key : "";
    }
    fm_put_texts(out, "neighbors.keys", texts, count);
}

static bool has_sparse_features(const fm_design *design)
{
    for (int32_t f = 0; f < design->n_features; f++)
        if (design->features[f].role == FM_SPARSE)
            return true;
    return false;
}

void fm_neighbors_write(fm_context *ctx, fm_writer *out, const fm_design *design,
                        const fm_block *rows, const char *const *keys,
                        const fm_neighbors_params *params)
{
    FM_ASSERT(params->k >= 1 && params->k <= rows->n_rows);
    const bool is_sparse = has_sparse_features(design);
    const fm_metric_space space =
        is_sparse
            ? (fm_metric_space){design,     params->p,       params->cosine,
                                .scale = 1, .rows = rows->x, .n_rows = rows->n_rows}
            : fm_metric_space_new(ctx, design, params->p, params->cosine, rows->x, rows->n_rows);
    const uint32_t *order =
        !is_sparse && fm_should_use_kd_tree(&space) ? fm_kd_tree_order_rows(ctx, &space) : NULL;

    fm_design_write(out, design);
    fm_put_integer(out, "neighbors.k", (int64_t)params->k);
    fm_put_number(out, "neighbors.p", params->p);
    fm_put_bool(out, "neighbors.cosine", params->cosine);
    fm_put_bool(out, "neighbors.by_distance", params->by_distance);
    fm_put_number(out, "neighbors.unit", space.scale);
    put_column(out, "neighbors.targets", rows->y, order, rows->n_rows);
    if (rows->w)
        put_column(out, "neighbors.weights", rows->w, order, rows->n_rows);
    if (keys)
        put_keys(ctx, out, keys, order, rows->n_rows);
    if (is_sparse)
        fm_inverted_index_write(ctx, out, &space);
    else
        fm_put_rows(out, "neighbors.rows", design, rows, order, rows->n_rows);
}

static size_t load_targets(const fm_model *model, knn_model *knn)
{
    const fm_reader *in = &model->fields;
    size_t n_rows;
    fm_get_array_and_count(in, "neighbors.targets", FM_F64, &n_rows);
    knn->targets = fm_get_finite_array(in, "neighbors.targets", n_rows);
    if (fm_find_field(in, "neighbors.weights"))
        knn->weights = fm_get_finite_array(in, "neighbors.weights", n_rows);

    bool classes_valid = true, weights_valid = true;
    for (size_t i = 0; i < n_rows; i++) {
        if (model->schema.task == FM_CLASSIFICATION)
            classes_valid &= knn->targets[i] >= 0 && knn->targets[i] < model->schema.n_classes;
        if (knn->weights)
            weights_valid &= knn->weights[i] > 0;
    }
    fm_check_field(in, classes_valid, "neighbors.targets");
    fm_check_field(in, weights_valid, "neighbors.weights");
    return n_rows;
}

static void load_knn_model(fm_context *ctx, fm_model *model)
{
    const fm_reader *in = &model->fields;
    fm_check_field(in, model->schema.task != FM_TRANSFORMATION, "kind");
    const fm_design *design = fm_design_read(in, &model->schema);
    knn_model *knn = FM_ZEROS(ctx, knn_model, 1);
    size_t n_rows = load_targets(model, knn), n_keys;
    if (fm_find_field(in, "neighbors.keys")) {
        knn->keys = fm_get_texts(in, "neighbors.keys", &n_keys);
        fm_check_field(in, n_keys == n_rows, "neighbors.keys");
        knn->is_key_null = fm_get_array(in, "neighbors.is_key_null", FM_BOOL, n_rows);
    }
    knn->params =
        (fm_neighbors_params){.k = (size_t)fm_get_integer(
                                  in, "neighbors.k", 1, (int64_t)FM_MIN(n_rows, FM_MAX_NEIGHBORS)),
                              .p = *fm_get_finite_array(in, "neighbors.p", 1),
                              .cosine = fm_get_bool(in, "neighbors.cosine"),
                              .by_distance = fm_get_bool(in, "neighbors.by_distance")};
    fm_check_field(in, knn->params.cosine ? knn->params.p == 2 : knn->params.p >= 1, "neighbors.p");
    knn->space = (fm_metric_space){.design = design,
                                   .p = knn->params.p,
                                   .cosine = knn->params.cosine,
                                   .n_dims = (size_t)design->n_terms + knn->params.cosine,
                                   .scale = *fm_get_finite_array(in, "neighbors.unit", 1),
                                   .n_rows = n_rows};
    fm_check_field(in, knn->space.scale > 0, "neighbors.unit");

    double n_dims = (double)knn->space.n_dims, k = (double)knn->params.k;
    const bool is_sparse = has_sparse_features(design);
    if (!is_sparse)
        knn->space.rows = fm_get_rows(in, "neighbors.rows", design, n_rows);
    if (is_sparse) {
        knn->inverted_index = fm_inverted_index_read(in, &knn->space);
        model->row_cost = fm_inverted_index_estimate_cost(knn->inverted_index);
    } else if (fm_should_use_kd_tree(&knn->space)) {
        knn->tree = fm_kd_tree_new(ctx, &knn->space);
        model->row_cost = 22 * (k + 4) * exp2(n_dims / 1.5);
    } else {
        knn->brute_force = fm_brute_force_new(ctx, &knn->space);
        model->row_cost = (n_dims + 4) * ((double)n_rows / 50 + 10 * k);
    }
    model->decision_is_probability = model->schema.task == FM_CLASSIFICATION;
    model->body = knn;
}

/* Writes the `k` neighbors of each encoded row to `nearest`, nearest first. */
static void search_neighbors(fm_context *ctx, const knn_model *knn, const double *x, size_t stride,
                             size_t n_rows, size_t k, fm_keyed_index *nearest)
{
    fm_neighbor_heap_clear(nearest, n_rows * k);
    if (knn->inverted_index) {
        fm_inverted_index_search(ctx, knn->inverted_index, x, stride, n_rows, k, nearest);
    } else {
        double *points = fm_alloc(ctx, n_rows, knn->space.n_dims * sizeof(double));
        fm_transform_to_points(ctx, &knn->space, x, stride, n_rows, points);
        if (knn->tree)
            fm_kd_tree_search(ctx, knn->tree, points, n_rows, k, nearest);
        else
            fm_brute_force_search(ctx, knn->brute_force, points, n_rows, k, nearest);
        fm_free(ctx, points);
    }
    for (size_t i = 0; i < n_rows; i++) {
        for (size_t rank = 0; rank < k; rank++)
            __builtin_prefetch(knn->targets + nearest[i * k + rank].index);
        fm_neighbor_heap_sort(nearest + i * k, k);
        fm_check_interrupts(ctx);
    }
}

/*
 * Inverse-distance weights are relative to the nearest neighbor. If its distance is 0, only
 * neighbors at distance 0 have a nonzero weight.
 */
static inline double compute_vote_weight(const knn_model *knn, const fm_keyed_index *nearest,
                                         size_t rank)
{
    double weight = knn->weights ? knn->weights[nearest[rank].index] : 1;
    if (!knn->params.by_distance || nearest[rank].key == nearest[0].key)
        return weight;
    double ratio = nearest[0].key / nearest[rank].key;
    return weight * (knn->params.p == 2 && !knn->params.cosine ? sqrt(ratio) : ratio);
}

/* Writes the weighted mean of the neighbors' targets, or each class's weighted fraction. */
static void aggregate_votes(const fm_model *model, const fm_keyed_index *nearest, double *out)
{
    const knn_model *knn = model->body;
    double max_weight = knn->weights ? DBL_MIN : 1, total = 0;
    for (size_t rank = 0; knn->weights && rank < knn->params.k; rank++)
        max_weight = fmax(max_weight, compute_vote_weight(knn, nearest, rank));
    memset(out, 0, (size_t)model->n_responses * sizeof *out);
    for (size_t rank = 0; rank < knn->params.k; rank++) {
        /* A power of two below 1 / FM_MAX_NEIGHBORS keeps the sums finite without rounding. */
        double weight = compute_vote_weight(knn, nearest, rank) / max_weight * 0x1p-17;
        double target = knn->targets[nearest[rank].index];
        if (model->schema.task == FM_CLASSIFICATION)
            out[(size_t)target] += weight;
        else
            *out += weight * target;
        total += weight;
    }
    for (int32_t i = 0; i < model->n_responses; i++)
        out[i] /= total;
}

/* Computes FM_RESPONSE by one search, for models that have the same rows and metric. */
static void predict_with_shared_search(fm_context *ctx, const fm_model *const *models,
                                       size_t n_models, const double *x, size_t stride,
                                       size_t n_rows, double *const *out)
{
    FM_ASSERT(n_models > 0);
    const knn_model *knn = models[0]->body;
    size_t k = 0;
    for (size_t m = 0; m < n_models; m++)
        k = FM_MAX(k, ((const knn_model *)models[m]->body)->params.k);
    size_t batch = FM_MIN(BATCH_QUERIES, MAX_BATCH_ELEMENTS / (knn->space.n_dims + k) + 1);
    fm_keyed_index *nearest = FM_NEW(ctx, fm_keyed_index, FM_MIN(batch, n_rows) * k);
    for (size_t first = 0; first < n_rows; first += batch) {
        size_t count = FM_MIN(batch, n_rows - first);
        search_neighbors(ctx, knn, x + first * stride, stride, count, k, nearest);
        for (size_t m = 0; m < n_models; m++) {
            size_t width = (size_t)models[m]->n_responses;
            for (size_t i = 0; i < count; i++)
                aggregate_votes(models[m], nearest + i * k, out[m] + (first + i) * width);
            fm_check_interrupts(ctx);
        }
    }
    fm_free(ctx, nearest);
}

/* There is no margin, so a class's decision value is its probability. */
static void score_rows(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                       size_t n_rows, fm_output output, double *out)
{
    if (fm_get_output_width(model, output) == model->n_responses) {
        predict_with_shared_search(ctx, &model, 1, x, stride, n_rows, &out);
        return;
    }
    double *probabilities = FM_NEW(ctx, double, 2 * n_rows);
    predict_with_shared_search(ctx, &model, 1, x, stride, n_rows, &probabilities);
    for (size_t i = 0; i < n_rows; i++)
        out[i] = probabilities[2 * i + 1];
}

static bool are_arrays_equal(const double *a, const double *b, size_t count)
{
    return memcmp(a, b, count * sizeof(double)) == 0;
}

static bool have_equal_fields(const fm_model *first, const fm_model *second, const char *name,
                              size_t element_size)
{
    const fm_field *a = fm_find_field(&first->fields, name);
    const fm_field *b = fm_find_field(&second->fields, name);
    if (!a || !b)
        return a == b;
    return a->count == b->count && memcmp(a->data, b->data, a->count * element_size) == 0;
}

static bool have_same_space(const fm_model *first, const fm_model *second)
{
    const fm_metric_space *a = &((const knn_model *)first->body)->space;
    const fm_metric_space *b = &((const knn_model *)second->body)->space;
    size_t n_terms = (size_t)a->design->n_terms;
    return a->p == b->p && a->cosine == b->cosine && a->n_dims == b->n_dims &&
           a->n_rows == b->n_rows && a->design->n_features == b->design->n_features &&
           are_arrays_equal(a->design->mean, b->design->mean, n_terms) &&
           are_arrays_equal(a->design->center, b->design->center, n_terms) &&
           are_arrays_equal(a->design->scale, b->design->scale, n_terms) &&
           have_equal_fields(first, second, "neighbors.rows", sizeof(double)) &&
           have_equal_fields(first, second, "neighbors.starts", sizeof(int32_t)) &&
           have_equal_fields(first, second, "neighbors.posting_rows", sizeof(int32_t)) &&
           have_equal_fields(first, second, "neighbors.posting_values", sizeof(float));
}

static bool score_models(fm_context *ctx, const fm_model *const *models, size_t n_models,
                         const double *x, size_t stride, size_t n_rows, double *const *out)
{
    fm_mark mark = fm_get_mark(ctx);
    bool *scored = FM_ZEROS(ctx, bool, n_models);
    const fm_model **group = FM_NEW(ctx, const fm_model *, n_models);
    double **group_out = FM_NEW(ctx, double *, n_models);
    for (size_t first = 0; first < n_models; first++) {
        if (scored[first])
            continue;
        size_t group_size = 0;
        for (size_t m = first; m < n_models; m++) {
            if (m == first || (!scored[m] && have_same_space(models[first], models[m]))) {
                scored[m] = true;
                group[group_size] = models[m];
                group_out[group_size++] = out[m];
            }
            fm_check_interrupts(ctx);
        }
        predict_with_shared_search(ctx, group, group_size, x, stride, n_rows, group_out);
    }
    fm_release_to_mark(ctx, mark);
    return true;
}

static void write_summary(const fm_model *model, fm_text *out)
{
    const knn_model *knn = model->body;
    const fm_neighbors_params *params = &knn->params;
    const char *metric = params->cosine   ? "cosine"
                         : params->p == 2 ? "Euclidean"
                         : params->p == 1 ? "Manhattan"
                                          : fm_format(out->ctx, "Minkowski, p = %g", params->p);
    fm_text_printf(out, "Neighbours: %zu of %zu stored rows\n", params->k, knn->space.n_rows);
    size_t n_terms = (size_t)knn->space.design->n_terms;
    for (int32_t f = 0; f < model->schema.n_features; f++)
        if (model->schema.features[f].role == FM_SPARSE)
            n_terms += (size_t)model->schema.features[f].n_levels;
    fm_text_printf(out, "Distance:   %s, over %zu terms\n", metric, n_terms);
    fm_text_printf(out, "Votes:      %s\n",
                   params->by_distance ? "by inverse distance" : "uniform");
    fm_text_printf(out, "Search:     exact, by %s\n",
                   knn->tree          ? "k-d tree"
                   : knn->brute_force ? "scan"
                                      : "inverted index");
}

const fm_model_kind fm_neighbors_kind = {.name = "neighbors",
                                         .accepts_sparse = true,
                                         .load = load_knn_model,
                                         .score = score_rows,
                                         .summarize = write_summary,
                                         .score_models = score_models};

fm_json fm_find_neighbors(fm_context *ctx, const fm_model *model, const double *x, bool with_keys)
{
    const fm_model *estimator = fm_model_require_estimator(
        ctx, model, &fm_neighbors_kind, "ml_neighbors", "Train the model with ml_train_knn().");
    const double *const *stage_rows = fm_model_trace_row(ctx, model, x);
    x = stage_rows[model->n_stages];
    const knn_model *knn = estimator->body;
    if (with_keys && !knn->keys)
        fm_fail(
            ctx, FM_INVALID_PARAMETER,
            "Train the model with an option such as '{\"key\": \"id\"}', or omit the third "
            "argument.",
            "ml_neighbors cannot return keys, since the model was trained without option \"key\"");
    fm_keyed_index *nearest = FM_NEW(ctx, fm_keyed_index, knn->params.k);
    search_neighbors(ctx, knn, x, (size_t)estimator->schema.n_features, 1, knn->params.k, nearest);

    const fm_schema *schema = &estimator->schema;
    fm_feature target = {.role = FM_NUMBER, .source_type = schema->target_source_type};
    fm_json rows = FM_ARRAY;
    for (size_t rank = 0; rank < knn->params.k; rank++) {
        const uint32_t row = nearest[rank].index;
        double value = knn->targets[row];
        /* The stored targets are detrended, so this moves them to the time of `x`. */
        for (size_t i = model->n_stages; schema->task == FM_REGRESSION && i-- > 0;)
            if (model->stages[i].adjusts_scores)
                model->stages[i].transformer->adjust_scores(&model->stages[i], stage_rows[i],
                                                            stage_rows[i + 1], &value);
        FM_ADD_ROW(ctx, &rows, fm_json_make_number((double)rank + 1),
                   fm_json_make_number(fm_convert_key_to_distance(&knn->space, nearest[rank].key)),
                   fm_json_make_text(schema->task == FM_CLASSIFICATION
                                         ? schema->classes[(size_t)value]
                                         : fm_format_feature_value(ctx, &target, value)));
        if (with_keys)
            fm_json_push(ctx, &rows.items[rank],
                         fm_json_make_text(knn->is_key_null[row] ? NULL : knn->keys[row]));
        fm_check_interrupts(ctx);
    }
    return rows;
}
