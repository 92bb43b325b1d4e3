/* Writes the outputs of a one_hot stage as SQL definitions. */
#include "core/model/sql_inputs.h"
#include "core/transformers/categorical/one_hot.h"

void fm_define_one_hot_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names)
{
    const fm_one_hot *one_hot = stage->body;
    for (size_t c = 0; c < one_hot->n_columns; c++) {
        const fm_one_hot_column *column = &one_hot->columns[c];
        const fm_feature *feature = &stage->input->features[column->input];
        double *terms = FM_NEW(query->ctx, double, feature->n_levels);
        for (int32_t level = 0; level < feature->n_levels; level++)
            terms[level] = column->level_terms[level];
        fm_text_append(&query->text, "ARRAY[");
        fm_sql_append_level_lookup(&query->text, feature, terms, column->n_frequent_levels + 1,
                                   column->n_frequent_levels);
        fm_free(query->ctx, terms);
        names[column->input] = FM_SQL_DEFINE(query, "::int]");
    }
}
