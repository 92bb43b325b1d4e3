/* Finishing a collector: sorts its levels and classes, builds the schema, and trains a model. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "core/data/store.h"
#include "core/ingest/collector.h"
#include "core/ingest/inference.h"

#define MAX_FRACTIONAL_CLASSES 20

typedef struct schema_builder {
    fm_context *ctx;
    fm_collector *collector;
    fm_schema *schema;
    fm_renumbering *renumbering;
    const char *positive_class_notice;
} schema_builder;

/* Returns the sorted labels, and sets *new_codes to the map from old codes to sorted ones. */
static const char **sort_labels(fm_context *ctx, const fm_levels *levels, int32_t **new_codes)
{
    const int32_t *order = fm_levels_sort_codes(ctx, levels);
    const char **labels = FM_NEW(ctx, const char *, levels->count);
    *new_codes = FM_NEW(ctx, int32_t, levels->count);
    for (int32_t index = 0; index < levels->count; index++) {
        labels[index] = levels->items[order[index]].bytes;
        (*new_codes)[order[index]] = index;
    }
    return labels;
}

static void omit_null_array(const schema_builder *builder, const fm_column *column)
{
    fm_schema *schema = builder->schema;
    const fm_options *options = &builder->collector->layout->config->options;
    if (fm_is_requested_feature(options, &(fm_feature){.name = column->name}) ||
        fm_json_get(fm_option_get_value(options, "encode"), column->name))
        fm_fail(builder->ctx, FM_DATA_EXCEPTION, "Remove it from the options.",
                "array column \"%s\" is NULL in every row", column->name);
    fm_omitted_column *omitted = FM_NEW(builder->ctx, fm_omitted_column, schema->n_omitted + 1);
    memcpy(omitted, schema->omitted, schema->n_omitted * sizeof *omitted);
    omitted[schema->n_omitted++] = (fm_omitted_column){column->name, "it is NULL in every row"};
    schema->omitted = omitted;
}

static void describe_features(const schema_builder *builder)
{
    const fm_collector *collector = builder->collector;
    const fm_layout *layout = collector->layout;
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        const fm_column *column = fm_get_input_column(layout, i);
        const fm_column_state *observed = &collector->inputs[i];
        if (!observed->width) {
            omit_null_array(builder, column);
            continue;
        }
        fm_feature *feature = &builder->schema->features[observed->first_feature];
        for (int32_t element = 1;
             column->is_array && feature->role == FM_NUMBER && element <= observed->width;
             element++) {
            feature[element - 1].name = fm_format(builder->ctx, "%s[%d]", column->name, element);
            feature[element - 1].element = element;
        }
        int32_t *unused_codes;
        if (feature->role == FM_CATEGORY)
            feature->levels = sort_labels(builder->ctx, &observed->levels,
                                          &builder->renumbering->levels[observed->first_feature]);
        else if (feature->role == FM_ORDINAL)
            feature->levels =
                sort_labels(builder->ctx, &layout->inputs[i].ordinal_levels, &unused_codes);
        if (feature->role == FM_CATEGORY)
            feature->is_key = fm_is_key_feature(builder->ctx, feature);
    }
}

static bool has_target_value(const fm_collector *collector, double value)
{
    for (int32_t i = 0; i < collector->n_target_values; i++)
        if (collector->target_values[i] == value)
            return true;
    return false;
}

bool fm_collector_has_binary_target(const fm_collector *collector)
{
    return collector->n_target_values ==
           has_target_value(collector, 1) +
               (has_target_value(collector, 0) || has_target_value(collector, -1));
}

/* The class labels if the target's values lie in {0, 1} or in {-1, 1}; none for a regression. */
static fm_levels infer_binary_labels(const schema_builder *builder)
{
    const fm_collector *collector = builder->collector;
    if (fm_collector_has_binary_target(collector)) {
        bool has_zero = has_target_value(collector, 0),
             has_minus_one = has_target_value(collector, -1);
        const char *labels[] = {has_minus_one ? "-1" : "0", "1"};
        builder->renumbering->by_sign = true;
        return fm_levels_from_names(builder->ctx, labels + (!has_zero && !has_minus_one),
                                    collector->n_target_values);
    }
    if (builder->schema->target_source_type == FM_SOURCE_INTEGER &&
        collector->n_target_values >= 2 &&
        collector->n_target_values <= FM_MAX_AMBIGUOUS_TARGET_VALUES)
        fm_fail(builder->ctx, FM_DATA_EXCEPTION,
                "Add the option '{\"task\": \"classification\"}' or '{\"task\": \"regression\"}'.",
                "integer target \"%s\" has %d distinct values, so option \"task\" must say whether "
                "they are classes",
                builder->schema->target, collector->n_target_values);
    return (fm_levels){0};
}

/* The `observed` labels, with their codes unchanged, followed by the other `listed` ones. */
static fm_levels add_listed_classes(const schema_builder *builder, const fm_levels *observed,
                                    const fm_json *listed)
{
    const fm_layout *layout = builder->collector->layout;
    const fm_column *column = &layout->table.columns[layout->target];
    fm_column_state merged = {0};
    bool *is_listed = FM_ZEROS(builder->ctx, bool, observed->count + FM_MAX_CLASSES);
    if (listed->count > FM_MAX_CLASSES)
        fm_fail(builder->ctx, FM_LIMIT_EXCEEDED, "List fewer labels.",
                "option \"classes\" has more than %d labels", FM_MAX_CLASSES);
    for (const fm_level *level = observed->items; level < observed->items + observed->count;
         level++)
        fm_column_state_add_level(builder->ctx, &merged, column,
                                  (fm_bytes){level->bytes, level->length});
    for (uint32_t i = 0; i < listed->count; i++) {
        char buffer[FM_NUMBER_BUFFER_SIZE];
        const char *label = fm_canonicalize_label(
            column->source_type, fm_json_format_label(builder->ctx, &listed->items[i]), buffer);
        int32_t code = fm_levels_find_text(&merged.levels, label);
        if (code < 0)
            code = fm_column_state_add_level(builder->ctx, &merged, column,
                                             (fm_bytes){label, strlen(label)});
        is_listed[code] = true;
    }
    for (int32_t code = 0; code < observed->count; code++)
        if (!is_listed[code])
            fm_fail(builder->ctx, FM_DATA_EXCEPTION, "Add it to the list.",
                    "target \"%s\" has the label \"%s\", which option \"classes\" does not list",
                    column->name, observed->items[code].bytes);
    return merged.levels;
}

static bool is_positive_label(const char *label)
{
    return strcasecmp(label, "true") == 0 || strcasecmp(label, "yes") == 0 ||
           strcmp(label, "1") == 0;
}

/* For a binary target, gives the positive class the index 1. */
static void choose_positive_class(schema_builder *builder, const char **labels)
{
    fm_schema *schema = builder->schema;
    const fm_json *positive_option =
        fm_option_get_value(&builder->collector->layout->config->options, "positive");
    if (positive_option && schema->n_classes != 2)
        fm_fail(builder->ctx, FM_DATA_EXCEPTION,
                "Remove it, or make the target a comparison in a subquery.",
                "option \"positive\" does not apply to the %d classes of \"%s\"", schema->n_classes,
                schema->target);
    if (schema->n_classes != 2)
        return;
    if (positive_option)
        schema->positive_first = !fm_schema_find_training_class(
            builder->ctx, schema, fm_json_format_label(builder->ctx, positive_option));
    else if (is_positive_label(labels[0]) != is_positive_label(labels[1]))
        schema->positive_first = is_positive_label(labels[0]);
    else
        builder->positive_class_notice = fm_format(
            builder->ctx, "the positive class of \"%s\" is \"%s\"", schema->target, labels[1]);
    if (schema->positive_first) {
        const char *positive = labels[0];
        labels[0] = labels[1];
        labels[1] = positive;
        builder->renumbering->classes[0] ^= 1;
        builder->renumbering->classes[1] ^= 1;
    }
}

/*
 * Many fractional labels indicate a continuous target that was passed to a classifier by mistake.
 */
static void reject_continuous_target(const schema_builder *builder, const fm_levels *classes)
{
    if (builder->schema->target_source_type != FM_SOURCE_FLOAT ||
        classes->count <= MAX_FRACTIONAL_CLASSES)
        return;
    for (const fm_level *level = classes->items; level < classes->items + classes->count; level++)
        if (level->rank != floor(level->rank))
            fm_fail(builder->ctx, FM_DATA_EXCEPTION,
                    "To predict a value, use a regression learner. To treat each value as a "
                    "class, cast the target to text.",
                    "target \"%s\" is continuous, not categorical: it has %d distinct values, such "
                    "as %s",
                    builder->schema->target, classes->count, level->bytes);
}

static void describe_target(schema_builder *builder)
{
    const fm_layout *layout = builder->collector->layout;
    fm_schema *schema = builder->schema;
    schema->target = layout->target < 0 ? "" : layout->table.target;
    if (layout->target >= 0)
        schema->target_source_type = layout->table.columns[layout->target].source_type;
    fm_levels classes =
        layout->infers_task ? infer_binary_labels(builder) : builder->collector->classes.levels;
    const fm_json *listed = fm_option_get_value(&layout->config->options, "classes");
    if (listed)
        classes = add_listed_classes(builder, &classes, listed);
    else if (!fm_option_is_specified(&layout->config->options, "task"))
        reject_continuous_target(builder, &classes);
    if (!classes.count)
        return;
    if (classes.count == 1)
        fm_fail(builder->ctx, FM_DATA_EXCEPTION,
                layout->infers_task
                    ? "Train on rows of two classes, or set \"task\" to \"regression\"."
                    : "Train on rows of two classes, list them all in the option \"classes\", or "
                      "set \"on_error\" to \"null\" to skip such groups.",
                "target \"%s\" has only one class, \"%s\"", schema->target, classes.items[0].bytes);
    const char **labels = sort_labels(builder->ctx, &classes, &builder->renumbering->classes);
    schema->task = FM_CLASSIFICATION;
    schema->n_classes = classes.count;
    schema->classes = labels;
    choose_positive_class(builder, labels);
}

static bool has_renumbering(const schema_builder *builder)
{
    bool is_renumbered = builder->renumbering->classes != NULL;
    for (int32_t i = 0; i < builder->schema->n_features; i++)
        is_renumbered |= builder->renumbering->levels[i] != NULL;
    return is_renumbered;
}

static fm_collector_result build_result(schema_builder *builder)
{
    FM_ASSERT(builder->collector->n_buffered == 0);
    fm_context *ctx = builder->ctx;
    fm_collector *collector = builder->collector;
    const fm_train_config *config = collector->layout->config;
    fm_schema *schema = builder->schema =
        fm_memdup(ctx, fm_collector_update_schema(collector), 1, sizeof *schema);
    schema->features = fm_memdup(ctx, schema->features, schema->n_features, sizeof(fm_feature));
    schema->n_omitted = collector->layout->n_omitted;
    schema->omitted = collector->layout->omitted;
    schema->time_zone = collector->layout->time_zone;
    schema->rejects_unseen = fm_option_equals(&config->options, "unseen", "error");
    builder->renumbering = FM_ZEROS(ctx, fm_renumbering, 1);
    builder->renumbering->levels = FM_ZEROS(ctx, int32_t *, schema->n_features);
    describe_features(builder);
    if (!schema->n_features)
        fm_fail_no_features(ctx, FM_DATA_EXCEPTION, schema->omitted, schema->n_omitted);
    describe_target(builder);

    fm_collector_result collected = {.schema = schema,
                                     .positive_class_notice = builder->positive_class_notice,
                                     .accumulator_state = collector->accumulator_state};
    if (collector->accumulator_state && has_renumbering(builder)) {
        void *renumbered_state = config->accumulator->create(ctx, &config->options, schema);
        fm_code_maps maps = {(const int32_t *const *)builder->renumbering->levels,
                             builder->renumbering->classes};
        config->accumulator->merge(ctx, renumbered_state, schema, collector->accumulator_state,
                                   &maps);
        collected.accumulator_state = renumbered_state;
    }
    if (collector->data) {
        collected.data = fm_memdup(ctx, collector->data, 1, sizeof *collector->data);
        collected.data->schema = *schema;
        collected.data->n_skipped_rows = collector->n_skipped_rows;
        fm_store_renumber(ctx, collected.data, builder->renumbering);
    }
    return collected;
}

fm_collector_result fm_collector_finish(fm_context *ctx, fm_collector *collector)
{
    fm_collector_flush(collector);
    return build_result(&(schema_builder){.ctx = ctx, .collector = collector});
}

typedef struct train_job {
    schema_builder builder;
    bool keep_collector;
    fm_collector_result collected;
    fm_trained_model trained;
} train_job;

static void run_finish_step(fm_context *ctx, void *arg)
{
    train_job *job = arg;
    if (!job->builder.collector->data || job->builder.collector->has_overflowed)
        fm_collector_check_accumulated(ctx, job->builder.collector);
    job->collected = build_result(&job->builder);
}

static void run_train_step(fm_context *ctx, void *arg)
{
    train_job *job = arg;
    const fm_collector *collector = job->builder.collector;
    const fm_collector_result *rows = &job->collected;
    if (!rows->data) {
        job->trained = fm_train_from_accumulator(ctx, collector->layout->config, rows->schema,
                                                 rows->accumulator_state, collector->n_rows,
                                                 collector->n_skipped_rows);
        return;
    }
    const fm_dataset *data =
        fm_convert_collected_rows(ctx, collector->layout, rows->data, job->keep_collector);
    if (!job->keep_collector || data->store != rows->data->store)
        fm_store_mark_last_use(data);
    job->trained = fm_train(ctx, collector->layout->config, data, NULL);
}

/* Restores the collector's codes in the stored rows. Only regressions keep their collector. */
static void undo_renumbering(const schema_builder *builder, fm_dataset *data)
{
    for (int32_t feature = 0; feature < builder->schema->n_features; feature++) {
        const int32_t *new_codes = builder->renumbering->levels[feature];
        int32_t n_levels = new_codes ? builder->schema->features[feature].n_levels : 0;
        if (new_codes)
            builder->renumbering->levels[feature] = FM_NEW(builder->ctx, int32_t, n_levels);
        for (int32_t old_code = 0; old_code < n_levels; old_code++)
            builder->renumbering->levels[feature][new_codes[old_code]] = old_code;
    }
    fm_store_renumber(builder->ctx, data, builder->renumbering);
}

fm_trained_model fm_collector_train(fm_context *ctx, fm_collector *collector, bool keep_collector,
                                    const char **positive_class_notice)
{
    train_job job = {.builder = {.ctx = ctx, .collector = collector},
                     .keep_collector = keep_collector};
    *positive_class_notice = NULL;
    if (keep_collector)
        fm_collector_review_deferral(collector, true);
    fm_collector_flush(collector);
    if (!collector->n_rows || collector->has_failed ||
        !fm_run_suppressing_errors(ctx, collector->layout, run_finish_step, &job))
        return job.trained;
    if (fm_run_suppressing_errors(ctx, collector->layout, run_train_step, &job))
        *positive_class_notice = job.collected.positive_class_notice;
    if (keep_collector && job.collected.data)
        undo_renumbering(&job.builder, job.collected.data);
    return job.trained;
}
