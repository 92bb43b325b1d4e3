/*
 * Schedules and runs trials. A trial fits a batch of candidates on one fold. It copies the fold's
 * training rows as if no others had been read, so no information leaks from the test rows.
 *
 * The trials depend only on the candidates. The thread count and the memory budget determine only a
 * trial's concurrency: as a task, alone on all threads, or alone on one thread. Each gives the same
 * result. FM_OUT_OF_MEMORY moves the trial to the next of these, and after the last it is raised.
 */
#include "core/train/cross_validation.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/base/threads.h"
#include "core/data/store.h"
#include "core/train/predictions.h"

/* With at least this many cells, a single fit can use several threads efficiently. */
#define MIN_THREADED_FIT_CELLS 200000
/*
 * A trial's memory as a multiple of the dataset's size. It covers the subset, the learner's
 * workspace, and a stored and a decoded model.
 */
#define TRIAL_MEMORY_FACTOR 4

fm_cross_validator fm_cross_validator_new(fm_context *ctx, const fm_dataset *data, int32_t n_folds,
                                          const char *metric, uint64_t seed)
{
    fm_cross_validator cv = {
        .data = data, .n_progress_steps = 1, .metric = fm_find_metric(ctx, &data->schema, metric)};

    cv.folds =
        fm_create_outer_folds(ctx, data, (fm_split_config){.n_folds = n_folds, .seed = seed});
    cv.order = fm_compute_stratified_order(ctx, data, seed);
    return cv;
}

bool fm_try_candidate(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), void *arg,
                      fm_error *error)
{
    if (fm_try(ctx, body, arg, error))
        return true;
    if (error->code == FM_OUT_OF_MEMORY)
        fm_raise_error(ctx, error);
    return false;
}

static size_t count_cells(const fm_dataset *data)
{
    return data->n_rows * (size_t)(data->schema.n_features + 2);
}

const fm_dataset *fm_copy_training_rows(fm_context *ctx, const fm_dataset *data, const bool *rows,
                                        const bool *features)
{
    /* A learner can spill only the copy, so the original is spilled first if needed. */
    fm_dataset_reserve_memory(ctx, data, 2 * fm_store_count_bytes(data));
    return fm_dataset_copy_subset(ctx, data, rows, features, true);
}

typedef struct trial_schedule {
    fm_context *ctx; /* the caller's */
    const fm_cross_validator *cv;
    struct cv_trial *trials;
    size_t n_fits;
    atomic_size_t n_fits_done;
} trial_schedule;

typedef struct cv_trial {
    trial_schedule *schedule;
    fm_candidate *candidates;
    size_t count;
    int32_t fold;
    fm_context *result_ctx; /* a child of the caller's, reparented while the trial runs */
    bool is_done;
} cv_trial;

/* The state of a trial while it runs. */
typedef struct trial_state {
    cv_trial *trial;
    fm_train_test_split split;
    const fm_dataset *train;
    bool *train_sample;
    size_t n_sampled;
    fm_fit_cache fit_cache;
    const fm_candidate *candidate; /* the one being fitted */
    /* Fitted models that will be scored together. */
    const fm_model **models;
    const fm_candidate **candidates;
    size_t n_pending, pending_bytes;
} trial_state;

/* Selects the first `count` of `rows`, in cv->order. */
static bool *select_first_rows(fm_context *ctx, const fm_cross_validator *cv, const bool *rows,
                               size_t count)
{
    bool *is_selected = FM_ZEROS(ctx, bool, cv->data->n_rows);

    for (size_t i = 0; count > 0; i++) {
        fm_check_interrupts_at_row(ctx, i);
        is_selected[cv->order[i]] = rows[cv->order[i]];
        count -= rows[cv->order[i]];
    }
    return is_selected;
}

static void prepare_rows(fm_context *ctx, trial_state *state)
{
    const fm_cross_validator *cv = state->trial->schedule->cv;
    const fm_candidate *candidate = state->trial->candidates;
    fm_train_test_split *split = &state->split;

    *split = fm_get_fold_split(ctx, &cv->folds, state->trial->fold);
    if (!fm_has_train_and_test_rows(split))
        fm_fail(ctx, FM_DATA_EXCEPTION,
                "Use fewer folds, or use only one of group_by and order_by.",
                "fold %d has no rows to %s after applying both group_by and order_by",
                state->trial->fold + 1, split->n_train == 0 ? "train on" : "test");
    if (candidate->train_fraction > 0) {
        split->n_train =
            (size_t)FM_MAX(1, round(candidate->train_fraction * (double)split->n_train));
        split->train = select_first_rows(ctx, cv, split->train, split->n_train);
    }
    if (cv->computes_train_scores) {
        state->n_sampled = FM_MIN(split->n_train, FM_MAX_TRAIN_SCORE_ROWS);
        state->train_sample = select_first_rows(ctx, cv, split->train, state->n_sampled);
    }
    state->train = fm_copy_training_rows(ctx, cv->data, split->train, candidate->features);
}

static void fit_candidate(fm_context *ctx, void *arg)
{
    trial_state *state = arg;
    fm_fold_result *fold_result = &state->candidate->fold_results[state->trial->fold];
    fm_trained_model fitted = fm_train(ctx, state->candidate->config, state->train,
                                       state->trial->count > 1 ? &state->fit_cache : NULL);

    fold_result->converged = fitted.converged;
    state->models[state->n_pending] =
        fm_model_decode(ctx, state->candidate->config->registry, fitted.model);
    state->candidates[state->n_pending++] = state->candidate;
    state->pending_bytes += fitted.model.size;
    fm_free(ctx, (void *)fitted.model.data);
}

static size_t count_responses(const fm_schema *schema)
{
    return (size_t)FM_MAX(schema->n_classes, 1);
}

/* Folds test disjoint rows, so concurrent trials write disjoint parts of `out_of_fold`. */
static void scatter_predictions(fm_context *ctx, const fm_predictions *predictions,
                                const bool *is_test, double *out_of_fold)
{
    size_t width = count_responses(predictions->schema);

    for (size_t row = 0, n_copied = 0; n_copied < predictions->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        if (is_test[row])
            memcpy(out_of_fold + row * width, predictions->response + n_copied++ * width,
                   width * sizeof(double));
    }
}

static void score_pending_models(fm_context *ctx, trial_state *state)
{
    const fm_cross_validator *cv = state->trial->schedule->cv;
    const fm_predictions *predictions = fm_predict_rows(
        ctx, state->models, state->n_pending, cv->data, state->split.test, state->split.n_test);

    for (size_t m = 0; m < state->n_pending; m++) {
        fm_fold_result *fold_result = &state->candidates[m]->fold_results[state->trial->fold];

        if (cv->keeps_predictions)
            scatter_predictions(ctx, &predictions[m], state->split.test,
                                state->candidates[m]->out_of_fold);
        fold_result->score = fm_compute_metric(ctx, cv->metric, &predictions[m]);
        if (cv->computes_all_metrics) {
            fm_json metrics = fm_evaluate_predictions(ctx, &predictions[m]);
            fold_result->metrics = fm_json_copy(state->trial->result_ctx, &metrics);
        }
    }
    if (cv->computes_train_scores) {
        predictions = fm_predict_rows(ctx, state->models, state->n_pending, cv->data,
                                      state->train_sample, state->n_sampled);
        for (size_t m = 0; m < state->n_pending; m++)
            state->candidates[m]->fold_results[state->trial->fold].train_score =
                fm_compute_metric(ctx, cv->metric, &predictions[m]);
    }
    state->n_pending = state->pending_bytes = 0;
}

static bool can_defer_scoring(const fm_context *ctx, const trial_state *state)
{
    return state->models[0]->kind->score_models &&
           state->pending_bytes < fm_get_available_memory(ctx) / 8;
}

static void report_fit(fm_context *ctx, trial_schedule *schedule)
{
    size_t n_done = atomic_fetch_add(&schedule->n_fits_done, 1) + 1;
    double progress = FM_MIN(1, (double)n_done / (double)schedule->n_fits);

    if (ctx->on_main_thread)
        fm_report_progress(
            schedule->ctx, schedule->cv->progress_label,
            (schedule->cv->progress_step + progress) / schedule->cv->n_progress_steps, NAN);
}

static void run_trial(fm_context *ctx, void *arg)
{
    cv_trial *trial = arg;
    trial_state state = {.trial = trial,
                         .fit_cache = {fm_context_create_child(ctx), NULL},
                         .models = FM_NEW(ctx, const fm_model *, trial->count),
                         .candidates = FM_NEW(ctx, const fm_candidate *, trial->count)};
    fm_mark mark;

    fm_context_set_parent(trial->result_ctx, ctx);
    prepare_rows(ctx, &state);
    mark = fm_get_mark(ctx);
    for (size_t c = 0; c < trial->count; c++) {
        fm_fold_result *fold_result = &trial->candidates[c].fold_results[trial->fold];
        fm_error error;

        *fold_result = (fm_fold_result){.is_evaluated = true,
                                        .n_train_rows = state.split.n_train,
                                        .n_test_rows = state.split.n_test,
                                        .score = NAN,
                                        .train_score = NAN};
        state.candidate = &trial->candidates[c];
        if (!fm_try_candidate(ctx, fit_candidate, &state, &error)) {
            fold_result->error = fm_memdup(trial->result_ctx, &error, 1, sizeof error);
            state.fit_cache =
                (fm_fit_cache){state.fit_cache.ctx}; /* it may be partly initialized */
        }
        if (state.n_pending > 0 && (c + 1 == trial->count || !can_defer_scoring(ctx, &state))) {
            score_pending_models(ctx, &state);
            fm_release_to_mark(ctx, mark);
        }
        report_fit(ctx, trial->schedule);
    }
    FM_ASSERT(state.n_pending == 0);
    trial->is_done = true;
}

/* Leaves trial->is_done false after FM_OUT_OF_MEMORY, for a retry with less concurrency. */
static void try_trial(fm_context *ctx, cv_trial *trial)
{
    fm_error error;

    if (!fm_try(ctx, run_trial, trial, &error) && error.code != FM_OUT_OF_MEMORY)
        fm_raise_error(ctx, &error);
}

static void run_trial_task(fm_context *ctx, void *arg, size_t index)
{
    trial_schedule *schedule = arg;

    try_trial(ctx, &schedule->trials[index]);
}

/* Learners allocate a workspace per thread, so the last attempt is single-threaded. */
static void run_trial_exclusively(fm_context *ctx, cv_trial *trial)
{
    fm_context *trial_ctx = fm_context_create_child(ctx);

    if (trial_ctx->n_threads > 1)
        try_trial(trial_ctx, trial);
    if (!trial->is_done) {
        trial_ctx->n_threads = 1;
        run_trial(trial_ctx, trial);
    }
    fm_free(ctx, trial_ctx);
}

/* How many of the trials to run as tasks. The rest run one by one, each with all the threads. */
static size_t count_tasks(const fm_context *ctx, const fm_dataset *data, size_t n_trials)
{
    size_t threads = (size_t)ctx->n_threads;
    size_t cells = count_cells(data);

    if (!fm_dataset_is_in_memory(data) ||
        FM_MAX(cells * sizeof(double), fm_store_count_bytes(data)) * TRIAL_MEMORY_FACTOR >
            fm_get_available_memory(ctx) / FM_MIN(threads, n_trials))
        return 0;
    return cells < MIN_THREADED_FIT_CELLS ? n_trials : n_trials - n_trials % threads;
}

static void allocate_results(fm_context *ctx, const fm_cross_validator *cv, fm_candidate *candidate)
{
    size_t n_values = cv->data->n_rows * count_responses(&cv->data->schema);

    candidate->fold_results = FM_ZEROS(ctx, fm_fold_result, (size_t)cv->folds.count);
    if (!cv->keeps_predictions)
        return;
    candidate->out_of_fold = FM_NEW(ctx, double, n_values);
    for (size_t i = 0; i < n_values; i++) {
        fm_check_interrupts_at_row(ctx, i);
        candidate->out_of_fold[i] = NAN;
    }
}

void fm_cv_run(fm_context *ctx, const fm_cross_validator *cv, fm_candidate *candidates,
               size_t count, int32_t n_folds)
{
    trial_schedule schedule = {ctx, cv, FM_NEW(ctx, cv_trial, count * (size_t)n_folds), 0, 0};
    size_t n_trials = 0, end;

    FM_ASSERT(n_folds > 0 && n_folds <= cv->folds.count);
    for (size_t c = 0; c < count; c++)
        if (!candidates[c].fold_results)
            allocate_results(ctx, cv, &candidates[c]);
    for (size_t start = 0; start < count; start = end) {
        for (end = start + 1; end < count && candidates[end].continues_batch;)
            end++;
        for (int32_t fold = cv->folds.count; fold-- > cv->folds.count - n_folds;) {
            if (candidates[start].fold_results[fold].is_evaluated)
                continue;
            schedule.trials[n_trials++] =
                (cv_trial){&schedule, candidates + start,           end - start,
                           fold,      fm_context_create_child(ctx), false};
            schedule.n_fits += end - start;
        }
    }
    if (n_trials > 1)
        fm_parallel_for(ctx, count_tasks(ctx, cv->data, n_trials), run_trial_task, &schedule);
    for (size_t t = 0; t < n_trials; t++) {
        if (!schedule.trials[t].is_done)
            run_trial_exclusively(ctx, &schedule.trials[t]);
        fm_context_set_parent(schedule.trials[t].result_ctx, ctx);
    }
    fm_free(ctx, schedule.trials);
}

static const fm_error *make_undefined_score_error(fm_context *ctx, const fm_metric *metric)
{
    fm_error *error = FM_ZEROS(ctx, fm_error, 1);

    error->code = FM_DATA_EXCEPTION;
    snprintf(error->message, sizeof error->message, "%s is undefined on every fold", metric->name);
    snprintf(error->hint, sizeof error->hint, "Use fewer folds, or another metric.");
    return error;
}

fm_cv_result fm_cv_summarize(fm_context *ctx, const fm_cross_validator *cv,
                             const fm_candidate *candidate)
{
    fm_cv_result result = {NAN, NAN, NAN, .signed_score = -INFINITY, .converged = true};
    double mean = 0, sum_squares = 0, train_sum = 0, n_train_scores = 0;

    for (int32_t fold = 0; fold < cv->folds.count; fold++) {
        const fm_fold_result *fold_result = &candidate->fold_results[fold];

        if (!fold_result->is_evaluated)
            continue;
        if (fold_result->error) {
            result.error = fold_result->error;
            return result;
        }
        result.converged &= fold_result->converged;
        if (!isnan(fold_result->score)) {
            double deviation = fold_result->score - mean; /* Welford's update */
            mean += deviation / ++result.n_scores;
            sum_squares += deviation * (fold_result->score - mean);
        }
        if (!isnan(fold_result->train_score)) {
            train_sum += fold_result->train_score;
            n_train_scores++;
        }
    }
    if (n_train_scores > 0)
        result.train_score = train_sum / n_train_scores;
    if (result.n_scores == 0 || isnan(mean)) {
        result.error = make_undefined_score_error(ctx, cv->metric);
        return result;
    }
    result.score = mean;
    result.signed_score = cv->metric->higher_is_better ? mean : -mean;
    if (result.n_scores > 1)
        result.score_sd = sqrt(sum_squares / (result.n_scores - 1));
    return result;
}
