/*
 * ml_compare and `auto`. Each learner is tuned greedily, step by step, on as few folds as give a
 * reliable score. Its best options are then scored on all folds. All learners run each step
 * together, to keep the threads busy.
 */
#include <math.h>

#include "core/base/sort.h"
#include "core/registry/learners.h"
#include "core/selection/search_space.h"
#include "core/selection/selection.h"

#define MAX_SEARCH_ROWS 50000
#define MAX_SEARCH_CELLS 4000000
#define MIN_SEARCH_ROWS 2000
#define TUNING_TEST_ROWS 3000
#define SCORE_TOLERANCE 0.01 /* in AUC, accuracy or R2: about two standard errors */

typedef struct leaderboard {
    fm_selection *selection;
    fm_cross_validator cv;
    int32_t n_tuning_folds;
    size_t count;
    fm_search_space spaces[FM_MAX_SEARCH_SPACES];
    fm_candidate best[FM_MAX_SEARCH_SPACES];
    fm_cv_result results[FM_MAX_SEARCH_SPACES];
    const uint32_t *ranking;
} leaderboard;

static const fm_train_config *create_initial_config(fm_context *ctx, const fm_selection *selection,
                                                    const fm_search_space *space)
{
    fm_json initial_options = fm_json_copy(ctx, &space->initial_options);

    if (!fm_learner_has_capability(space->learner, FM_STANDARDIZES))
        fm_json_set(ctx, &initial_options, "standardize", FM_NULL);
    return fm_train_config_new(
        ctx, space->learner,
        fm_options_merge(ctx, &selection->config->options.specified, &initial_options));
}

/* Returns false if no search space has a step at `step_index`. */
static bool run_tuning_step(fm_context *ctx, leaderboard *board, uint32_t step_index)
{
    fm_candidate *candidates = NULL;
    size_t *space_indexes = NULL, count = 0;
    /* The candidates of a batch share their stages, which dominate the cost of a fit on text. */
    const bool shares_stages = fm_list_references(ctx, &board->cv.data->schema).count > 0;

    /* Iterate in reverse, so that the slowest learners, which are last in `spaces`, start first. */
    for (size_t i = board->count; i-- > 0;) {
        const fm_search_space *space = &board->spaces[i];
        const fm_json *overrides;

        if (step_index >= space->steps.count)
            continue;
        overrides = &space->steps.items[step_index];
        candidates = fm_realloc(ctx, candidates, count + overrides->count + 1, sizeof *candidates);
        space_indexes =
            fm_realloc(ctx, space_indexes, count + overrides->count + 1, sizeof *space_indexes);
        space_indexes[count] = i;
        candidates[count++] = board->best[i];
        for (uint32_t m = 0; m < overrides->count; m++) {
            const fm_json *options = fm_options_merge(
                ctx, &board->best[i].config->options.specified, &overrides->items[m]);

            space_indexes[count] = i;
            candidates[count++] = (fm_candidate){
                .config = fm_train_config_new(ctx, space->learner, options),
                .continues_batch =
                    m > 0 && (shares_stages || fm_prefers_long_batches(space->learner))};
        }
    }
    board->cv.progress_step = (int32_t)step_index;
    fm_cv_run(ctx, &board->cv, candidates, count, board->n_tuning_folds);
    for (size_t c = 0; c < count; c++) {
        fm_cv_result result = fm_cv_summarize(ctx, &board->cv, &candidates[c]);

        if (c == 0 || space_indexes[c] != space_indexes[c - 1] ||
            (result.converged &&
             result.signed_score > board->results[space_indexes[c]].signed_score)) {
            board->best[space_indexes[c]] = candidates[c];
            board->best[space_indexes[c]].continues_batch = false;
            board->results[space_indexes[c]] = result;
        }
    }
    return count > 0;
}

/*
 * Enough folds to test TUNING_TEST_ROWS rows. A rare binary class lowers the effective row count.
 */
static int32_t count_tuning_folds(fm_context *ctx, const fm_cross_validator *cv)
{
    double rows = (double)cv->data->n_rows, folds = cv->folds.count;

    if (cv->data->schema.n_classes == 2) {
        const double *y = fm_dataset_copy_targets(ctx, cv->data);
        double n_positive = 0;

        for (size_t row = 0; row < cv->data->n_rows; row++)
            n_positive += y[row];
        rows = FM_MIN(rows, 1 + 5 * FM_MIN(n_positive, rows - n_positive));
    }
    if (cv->folds.first_period)
        return cv->folds.count; /* group_by with order_by leaves few test rows */
    return (int32_t)FM_MIN(folds, ceil(TUNING_TEST_ROWS * folds / rows));
}

static void initialize_leaderboard(fm_context *ctx, void *arg)
{
    leaderboard *board = arg;
    fm_selection sampled = *board->selection;
    const fm_dataset *table = sampled.data;
    size_t max_rows = MAX_SEARCH_CELLS / (size_t)(table->schema.n_features + 1);
    size_t n_rows = FM_MAX(MIN_SEARCH_ROWS, FM_MIN(MAX_SEARCH_ROWS, max_rows));

    sampled.data = fm_sample_rows(ctx, table, n_rows, sampled.config->seed);
    board->cv = fm_selection_create_cv_context(ctx, &sampled, "comparing learners");
    board->selection->duplicates_notice = sampled.duplicates_notice;
    board->n_tuning_folds = count_tuning_folds(ctx, &board->cv);
    board->count =
        fm_build_search_spaces(ctx,
                               &(fm_search_config){sampled.data, table->n_rows, sampled.config,
                                                   sampled.n_folds, board->n_tuning_folds},
                               board->spaces);
    for (size_t i = 0; i < board->count; i++)
        board->best[i].config = create_initial_config(ctx, &sampled, &board->spaces[i]);
}

static void rank_learners(fm_context *ctx, leaderboard *board)
{
    double sort_keys[FM_MAX_SEARCH_SPACES];

    FM_ASSERT(board->count > 0 && board->count <= FM_MAX_SEARCH_SPACES);
    for (size_t i = 0; i < board->count; i++) {
        board->results[i] = fm_cv_summarize(ctx, &board->cv, &board->best[i]);
        sort_keys[i] = -board->results[i].signed_score;
    }
    board->ranking = fm_argsort(ctx, sort_keys, board->count);
}

static void tune_learners(fm_context *ctx, leaderboard *board)
{
    for (size_t i = 0; i < board->count; i++)
        board->cv.n_progress_steps =
            FM_MAX(board->cv.n_progress_steps, (int32_t)board->spaces[i].steps.count + 1);
    for (uint32_t step_index = 0; run_tuning_step(ctx, board, step_index);)
        step_index++;
    rank_learners(ctx, board);
}

/* Keeps the learners whose score is within SCORE_TOLERANCE of the best. */
static void drop_low_scoring_learners(fm_context *ctx, leaderboard *board)
{
    double min_score = board->results[board->ranking[0]].signed_score - SCORE_TOLERANCE;
    size_t n_kept = 0;

    for (size_t i = 0; i < board->count; i++)
        if (board->results[i].signed_score >= min_score)
            board->best[n_kept++] = board->best[i];
    board->count = n_kept;
    rank_learners(ctx, board);
}

static void score_on_all_folds(fm_context *ctx, leaderboard *board)
{
    fm_candidate slowest_first[FM_MAX_SEARCH_SPACES]; /* fold_results alias those of `best` */

    for (size_t i = 0; i < board->count; i++)
        slowest_first[i] = board->best[board->count - 1 - i];
    fm_cv_run(ctx, &board->cv, slowest_first, board->count, board->cv.folds.count);
    rank_learners(ctx, board);
}

fm_json fm_compare_learners(fm_context *ctx, fm_selection *selection)
{
    leaderboard board = {.selection = selection};
    fm_json rows = FM_ARRAY;

    initialize_leaderboard(ctx, &board);
    board.cv.computes_train_scores = true;
    tune_learners(ctx, &board);
    score_on_all_folds(ctx, &board);
    for (size_t rank = 0; rank < board.count; rank++) {
        const fm_train_config *config = board.best[board.ranking[rank]].config;
        const fm_cv_result *result = &board.results[board.ranking[rank]];

        FM_ADD_ROW(ctx, &rows, fm_json_make_number((double)rank + 1),
                   fm_json_make_text(config->learner->name), config->options.specified,
                   fm_json_make_number(result->score), fm_json_make_number(result->score_sd),
                   fm_json_make_number(result->train_score),
                   fm_json_make_text(result->error ? result->error->message : NULL));
    }
    selection->has_unconverged_fit = !board.results[board.ranking[0]].converged;
    return rows;
}

/* Replaces the error's hint, which may name arguments that ml_fit lacks. */
static _Noreturn void fail_auto(fm_context *ctx, const fm_error *error)
{
    if (error->code != FM_DATA_EXCEPTION)
        fm_raise_error(ctx, error);
    fm_fail(ctx, FM_DATA_EXCEPTION, "Name an algorithm instead of \"auto\".",
            "the learners cannot be compared: %s", error->message);
}

const fm_train_config *fm_select_best_config(fm_context *ctx, fm_selection *selection)
{
    leaderboard board = {.selection = selection};
    const fm_cv_result *result;
    fm_error error;

    /*
     * The user did not specify n_folds, so it is reduced if the rows, groups or times are too few.
     */
    while (!fm_try(ctx, initialize_leaderboard, &board, &error))
        if (error.code != FM_DATA_EXCEPTION || --selection->n_folds < 2)
            fail_auto(ctx, &error);
    tune_learners(ctx, &board);
    drop_low_scoring_learners(ctx, &board);
    if (board.count > 1)
        score_on_all_folds(ctx, &board);
    result = &board.results[board.ranking[0]];
    /* If no learner has a score, a table under FM_MIN_ROWS_FOR_HOLDOUT rows gets the simplest one.
     */
    if (result->error && selection->data->n_rows >= FM_MIN_ROWS_FOR_HOLDOUT)
        fail_auto(ctx, result->error);
    return board.best[board.ranking[0]].config;
}
