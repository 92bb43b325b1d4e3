/* The digest: a metric state in which a histogram of log-odds replaces the ranking. */
#include "core/metrics/digest.h"

#include "core/metrics/metric_state.h"

#define N_SCORE_BINS ((size_t)2048)
#define MAX_LOG_ODDS 12.0
#define MAX_ROWS ((int64_t)1 << 53)
#define PARTIAL_SUMS_LENGTH (sizeof(fm_partial_sums) / sizeof(double))

struct fm_digest {
    fm_metric_state state; /* its ranking is unused */
    double *counts;        /* binary: a histogram per class; multiclass: state.confusion.cells */
    size_t n_counts;
};

fm_digest *fm_digest_new(fm_context *ctx, const fm_schema *schema)
{
    fm_digest *digest = FM_ZEROS(ctx, fm_digest, 1);
    fm_metric_state *state = &digest->state;
    state->ctx = ctx;
    fm_metric_state_add(state, &(fm_predictions){.schema = schema}, 0);
    if (state->target_kind == FM_TARGET_BINARY) {
        digest->n_counts = 2 * N_SCORE_BINS;
        digest->counts = FM_ZEROS(ctx, double, digest->n_counts);
    } else if (state->target_kind == FM_TARGET_MULTICLASS) {
        /* Adding the labels in a fixed order gives every shard the same codes. */
        for (int32_t index = (int32_t)FM_UNSEEN; index < schema->n_classes; index++)
            fm_metric_state_encode_class(state, schema, index);
        digest->n_counts = (size_t)state->confusion.capacity * (size_t)state->confusion.capacity;
        digest->counts = state->confusion.cells;
    }
    return digest;
}

void fm_digest_add(fm_digest *digest, const fm_predictions *predictions)
{
    fm_metric_state_add(&digest->state, predictions, FM_UPDATE_ALL_METRICS & ~FM_UPDATE_RANKING);
    for (size_t i = 0; i < predictions->n_rows && digest->state.target_kind == FM_TARGET_BINARY;
         i++) {
        const double *probabilities = predictions->response + 2 * i;
        double position =
            (log(probabilities[1] / probabilities[0]) / MAX_LOG_ODDS + 1) / 2 * N_SCORE_BINS;
        size_t bin = (size_t)fmin(fmax(position, 0), N_SCORE_BINS - 1);
        fm_check_interrupts(digest->state.ctx);
        if (!isnan(predictions->y[i]))
            digest->counts[(predictions->y[i] == 1) * N_SCORE_BINS + bin] +=
                predictions->w ? predictions->w[i] : 1;
    }
}

void fm_digest_write(fm_writer *out, const fm_digest *digest)
{
    const fm_metric_totals *totals = &digest->state.totals;
    fm_put_integer(out, "digest.rows", totals->n_rows);
    fm_put_integer(out, "digest.rows_unseen", totals->n_unknown_label_rows);
    fm_put_array(out, "digest.losses", FM_F64, &totals->loss_sums, PARTIAL_SUMS_LENGTH);
    fm_put_array(out, "digest.matches", FM_F64, &totals->accuracy_sums, PARTIAL_SUMS_LENGTH);
    fm_put_array(out, "digest.decisions", FM_F64, &totals->confusion_sums, PARTIAL_SUMS_LENGTH);
    if (digest->n_counts > 0)
        fm_put_array(out, "digest.counts", FM_F64, digest->counts, digest->n_counts);
}

static fm_partial_sums read_partial_sums(const fm_reader *in, const char *name)
{
    fm_partial_sums sums;
    memcpy(&sums, fm_get_array(in, name, FM_F64, PARTIAL_SUMS_LENGTH), sizeof sums);
    fm_check_field(in, sums.weight >= 0, name);
    return sums;
}

void fm_digest_merge_serialized(fm_digest *digest, const fm_reader *in)
{
    fm_metric_totals totals = {
        .n_rows = fm_get_integer(in, "digest.rows", 0, MAX_ROWS - digest->state.totals.n_rows),
        .loss_sums = read_partial_sums(in, "digest.losses"),
        .accuracy_sums = read_partial_sums(in, "digest.matches"),
        .confusion_sums = read_partial_sums(in, "digest.decisions"),
    };
    totals.n_unknown_label_rows = fm_get_integer(in, "digest.rows_unseen", 0, totals.n_rows);
    const double *counts =
        digest->n_counts > 0 ? fm_get_finite_array(in, "digest.counts", digest->n_counts) : NULL;
    for (size_t i = 0; i < digest->n_counts; i++) {
        fm_check_field(in, counts[i] >= 0, "digest.counts");
        digest->counts[i] += counts[i];
    }
    fm_metric_totals_merge(&digest->state.totals, &totals);
}

fm_json fm_digest_compute_metrics(fm_context *ctx, const fm_digest *digest)
{
    FM_ASSERT(!digest->state.sliding_window && digest->state.ranking.scores[1].count == 0);
    fm_metric_state state = digest->state;
    state.ctx = ctx;
    for (size_t i = 0; i < digest->n_counts && state.target_kind == FM_TARGET_BINARY; i++)
        if (digest->counts[i] > 0)
            fm_ranking_add(ctx, &state.ranking, i >= N_SCORE_BINS, (double)(i % N_SCORE_BINS),
                           digest->counts[i]);
    return fm_compute_metrics(ctx, &state);
}
