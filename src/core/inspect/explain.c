/*
 * Explains a prediction. It uses the estimator's exact contributions if it has them and no stage
 * is opaque. Otherwise it computes baseline Shapley values, where an absent column is NULL if
 * it is numeric and unseen if it is categorical. Every such model scores that as the training mean.
 */
#include "core/inspect/explain.h"

#include <math.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/inspect/contributions.h"
#include "core/inspect/terms.h"

#define MAX_EXACT_COLUMNS 9
/* The number of rows that sampling may score, unless MIN_PAIRS need more. */
#define MAX_EVALUATIONS (1 << MAX_EXACT_COLUMNS)
#define MIN_PAIRS 2
#define BATCH_CELLS 65536
#define PERMUTATION_SEED 0

/* The active columns are those in which the row differs from baseline_row. */
typedef struct shapley_state {
    const fm_model *model;
    const fm_explanation *result;
    const double *x;
    double *baseline_row;
    size_t n_active, n_scores;
    int32_t *columns; /* the column index of each active column */
    /*
     * NULL if coalition i consists of the active columns in the bits of i. Otherwise it holds each
     * active column's rank in each sampled permutation, and coalition i is the first
     * i % (n_active + 1) columns of permutation i / (n_active + 1).
     */
    uint32_t *ranks;
} shapley_state;

static bool is_in_coalition(const shapley_state *state, size_t coalition, size_t active_index)
{
    size_t permutation = coalition / (state->n_active + 1),
           size = coalition % (state->n_active + 1);

    return state->ranks ? state->ranks[permutation * state->n_active + active_index] < size
                        : coalition >> active_index & 1;
}

static double *score_coalitions(fm_context *ctx, const shapley_state *state, size_t count)
{
    const int32_t *starts = state->result->column_starts;
    size_t width = (size_t)state->model->schema.n_features;
    size_t batch_rows = FM_MIN(count, BATCH_CELLS / (width + 1) + 1);
    double *scores = FM_NEW(ctx, double, count * state->n_scores);
    double *rows = fm_allocate_rows(ctx, batch_rows, width);

    for (size_t first = 0; first < count; first += batch_rows) {
        size_t n_rows = FM_MIN(batch_rows, count - first);

        fm_check_interrupts(ctx);
        for (size_t i = 0; i < n_rows; i++) {
            double *row = memcpy(rows + i * width, state->baseline_row, width * sizeof(double));

            for (size_t active_index = 0; active_index < state->n_active; active_index++) {
                int32_t column = state->columns[active_index];

                if (is_in_coalition(state, first + i, active_index))
                    for (int32_t f = starts[column]; f < starts[column + 1]; f++)
                        row[f] = state->x[f];
            }
        }
        fm_model_score(ctx, state->model, rows, width, n_rows, FM_DECISION,
                       scores + first * state->n_scores);
    }
    return scores;
}

/* Adds `weight` times the change in the scores to the contribution of one active column. */
static void add_marginal_contribution(const shapley_state *state, size_t active_index,
                                      double weight, const double *scores_without,
                                      const double *scores_with)
{
    double *out = state->result->contributions + state->columns[active_index];

    for (size_t s = 0; s < state->n_scores; s++)
        out[s * ((size_t)state->result->n_columns + 1)] +=
            weight * (scores_with[s] - scores_without[s]);
}

/*
 * Enumerates all coalitions. Joining k of the n columns has the weight k! (n - k - 1)! / n!.
 * Returns the baseline scores.
 */
static const double *compute_exact_shapley(fm_context *ctx, const shapley_state *state)
{
    size_t n = state->n_active, count = (size_t)1 << n;
    FM_ASSERT(n <= MAX_EXACT_COLUMNS && !state->ranks);
    const double *scores = score_coalitions(ctx, state, count);
    double weights[MAX_EXACT_COLUMNS];

    for (size_t k = 0; k < n; k++)
        weights[k] = k == 0 ? 1 / (double)n : weights[k - 1] * (double)k / (double)(n - k);
    for (size_t coalition = 0; coalition < count; coalition++)
        for (size_t active_index = 0; active_index < n; active_index++)
            if (!(coalition >> active_index & 1))
                add_marginal_contribution(
                    state, active_index, weights[__builtin_popcountll(coalition)],
                    scores + coalition * state->n_scores,
                    scores + (coalition | (size_t)1 << active_index) * state->n_scores);
    return scores;
}

/*
 * Samples permutations. The changes along one sum to the score, and pairing each with its reverse
 * makes pairwise interactions exact. Returns the baseline scores.
 */
static const double *compute_sampled_shapley(fm_context *ctx, shapley_state *state)
{
    size_t n = state->n_active, n_pairs = FM_MAX(MIN_PAIRS, MAX_EVALUATIONS / (2 * (n + 1)));
    const double *scores;

    state->ranks = FM_NEW_2D(ctx, uint32_t, 2 * n_pairs, n);
    for (size_t pair = 0; pair < n_pairs; pair++) {
        uint32_t *ranks = state->ranks + 2 * pair * n;

        const uint32_t *random_ranks =
            fm_generate_permutation(ctx, n, fm_random(PERMUTATION_SEED, pair));

        for (size_t i = 0; i < n; i++) {
            ranks[i] = random_ranks[i];
            ranks[n + i] = (uint32_t)n - 1 - random_ranks[i];
        }
    }
    scores = score_coalitions(ctx, state, 2 * n_pairs * (n + 1));
    for (size_t permutation = 0; permutation < 2 * n_pairs; permutation++) {
        for (size_t active_index = 0; active_index < n; active_index++) {
            size_t before = permutation * (n + 1) + state->ranks[permutation * n + active_index];
            add_marginal_contribution(state, active_index, 0.5 / (double)n_pairs,
                                      scores + before * state->n_scores,
                                      scores + (before + 1) * state->n_scores);
        }
    }
    return scores;
}

static void explain_by_shapley_values(fm_context *ctx, const fm_model *model, const double *x,
                                      fm_explanation *result)
{
    const fm_schema *schema = &model->schema;
    size_t n_columns = (size_t)result->n_columns;
    shapley_state state = {model,
                           result,
                           x,
                           FM_NEW(ctx, double, (size_t)schema->n_features),
                           .n_scores = (size_t)fm_get_score_count(schema),
                           .columns = FM_NEW(ctx, int32_t, n_columns)};
    const double *baselines;

    for (int32_t column = 0; column < result->n_columns; column++) {
        bool differs = false;

        for (int32_t f = result->column_starts[column]; f < result->column_starts[column + 1];
             f++) {
            bool is_categorical = schema->features[f].role == FM_CATEGORY;

            state.baseline_row[f] = is_categorical ? FM_UNSEEN : NAN;
            differs |= is_categorical ? x[f] != FM_UNSEEN : !isnan(x[f]);
        }
        if (differs)
            state.columns[state.n_active++] = column;
    }
    result->contributions = FM_ZEROS_2D(ctx, double, state.n_scores, n_columns + 1);
    baselines = state.n_active <= MAX_EXACT_COLUMNS ? compute_exact_shapley(ctx, &state)
                                                    : compute_sampled_shapley(ctx, &state);
    for (size_t s = 0; s < state.n_scores; s++)
        result->contributions[s * (n_columns + 1) + n_columns] = baselines[s];
}

static void sum_attributions_by_column(fm_context *ctx, const fm_model *model, const double *x,
                                       fm_explanation *result)
{
    const fm_attribution *attributions = fm_attribute_row(ctx, model, x);
    const size_t n_columns = (size_t)result->n_columns;
    const size_t n_scores = (size_t)fm_get_score_count(&model->schema);
    int32_t *columns = FM_NEW(ctx, int32_t, model->schema.n_features);
    for (int32_t column = 0, f = 0; column < result->n_columns; column++)
        while (f < result->column_starts[column + 1])
            columns[f++] = column;

    double *out = result->contributions = FM_ZEROS_2D(ctx, double, n_scores, n_columns + 1);
    for (size_t s = 0; s < n_scores; s++, out += n_columns + 1) {
        for (size_t i = 0; i < attributions[s].count; i++)
            out[columns[attributions[s].items[i].feature]] += attributions[s].items[i].value;
        out[n_columns] = attributions[s].baseline;
    }
}

static void require_target(fm_context *ctx, const fm_model *model, const char *function)
{
    if (model->schema.task == FM_TRANSFORMATION)
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "See ml_components() for the loadings of each component.",
                "%s does not apply to a %s model", function, model->algorithm);
}

fm_explanation fm_explain_row(fm_context *ctx, const fm_model *model, const double *x)
{
    fm_explanation result = {0};

    require_target(ctx, model, "ml_explain");
    result.column_starts = fm_find_column_starts(ctx, &model->schema, &result.n_columns);
    if (fm_has_exact_attribution(model))
        sum_attributions_by_column(ctx, model, x, &result);
    else
        explain_by_shapley_values(ctx, model, x, &result);
    return result;
}

const fm_attribution *fm_explain_terms(fm_context *ctx, const fm_model *model, const double *x)
{
    require_target(ctx, model, "ml_explain_terms");
    const int32_t n_scores = fm_get_score_count(&model->schema);
    fm_attribution *terms = FM_NEW(ctx, fm_attribution, n_scores);
    if (fm_has_exact_attribution(model)) {
        const fm_attribution *attributions = fm_attribute_row(ctx, model, x);
        for (int32_t score = 0; score < n_scores; score++)
            terms[score] = fm_rank_terms(ctx, &model->schema, &attributions[score]);
        return terms;
    }
    const fm_explanation explanation = fm_explain_row(ctx, model, x);
    const size_t n_columns = (size_t)explanation.n_columns;
    for (int32_t score = 0; score < n_scores; score++) {
        const double *values = explanation.contributions + score * (n_columns + 1);
        const uint32_t *ranking = fm_rank_contributions(ctx, values, n_columns);
        terms[score] = (fm_attribution){ctx, .baseline = values[n_columns]};
        for (size_t i = 0; i < n_columns && values[ranking[i]] != 0; i++)
            fm_add_contribution(
                &terms[score],
                (fm_contribution){explanation.column_starts[ranking[i]], NULL, values[ranking[i]]});
    }
    return terms;
}
