/* Fitting, loading and applying a one_hot stage. */
#include "core/transformers/categorical/one_hot.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/data/split/splitter.h"
#include "core/train/stages.h"

#define MIN_LEVEL_ROWS 2
#define MAX_COLUMN_COEFFICIENTS 2000000 /* frequent levels times scores */
#define N_SPECIAL_TERMS 2               /* other values, and NULL */

bool fm_exceeds_max_categories(const fm_train_config *config, const fm_feature *feature)
{
    return feature->role == FM_CATEGORY &&
           feature->n_levels >
               fm_option_get_number(&config->options, "max_categories", FM_MAX_LEVELS);
}

static bool should_encode_feature(const fm_train_config *config, const fm_feature *feature)
{
    if (!fm_exceeds_max_categories(config, feature))
        return false;
    if (!fm_learner_has_capability(config->learner, FM_HAS_TARGET))
        return true;
    if (feature->encoding == FM_ENCODE_TARGET)
        return false;
    return config->accepts_sparse ||
           (feature->encoding == FM_ENCODE_CATEGORY && feature->n_levels > FM_MAX_LEVELS);
}

static bool is_one_hot_needed(const fm_train_config *config, const fm_schema *input)
{
    for (int32_t f = 0; f < input->n_features; f++)
        if (should_encode_feature(config, &input->features[f]))
            return true;
    return false;
}

/* Returns the row count of each level of `inputs`, concatenated. */
static uint32_t *count_level_rows(fm_context *ctx, const fm_dataset *data, const int32_t *inputs,
                                  size_t n_columns, size_t n_levels)
{
    uint32_t *row_counts = FM_ZEROS(ctx, uint32_t, n_levels);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        uint32_t *column_counts = row_counts;
        for (size_t c = 0; c < n_columns; c++) {
            for (size_t row = 0; row < block.n_rows; row++) {
                const double level = block.x[row * block.stride + (size_t)inputs[c]];
                if (level >= 0)
                    column_counts[(size_t)level]++;
            }
            column_counts += data->schema.features[inputs[c]].n_levels;
        }
        fm_release_to_mark(ctx, mark);
        fm_check_interrupts(ctx);
    }
    return row_counts;
}

/* Selects at most `max_terms` levels by descending row count. Ties go to the lower level. */
static void select_frequent_levels(fm_context *ctx, const uint32_t *row_counts, size_t n_levels,
                                   size_t max_terms, bool *is_frequent)
{
    const fm_mark mark = fm_get_mark(ctx);
    uint64_t *keys = FM_NEW(ctx, uint64_t, n_levels);
    for (size_t level = 0; level < n_levels; level++)
        keys[level] = UINT32_MAX - row_counts[level];
    const uint32_t *levels = fm_argsort_keys(ctx, keys, n_levels);
    for (size_t i = 0; i < FM_MIN(n_levels, max_terms); i++)
        is_frequent[levels[i]] = row_counts[levels[i]] >= MIN_LEVEL_ROWS;
    fm_release_to_mark(ctx, mark);
}

static void fit_one_hot(fm_stage_fit *fit)
{
    const fm_schema *schema = &fit->data->schema;
    int32_t *inputs = FM_NEW(fit->ctx, int32_t, schema->n_features);
    size_t n_columns = 0, n_levels = 0;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (should_encode_feature(fit->config, &schema->features[f])) {
            inputs[n_columns++] = f;
            n_levels += (size_t)schema->features[f].n_levels;
        }
    }
    /* Counting replicas would leave only the classes that are not oversampled in "(other)". */
    const fm_dataset *data = fm_drop_replicas(fit->ctx, fit->data);
    const uint32_t *row_counts = count_level_rows(fit->ctx, data, inputs, n_columns, n_levels);
    const size_t max_terms = MAX_COLUMN_COEFFICIENTS / (size_t)fm_get_score_count(schema);

    fm_put_array(fit->out, "inputs", FM_I32, inputs, n_columns);
    bool *is_frequent = fm_put_zeros(fit->out, "is_frequent", FM_BOOL, n_levels);
    for (size_t c = 0, first = 0; c < n_columns; c++) {
        const size_t count = (size_t)schema->features[inputs[c]].n_levels;
        select_frequent_levels(fit->ctx, row_counts + first, count, max_terms, is_frequent + first);
        first += count;
    }
}

static fm_one_hot_column load_column(fm_context *ctx, int32_t input, int32_t n_levels,
                                     const bool *is_frequent)
{
    int32_t *level_terms = FM_NEW(ctx, int32_t, n_levels);
    fm_one_hot_column column = {.input = input, .level_terms = level_terms};
    for (int32_t level = 0; level < n_levels; level++)
        column.n_frequent_levels += is_frequent[level];
    for (int32_t level = 0, term = 0; level < n_levels; level++)
        level_terms[level] = is_frequent[level] ? term++ : column.n_frequent_levels;
    fm_check_interrupts(ctx);
    return column;
}

static void load_one_hot(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    const fm_feature *features = stage->input->features;
    size_t n_columns, n_levels = 0;
    fm_get_array_and_count(in, "inputs", FM_I32, &n_columns);
    const int32_t *inputs =
        fm_get_indexes(in, "inputs", n_columns, 0, stage->input->n_features - 1);
    for (size_t c = 0; c < n_columns; c++) {
        fm_check_field(
            in, features[inputs[c]].role == FM_CATEGORY && (c == 0 || inputs[c] > inputs[c - 1]),
            "inputs");
        n_levels += (size_t)features[inputs[c]].n_levels;
    }
    const bool *is_frequent = fm_get_array(in, "is_frequent", FM_BOOL, n_levels);
    fm_one_hot_column *columns = FM_NEW(ctx, fm_one_hot_column, n_columns);
    for (size_t c = 0; c < n_columns; c++) {
        columns[c] = load_column(ctx, inputs[c], features[inputs[c]].n_levels, is_frequent);
        is_frequent += features[inputs[c]].n_levels;
    }
    stage->body = fm_memdup(ctx, &(fm_one_hot){n_columns, columns}, 1, sizeof(fm_one_hot));
    stage->row_cost += 20 * (double)n_columns;
}

static fm_feature make_sparse_feature(fm_context *ctx, const fm_feature *category,
                                      const fm_one_hot_column *column)
{
    const int32_t n_terms = column->n_frequent_levels + N_SPECIAL_TERMS;
    const char **terms = FM_NEW(ctx, const char *, n_terms);
    for (int32_t level = 0; level < category->n_levels; level++)
        terms[column->level_terms[level]] = category->levels[level];
    terms[column->n_frequent_levels] = "(other)";
    terms[column->n_frequent_levels + 1] = "(null)";
    return (fm_feature){.name = category->name,
                        .role = FM_SPARSE,
                        .source_type = FM_SOURCE_TEXT,
                        .n_levels = n_terms,
                        .levels = terms};
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_one_hot *one_hot = stage->body;
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    size_t c = 0;
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        if (c < one_hot->n_columns && one_hot->columns[c].input == f)
            fm_add_derived_output(
                &builder, f,
                make_sparse_feature(ctx, &stage->input->features[f], &one_hot->columns[c++]));
        else
            fm_add_passthrough_output(&builder, f);
    }
    return fm_finish_outputs(&builder);
}

static int32_t find_term(const fm_one_hot_column *column, double level)
{
    return level >= 0 ? column->level_terms[(size_t)level]
                      : column->n_frequent_levels + (isnan(level) ? 1 : 0);
}

/* Each input has one output, at the same index. */
static void encode_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                        size_t n_rows, double *out)
{
    const fm_one_hot *one_hot = stage->body;
    fm_heap heap = {ctx};
    for (size_t row = 0; row < n_rows; row++, x += stride, out += stage->input->n_features) {
        fm_stage_copy_passthrough(stage, x, out);
        for (size_t c = 0; c < one_hot->n_columns; c++) {
            const fm_one_hot_column *column = &one_hot->columns[c];
            const fm_sparse_entry entry = {find_term(column, x[column->input]), 1};
            out[column->input] = fm_heap_add_value(&heap, (fm_bytes){&entry, sizeof entry});
        }
        fm_check_interrupts_at_row(ctx, row);
    }
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    if (stage->output.is_passthrough[input])
        return (fm_encoding_description){FM_ENCODE_AUTO};
    return (fm_encoding_description){
        FM_ENCODE_CATEGORY,
        fm_format(ctx, "sparse one-hot terms for %d frequent levels",
                  stage->output.schema.features[input].n_levels - N_SPECIAL_TERMS)};
}

const fm_transformer fm_one_hot_transformer = {.name = "one_hot",
                                               .is_needed = is_one_hot_needed,
                                               .fit = fit_one_hot,
                                               .load = load_one_hot,
                                               .build_output_schema = build_output_schema,
                                               .apply = encode_rows,
                                               .cache_options =
                                                   (const char *const[]){"max_categories", NULL},
                                               .describe_input = describe_input,
                                               .define_sql_outputs = fm_define_one_hot_sql_outputs};
