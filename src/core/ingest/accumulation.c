/*
 * Decides when a single-pass learner can do without the rows. An accumulator needs every column to
 * be numbers or a small category, which only the values show. So a collector defers accumulation:
 * it stores its first rows, and accumulates once they are many and no column needs them.
 */
#include "core/ingest/collector.h"
#include "core/ingest/inference.h"

#define MIN_DEFERRED_ROWS 256
/*
 * The rows may take this much, and more per level of the largest category: in sorted rows, many
 * levels so far suggest that more will follow.
 */
#define BASE_DEFERRED_BYTES ((size_t)2 << 20)
#define DEFERRED_BYTES_PER_LEVEL ((size_t)128 << 10)
/* With this fraction of the memory budget in use, as by many groups, MIN_DEFERRED_ROWS suffice. */
#define MAX_BUDGET_FRACTION (1.0 / 32)
#define CRITICAL_BUDGET_FRACTION (1.0 / 4) /* and with this, one block does */
#define MIN_LEVEL_GROWTH 1.25 /* of an unsettled category, while the row count doubles */

static const char *const content_reasons[] = {[FM_HOLDS_NUMBERS] = "its text values are numbers",
                                              [FM_HOLDS_TIMESTAMPS] = "its text values are dates",
                                              [FM_HOLDS_PROSE] = "it holds prose",
                                              [FM_HOLDS_IDENTIFIERS] = "its values rarely repeat"};

static const char *find_category_reason(fm_context *ctx, const fm_collector *collector,
                                        int32_t input, bool is_partial)
{
    const fm_layout *layout = collector->layout;
    const fm_column_state *state = &collector->inputs[input];
    if (state->has_overflowed || state->levels.count > layout->max_categories)
        return "it has more distinct values than \"max_categories\"";
    if (collector->has_fixed_roles)
        return !is_partial && layout->inputs[input].encoding == FM_ENCODE_AUTO &&
                       fm_are_all_distinct(state->n_values, state->levels.count)
                   ? content_reasons[FM_HOLDS_IDENTIFIERS]
                   : NULL;
    const char **levels = FM_NEW(ctx, const char *, state->levels.count);
    for (int32_t level = 0; level < state->levels.count; level++)
        levels[level] = state->levels.items[level].bytes;
    fm_feature feature = fm_describe_input(layout, input);
    feature.n_levels = state->levels.count;
    feature.levels = levels;
    const fm_content content =
        fm_infer_content(ctx, &layout->config->options, &feature, state->n_values);
    /* Labels that repeat in the whole table need not repeat in a part of it. */
    const bool is_inconclusive =
        is_partial && (content == FM_HOLDS_IDENTIFIERS ||
                       (content == FM_HOLDS_PROSE && state->n_values <= FM_MAX_SMALL_SAMPLE));
    const char *reason = is_inconclusive ? NULL : content_reasons[content];
    if (!reason && fm_feature_needs_stage(layout, feature))
        reason = "its categories are encoded";
    fm_free(ctx, levels);
    return reason;
}

static fm_row_requirement find_requirement(fm_context *ctx, const fm_collector *collector,
                                           bool is_partial)
{
    const fm_layout *layout = collector->layout;
    if (layout->row_requirement.column)
        return layout->row_requirement;
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        const char *reason =
            layout->inputs[i].role == FM_CATEGORY
                ? find_category_reason(ctx, collector, i, is_partial)
            : collector->inputs[i].has_overflowed || collector->inputs[i].is_by_reference
                ? "its arrays are read as tags"
                : NULL;
        if (reason)
            return (fm_row_requirement){fm_get_input_column(layout, i)->name, reason};
    }
    return (fm_row_requirement){0};
}

fm_row_requirement fm_collector_find_row_requirement(fm_context *ctx, const fm_collector *collector)
{
    return find_requirement(ctx, collector, false);
}

fm_row_requirement fm_collector_find_partial_requirement(fm_context *ctx,
                                                         const fm_collector *collector)
{
    return find_requirement(ctx, collector, true);
}

void fm_collector_check_accumulated(fm_context *ctx, const fm_collector *collector)
{
    const fm_row_requirement requirement = fm_collector_find_row_requirement(ctx, collector);
    FM_ASSERT(requirement.column || !collector->has_overflowed);
    if (requirement.column)
        fm_fail(ctx, FM_DATA_EXCEPTION,
                "Choose its encoding with the option \"encode\", leave it out with \"exclude\", or "
                "use ml_fit(), which can read the rows again.",
                "column \"%s\" needs rows that were already summarized: %s", requirement.column,
                requirement.reason);
}

static size_t measure_deferred_rows(const fm_collector *collector)
{
    return collector->n_rows * (collector->stride + 1) * sizeof(double);
}

/*
 * A category is unsettled if it has no value yet, as a column that was added to a table later. It
 * also is if it gains levels, as in sorted rows, fast enough to exceed max_categories while the
 * rows are within CRITICAL_BUDGET_FRACTION.
 */
static void check_level_growth(fm_collector *collector)
{
    const fm_layout *layout = collector->layout;
    const double min_levels =
        layout->max_categories * (double)measure_deferred_rows(collector) /
        (CRITICAL_BUDGET_FRACTION * (double)collector->ctx->platform->memory_limit);
    collector->next_growth_check_rows = 2 * collector->n_rows;
    collector->has_unsettled_category = false;
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        fm_column_state *input = &collector->inputs[i];
        const int32_t n_levels = input->levels.count;
        const bool is_growing =
            n_levels > MIN_LEVEL_GROWTH * input->n_levels_at_growth_check && n_levels >= min_levels;
        collector->has_unsettled_category |=
            layout->inputs[i].role == FM_CATEGORY && (!input->n_values || is_growing);
        input->n_levels_at_growth_check = n_levels;
    }
}

static bool has_deferred_enough(const fm_collector *collector, bool is_refitted)
{
    const fm_context *ctx = collector->ctx;
    const double used_fraction =
        1 - (double)fm_get_available_memory(ctx) / (double)ctx->platform->memory_limit;
    if (collector->n_rows < MIN_DEFERRED_ROWS ||
        (collector->has_unsettled_category && !is_refitted))
        return used_fraction > CRITICAL_BUDGET_FRACTION;
    int32_t max_levels = 0;
    for (int32_t i = 0; i < collector->layout->n_inputs; i++)
        max_levels = FM_MAX(max_levels, collector->inputs[i].levels.count);
    return is_refitted || used_fraction > MAX_BUDGET_FRACTION ||
           measure_deferred_rows(collector) >=
               BASE_DEFERRED_BYTES + (size_t)max_levels * DEFERRED_BYTES_PER_LEVEL;
}

void fm_collector_review_deferral(fm_collector *collector, bool is_refitted)
{
    if (!collector->defers_accumulation || collector->has_unknown_width || collector->has_failed ||
        collector->n_rows < FM_MAX(collector->next_review_rows, 1))
        return;
    if (collector->n_rows >= collector->next_growth_check_rows)
        check_level_growth(collector);
    if (!has_deferred_enough(collector, is_refitted))
        return;
    collector->next_review_rows = 2 * collector->n_rows;
    if (!fm_collector_find_row_requirement(collector->ctx, collector).column)
        fm_collector_end_deferral(collector);
}
