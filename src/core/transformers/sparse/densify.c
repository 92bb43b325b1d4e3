/* Loading, applying and describing a densify stage. */
#include "core/transformers/sparse/densify.h"

#include <math.h>
#include <string.h>

#include "core/train/learner.h"

static bool has_unreadable_sparse_feature(const fm_train_config *config, const fm_schema *input)
{
    if (config->accepts_sparse)
        return false;
    for (int32_t f = 0; f < input->n_features; f++)
        if (input->features[f].role == FM_SPARSE)
            return true;
    return false;
}

/* Validates input->elements, and sets the slots. */
static void build_slots(fm_context *ctx, const fm_stage *stage, fm_densified_input *input)
{
    const int32_t dimension = stage->input->features[input->input].n_levels;
    for (int32_t k = 0; k < input->n_elements; k++) {
        const int32_t element = input->elements[k];
        fm_check_field(&stage->fields, element >= input->n_slots && element < dimension,
                       "elements");
        input->n_slots = element + 1;
    }
    uint16_t *slots = FM_ZEROS(ctx, uint16_t, input->n_slots);
    for (int32_t k = 0; k < input->n_elements; k++)
        slots[input->elements[k]] = (uint16_t)(k + 1);
    input->slots = slots;
}

static void load_densify(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    const fm_reference_list references = fm_list_references(ctx, stage->input);
    const size_t n_inputs = (size_t)references.count;
    size_t n_remaining;
    const int32_t *elements = fm_get_array_and_count(in, "elements", FM_I32, &n_remaining);
    const int32_t *sizes = fm_get_indexes(in, "sizes", n_inputs, 0, UINT16_MAX);
    const bool *null_indicators = fm_get_array(in, "null_indicators", FM_BOOL, n_inputs);
    stage->row_cost += 100 * (double)n_inputs + (double)n_remaining / 4;

    fm_densified_input *inputs = FM_NEW(ctx, fm_densified_input, n_inputs);
    for (size_t i = 0; i < n_inputs; i++) {
        const int32_t feature = references.features[i];
        fm_check_field(in, stage->input->features[feature].role == FM_SPARSE, "stages");
        fm_check_field(in, (size_t)sizes[i] <= n_remaining, "sizes");
        inputs[i] = (fm_densified_input){feature, sizes[i], elements, null_indicators[i]};
        build_slots(ctx, stage, &inputs[i]);
        elements += sizes[i];
        n_remaining -= (size_t)sizes[i];
        fm_check_interrupts(ctx);
    }
    fm_check_field(in, n_remaining == 0, "sizes");
    stage->body = fm_memdup(ctx, &(fm_densify){references.count, inputs}, 1, sizeof(fm_densify));
}

static void add_outputs(fm_output_builder *builder, const fm_densified_input *input)
{
    const fm_feature *source = &builder->stage->input->features[input->input];
    /* Standardizing would give a rare element more weight than a column. */
    fm_feature output = {.role = FM_NUMBER, .source_type = FM_SOURCE_FLOAT, .is_unscaled = true};
    for (int32_t k = 0; k < input->n_elements; k++) {
        const int32_t element = input->elements[k];
        output.name = source->levels
                          ? fm_format(builder->ctx, "%s=%s", source->name, source->levels[element])
                          : fm_format(builder->ctx, "%s[%d]", source->name, element + 1);
        fm_add_derived_output(builder, input->input, output);
    }
    if (input->has_null_indicator) {
        output.name = fm_format(builder->ctx, "%s is null", source->name);
        fm_add_derived_output(builder, input->input, output);
    }
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_densify *densify = stage->body;
    const fm_densified_input *next = densify->inputs;
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        if (stage->input->features[f].role == FM_SPARSE)
            add_outputs(&builder, next++);
        else
            fm_add_passthrough_output(&builder, f);
    }
    return fm_finish_outputs(&builder);
}

static void densify_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                         size_t n_rows, double *out)
{
    const fm_densify *densify = stage->body;
    const size_t width = (size_t)stage->output.schema.n_features;
    for (size_t row = 0; row < n_rows; row++, x += stride, out += width) {
        fm_stage_copy_passthrough(stage, x, out);
        for (int32_t i = 0; i < densify->n_inputs; i++) {
            const fm_densified_input *input = &densify->inputs[i];
            const fm_sparse_vector vector = fm_get_sparse_vector(x[input->input]);
            double *values = out + stage->output.first_output[input->input];
            memset(values, 0, (size_t)input->n_elements * sizeof *values);
            for (size_t k = 0; k < vector.count; k++) {
                const int32_t index = fm_find_densified_element(input, vector.entries[k].index);
                if (index >= 0)
                    values[index] = vector.entries[k].value;
            }
            if (input->has_null_indicator)
                values[input->n_elements] = isnan(x[input->input]) != 0;
        }
        fm_check_interrupts(ctx);
    }
}

/* NULL if feature `input` is passed through. */
static const fm_densified_input *find_input(const fm_stage *stage, int32_t input)
{
    const fm_densify *densify = stage->body;
    for (int32_t i = 0; i < densify->n_inputs; i++)
        if (densify->inputs[i].input == input)
            return &densify->inputs[i];
    return NULL;
}

/* Names the term of a named element by its level alone, as a learner of sparse features does. */
static void attribute_to_levels(const fm_stage *stage, const double *input, const double *output,
                                int32_t score, const fm_attribution *from, fm_attribution *to)
{
    (void)input, (void)output, (void)score;
    for (size_t i = 0; i < from->count; i++) {
        fm_contribution contribution = from->items[i];
        const int32_t source = fm_stage_find_source(stage, contribution.feature);
        const fm_densified_input *densified = find_input(stage, source);
        const char *const *levels = stage->input->features[source].levels;
        const int32_t index = contribution.feature - stage->output.first_output[source];
        if (densified && levels && index < densified->n_elements)
            contribution.term = levels[densified->elements[index]];
        fm_stage_attribute_to_source(stage, contribution, to);
    }
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    const fm_densified_input *densified = find_input(stage, input);
    const int32_t dimension = stage->input->features[input].n_levels;
    if (!densified || densified->n_elements == dimension)
        return (fm_encoding_description){FM_ENCODE_AUTO, NULL};
    return (fm_encoding_description){
        FM_ENCODE_AUTO,
        fm_format(ctx, "the %d most frequent of %d elements", densified->n_elements, dimension)};
}

const fm_transformer fm_densify_transformer = {.name = "densify",
                                               .is_needed = has_unreadable_sparse_feature,
                                               .fit = fm_densify_fit_stage,
                                               .load = load_densify,
                                               .build_output_schema = build_output_schema,
                                               .apply = densify_rows,
                                               .cache_options =
                                                   (const char *const[]){"pca", "basis", NULL},
                                               .attribute = attribute_to_levels,
                                               .describe_input = describe_input,
                                               .define_sql_outputs = fm_densify_define_sql_outputs};
