/* Parses a cost matrix, and chooses the class with the minimum expected cost. */
#include "core/model/decide.h"

#include <math.h>

static void check_costs(fm_context *ctx, bool is_valid, const char *message)
{
    if (!is_valid)
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "Write them as {\"actual\": {\"predicted\": cost}}, as in {\"true\": {\"false\": "
                "5}}.",
                "%s", message);
}

void fm_parse_cost_matrix(fm_context *ctx, const fm_schema *schema, const fm_json *costs,
                          double *matrix)
{
    size_t n_classes = schema->n_classes;
    for (size_t i = 0; i < n_classes * n_classes; i++)
        matrix[i] = i / n_classes != i % n_classes;
    check_costs(ctx, costs->type == FM_JSON_OBJECT, "costs must be a JSON object");
    for (uint32_t i = 0; i < costs->count; i++) {
        const fm_json *row = &costs->items[i];
        size_t actual = fm_schema_find_class(ctx, schema, row->key);
        check_costs(ctx, row->type == FM_JSON_OBJECT, "the costs of each label must be an object");
        fm_check_interrupts(ctx);
        for (uint32_t j = 0; j < row->count; j++) {
            const fm_json *cost = &row->items[j];
            check_costs(ctx, cost->type == FM_JSON_NUMBER && isfinite(cost->number),
                        "each cost must be a finite number");
            matrix[actual * n_classes + fm_schema_find_class(ctx, schema, cost->key)] =
                cost->number;
        }
    }
}

int32_t fm_find_min_cost_class(const fm_schema *schema, const double *matrix,
                               const double *probabilities)
{
    FM_ASSERT(schema->n_classes >= 2);
    int32_t best = fm_get_displayed_class(schema, 0);
    double min_cost = INFINITY;
    for (int32_t position = 0; position < schema->n_classes; position++) {
        int32_t predicted = fm_get_displayed_class(schema, position);
        double cost = 0;
        for (int32_t actual = 0; actual < schema->n_classes; actual++)
            cost += probabilities[actual] * matrix[actual * schema->n_classes + predicted];
        if (cost < min_cost) {
            min_cost = cost;
            best = predicted;
        }
    }
    return best;
}
