/* The features that a layout's inputs give before any row is read, and whether they need the rows.
 */
#include "core/ingest/encode_option.h"
#include "core/train/stages.h"

fm_feature fm_describe_input(const fm_layout *layout, int32_t input)
{
    const fm_column *column = fm_get_input_column(layout, input);
    const fm_role role = layout->inputs[input].role;
    static const fm_encoding container_encodings[] = {[FM_CONTAINER_LIST] = FM_ENCODE_TAGS,
                                                      [FM_CONTAINER_JSON] = FM_ENCODE_JSON,
                                                      [FM_CONTAINER_SPARSE] = FM_ENCODE_NUMBER};
    return (fm_feature){.name = column->name,
                        .column = column->name,
                        .role = role,
                        .source_type = column->source_type,
                        .n_levels = layout->inputs[input].ordinal_levels.count,
                        .encoding = column->container ? container_encodings[column->container]
                                                      : layout->inputs[input].encoding,
                        .is_key = role == FM_CATEGORY && column->is_key,
                        .is_parsed = column->is_prose,
                        .is_localized =
                            role == FM_NUMBER && column->has_time_zone && layout->time_zone};
}

bool fm_feature_needs_stage(const fm_layout *layout, fm_feature feature)
{
    return fm_needs_any_stage(
        layout->config, &(fm_schema){.n_features = 1, .features = &feature, .task = layout->task});
}

fm_row_requirement fm_layout_find_row_requirement(const fm_layout *layout)
{
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        const fm_feature feature = fm_describe_input(layout, i);
        const bool is_category = feature.role == FM_CATEGORY;
        if (feature.role == FM_NUMBER && feature.source_type != FM_SOURCE_TIMESTAMP)
            continue;
        if (fm_is_reference_role(feature.role))
            return (fm_row_requirement){feature.name, "its features depend on its values"};
        if ((is_category && feature.encoding && !fm_is_level_encoding(feature.encoding)) ||
            fm_feature_needs_stage(layout, feature))
            return (fm_row_requirement){feature.name, "its encoding is computed from the rows"};
    }
    return (fm_row_requirement){0};
}

void fm_fail_no_features(fm_context *ctx, fm_error_code code, const fm_omitted_column *omitted,
                         int32_t n_omitted)
{
    fm_text detail = fm_text_new(ctx);
    for (int32_t i = 0; i < n_omitted; i++)
        fm_text_printf(&detail, "%sColumn \"%s\" is left out: %s.", i ? "\n" : "", omitted[i].name,
                       omitted[i].reason);
    fm_fail_detail(ctx, code, "there are no features to train on", n_omitted ? detail.chars : NULL,
                   n_omitted
                       ? "To use such a column, name it in the option \"features\" or "
                         "\"encode\", or cast it in a view."
                       : "Pass at least one column besides the target, and do not exclude it.");
}
