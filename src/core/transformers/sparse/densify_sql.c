/* Writes the outputs of a densify stage as SQL definitions. */
#include "core/model/sql_query.h"
#include "core/transformers/sparse/densify.h"

void fm_densify_define_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names)
{
    const fm_densify *densify = stage->body;
    for (int32_t i = 0; i < densify->n_inputs; i++) {
        const fm_densified_input *input = &densify->inputs[i];
        const char *elements = stage->input->features[input->input].column;
        const char **name = names + stage->output.first_output[input->input];
        for (int32_t k = 0; k < input->n_elements; k++)
            *name++ = FM_SQL_DEFINE(query, "(%d = ANY (%s) IS TRUE)::int::float",
                                    input->elements[k], elements);
        if (input->has_null_indicator)
            *name = FM_SQL_DEFINE(query, "(%s IS NULL)::int::float", elements);
    }
}
