/* One boosting round: grows a tree per score, adds its leaf outputs, and updates the gradients. */
#include "core/algorithms/tree/train/boosting/booster.h"

#include <math.h>

#include "core/base/random.h"
#include "core/base/threads.h"

#define CHUNK_CELLS 8192
#define MIN_THREADED_CELLS 2048
/* With more rows, all threads use one grower, since each grower has index arrays of all rows. */
#define MAX_ROWS_PER_THREAD_GROWER 200000
/* A Newton step for a rare class or count can be huge, so it is clipped on the log scale. */
#define MAX_LOG_OUTPUT 5.0

typedef struct boosting_round {
    const fm_boosting_state *boosting;
    fm_booster *boosters;
} boosting_round;

static size_t get_chunk_rows(const fm_tree_objective *objective)
{
    return FM_MAX(CHUNK_CELLS / FM_GRADIENT_BLOCK_ROWS / objective->n_scores, 2) *
           FM_GRADIENT_BLOCK_ROWS;
}

static size_t count_chunks(const fm_tree_objective *objective)
{
    return (objective->table->n_rows + get_chunk_rows(objective) - 1) / get_chunk_rows(objective);
}

static void compute_chunk_gradients(fm_context *ctx, void *arg, size_t index)
{
    const fm_tree_objective *objective = &((const boosting_round *)arg)->boosting->objective;
    fm_booster *booster = &((boosting_round *)arg)->boosters[index / count_chunks(objective)];
    size_t chunk = index % count_chunks(objective), n_scores = objective->n_scores;
    size_t first = chunk * get_chunk_rows(objective);
    size_t end = FM_MIN(first + get_chunk_rows(objective), objective->table->n_rows);
    fm_gradient_sums *sums = booster->sums + chunk * n_scores;
    double losses[2] = {0};
    float *scratch = n_scores > 1 ? FM_NEW_2D(ctx, float, n_scores, FM_GRADIENT_BLOCK_ROWS) : NULL;
    for (size_t k = 0; k < n_scores; k++)
        sums[k] = (fm_gradient_sums){0};
    for (; first < end; first += FM_GRADIENT_BLOCK_ROWS)
        FM_KERNELS(ctx, fm_tree_objective)
            ->compute_gradients(&booster->gradient_state, first,
                                FM_MIN(FM_GRADIENT_BLOCK_ROWS, end - first), scratch, sums, losses);
    booster->chunk_losses[2 * chunk] = losses[0];
    booster->chunk_losses[2 * chunk + 1] = losses[1];
    if (scratch)
        fm_free(ctx, scratch);
}

static void reduce_chunks(const fm_tree_objective *objective, fm_booster *booster)
{
    double unit = objective->loss_unit / objective->weight_scale;
    booster->loss = booster->base_loss;
    booster->validation_loss = 0;
    for (size_t chunk = 0; chunk < count_chunks(objective); chunk++) {
        booster->loss += booster->chunk_losses[2 * chunk] * unit;
        booster->validation_loss += booster->chunk_losses[2 * chunk + 1] * unit;
        for (size_t k = 0; chunk && k < objective->n_scores; k++) {
            const fm_gradient_sums *part = &booster->sums[chunk * objective->n_scores + k];
            booster->sums[k].sum_abs_gradients += part->sum_abs_gradients;
            booster->sums[k].sum_squared_gradients += part->sum_squared_gradients;
            booster->sums[k].sum_hessians += part->sum_hessians;
        }
    }
}

static void update_gradients(fm_context *ctx, const fm_boosting_state *boosting,
                             fm_booster *boosters, size_t count)
{
    const fm_tree_objective *objective = &boosting->objective;
    boosting_round round = {boosting, boosters};
    for (size_t i = 0; objective->loss->needs_leaf_renewal && i < count; i++)
        if (objective->loss->has_threshold || boosters[i].n_rounds == 0)
            boosters[i].gradient_state.threshold =
                fm_compute_huber_threshold(ctx, objective, boosters[i].gradient_state.scores);
    size_t n_tasks = count * count_chunks(objective);
    if (count * objective->table->n_rows * objective->n_scores >= MIN_THREADED_CELLS)
        fm_parallel_for(ctx, n_tasks, compute_chunk_gradients, &round);
    else
        for (size_t i = 0; i < n_tasks; i++)
            compute_chunk_gradients(ctx, &round, i);
    for (size_t i = 0; i < count; i++)
        reduce_chunks(objective, &boosters[i]);
}

fm_booster fm_booster_new(fm_context *ctx, const fm_boosting_state *boosting,
                          const fm_train_test_split *split, const double *initial_scores,
                          uint64_t seed)
{
    const fm_tree_objective *objective = &boosting->objective;
    size_t n_rows = objective->table->n_rows, n_scores = objective->n_scores;
    const uint8_t *is_validation = split ? (const uint8_t *)split->test : NULL;
    fm_booster booster = {
        .gradient_state = {.objective = objective,
                           .scores = FM_NEW_2D(ctx, double, n_rows, n_scores),
                           .gradients = FM_NEW(ctx, fm_gradient, n_rows * n_scores),
                           .is_validation = is_validation},
        .is_training = split ? split->train : NULL,
        .sums = FM_NEW(ctx, fm_gradient_sums, count_chunks(objective) * n_scores),
        .chunk_losses = FM_NEW(ctx, double, 2 * count_chunks(objective)),
        .seed = seed};
    for (size_t k = 0; k < n_scores; k++) {
        for (size_t row = 0; row < n_rows; row++) {
            booster.gradient_state.scores[k * n_rows + row] = initial_scores[k];
            if (objective->score_offsets)
                booster.gradient_state.scores[k * n_rows + row] +=
                    objective->score_offsets[k * n_rows + row];
            fm_check_interrupts_at_row(ctx, k * n_rows + row);
        }
    }
    for (size_t row = 0; objective->loss->needs_leaf_renewal && row < n_rows; row++) {
        const fm_binned_table *table = objective->table;
        double loss =
            fm_compute_pinball_loss(table->y[row] - objective->base[0], objective->quantile) *
            (table->w ? table->w[row] : 1) * objective->loss_unit * objective->target_scale;
        booster.base_loss += loss;
        booster.validation_base_loss += is_validation && is_validation[row] ? loss : 0;
        fm_check_interrupts_at_row(ctx, row);
    }
    update_gradients(ctx, boosting, &booster, 1);
    return booster;
}

/* Fills `rows` with the next tree's sample, followed by the other rows. Returns the sample size. */
static size_t sample_training_rows(fm_context *ctx, const fm_boosting_state *boosting,
                                   const fm_booster *booster, double subsample, uint64_t key,
                                   uint32_t *rows)
{
    const bool *is_training = booster->is_training;
    size_t n_rows = boosting->objective.table->n_rows, n_sampled = 0;
    if (!is_training && subsample >= 1) {
        for (size_t row = 0; row < n_rows; row++)
            rows[row] = (uint32_t)row;
        return n_rows;
    }
    uint64_t threshold = (uint64_t)(subsample * 0x1p16), bits = 0;
    for (size_t row = 0; row < n_rows; row++) {
        bits = row % 4 ? bits >> 16 : fm_random(key, row);
        bool is_sampled = ((bits & 0xFFFF) < threshold) & (!is_training || is_training[row]);
        rows[n_sampled] = rows[n_rows - 1 - row + n_sampled] = (uint32_t)row;
        n_sampled += is_sampled;
        fm_check_interrupts_at_row(ctx, row);
    }
    /* An empty sample is replaced by all training rows. */
    if (n_sampled == 0 && subsample < 1)
        return sample_training_rows(ctx, boosting, booster, 1, key, rows);
    FM_ASSERT(n_sampled > 0);
    for (size_t low = n_sampled, high = n_rows - 1; low < high; low++, high--) {
        uint32_t first = rows[low];
        rows[low] = rows[high];
        rows[high] = first;
    }
    return n_sampled;
}

/* The grower constrains Newton steps. This constrains renewed leaf outputs, from the root down. */
static void enforce_monotone_outputs(const fm_grower *grower, double *outputs)
{
    fm_node *nodes = grower->nodes;
    fm_node_state *node_states = grower->node_states;
    for (int32_t i = grower->n_nodes - 1; i >= 0; i--) {
        const fm_node *node = &nodes[i];
        if (node->feature != FM_LEAF)
            outputs[i] = (outputs[node->left] * nodes[node->left].n_rows +
                          outputs[node->right] * nodes[node->right].n_rows) /
                         node->n_rows;
    }
    for (int32_t i = 0; i < grower->n_nodes; i++) {
        const fm_node *node = &nodes[i];
        outputs[i] =
            FM_MIN(FM_MAX(outputs[i], node_states[i].min_output), node_states[i].max_output);
        if (node->feature == FM_LEAF)
            continue;
        fm_node_state *left = &node_states[node->left], *right = &node_states[node->right];
        left->min_output = right->min_output = node_states[i].min_output;
        left->max_output = right->max_output = node_states[i].max_output;
        double middle = (outputs[node->left] + outputs[node->right]) / 2;
        middle = FM_MIN(FM_MAX(middle, node_states[i].min_output), node_states[i].max_output);
        if (grower->config.monotone_constraints[node->feature] > 0)
            left->max_output = right->min_output = middle;
        else if (grower->config.monotone_constraints[node->feature] < 0)
            left->min_output = right->max_output = middle;
    }
}

static double *compute_leaf_outputs(fm_context *ctx, const fm_boosting_state *boosting,
                                    const fm_booster *booster, const fm_grower *grower)
{
    const fm_tree_objective *objective = &boosting->objective;
    double *outputs = FM_ZEROS(ctx, double, grower->n_nodes);
    for (int32_t i = 0; i < grower->n_nodes; i++) {
        fm_row_span span = grower->node_states[i].rows;
        if (grower->nodes[i].feature != FM_LEAF)
            continue;
        if (objective->loss->needs_leaf_renewal)
            outputs[i] = fm_renew_leaf_value(ctx, objective, booster->gradient_state.scores,
                                             grower->rows + span.first, span.count,
                                             booster->gradient_state.threshold);
        else if (objective->loss->link == FM_LINK_IDENTITY)
            outputs[i] = fm_compute_leaf_output(grower, i) / objective->target_scale;
        else
            outputs[i] =
                fmin(fmax(fm_compute_leaf_output(grower, i), -MAX_LOG_OUTPUT), MAX_LOG_OUTPUT);
        outputs[i] *= boosting->learning_rate;
    }
    if (grower->config.monotone_constraints && objective->loss->needs_leaf_renewal)
        enforce_monotone_outputs(grower, outputs);
    return outputs;
}

typedef struct score_update {
    const fm_grower *grower;
    const double *outputs;
    double *scores;
    size_t n_chunks;
} score_update;

static const uint32_t *find_lower_bound(const uint32_t *rows, size_t count, size_t row)
{
    while (count) {
        size_t half = count / 2;
        bool is_before = rows[half] < row;
        rows += is_before ? half + 1 : 0;
        count = is_before ? count - half - 1 : half;
    }
    return rows;
}

/* Updates the scores of one chunk of rows, which stays in the CPU cache across the leaves. */
static void update_chunk_scores(fm_context *ctx, void *arg, size_t chunk)
{
    const score_update *update = arg;
    const fm_grower *grower = update->grower;
    size_t n_rows = grower->table->n_rows, low = n_rows * chunk / update->n_chunks,
           high = n_rows * (chunk + 1) / update->n_chunks;
    for (int32_t i = 0; i < grower->n_nodes; i++) {
        const fm_row_span spans[] = {grower->node_states[i].rows,
                                     grower->node_states[i].out_of_bag_rows};
        double output = update->outputs[i], *scores = update->scores;
        for (size_t s = 0; grower->nodes[i].feature == FM_LEAF && s < 2; s++) {
            const uint32_t *row = grower->rows + spans[s].first, *end = row + spans[s].count;
            for (row = chunk ? find_lower_bound(row, spans[s].count, low) : row;
                 row < end && *row < high; row++)
                scores[*row] += output;
        }
        fm_check_interrupts_at_row(ctx, (size_t)i);
    }
}

static double compute_cover(fm_context *ctx, const fm_grower *grower, fm_row_span span)
{
    double cover = grower->table->w ? 0 : span.count;
    for (size_t i = 0; grower->table->w && i < span.count; i++) {
        cover += grower->table->w[grower->rows[span.first + i]];
        fm_check_interrupts_at_row(ctx, i);
    }
    return cover;
}

static void add_tree(fm_context *ctx, const fm_boosting_state *boosting, fm_booster *booster,
                     size_t score, fm_grower *grower)
{
    const fm_tree_objective *objective = &boosting->objective;
    size_t n_rows = objective->table->n_rows;
    size_t index = (size_t)booster->n_rounds * objective->n_scores + score;
    uint64_t key = fm_random(booster->seed, index);
    fm_tree_input input = {.gradients = booster->gradient_state.gradients + score * n_rows,
                           .min_gain = boosting->min_impurity_decrease * objective->total_weight /
                                       objective->gain_unit,
                           .seed = fm_random(key, 0)};
    fm_compute_gradient_scales(grower, &booster->sums[score], &input);
    size_t n_sampled = sample_training_rows(ctx, boosting, booster, boosting->subsample,
                                            fm_random(key, 1), grower->rows);
    fm_grow_tree(ctx, grower, &input, n_sampled, n_rows - n_sampled);

    double *outputs = compute_leaf_outputs(ctx, boosting, booster, grower);
    score_update update = {grower, outputs, booster->gradient_state.scores + score * n_rows,
                           n_rows / (4 * CHUNK_CELLS) + 1};
    if (update.n_chunks > 1)
        fm_parallel_for(ctx, update.n_chunks, update_chunk_scores, &update);
    else
        update_chunk_scores(ctx, &update, 0);

    for (int32_t i = 0; booster->writer && i < grower->n_nodes; i++) {
        fm_node *node = &grower->nodes[i];
        node->cover =
            node->feature == FM_LEAF ? compute_cover(ctx, grower, grower->node_states[i].rows) : 0;
        node->impurity = NAN;
        node->gain *= objective->gain_unit;
    }
    if (booster->writer)
        fm_ensemble_set_tree(ctx, booster->writer, (int32_t)index,
                             &(fm_tree){grower->n_nodes, grower->nodes, 1, outputs});
    fm_free(ctx, outputs);
}

static void add_tree_task(fm_context *ctx, void *arg, size_t index)
{
    const boosting_round *round = arg;
    size_t n_scores = round->boosting->objective.n_scores;
    add_tree(ctx, round->boosting, &round->boosters[index / n_scores], index % n_scores,
             round->boosting->thread_growers[ctx->worker_index]);
}

void fm_run_boosting_round(fm_context *ctx, fm_boosting_state *boosting, fm_booster *boosters,
                           size_t n_boosters)
{
    const fm_binned_table *table = boosting->objective.table;
    size_t n_scores = boosting->objective.n_scores, n_trees = n_boosters * n_scores;
    size_t n_threads = (size_t)ctx->n_threads;
    FM_ASSERT(n_boosters > 0);
    if (n_threads > 1 && n_trees > 1 && table->n_rows <= MAX_ROWS_PER_THREAD_GROWER) {
        if (!boosting->thread_growers)
            boosting->thread_growers = FM_ZEROS(ctx, fm_grower *, n_threads);
        for (size_t i = 0; i < FM_MIN(n_threads, n_trees); i++)
            if (!boosting->thread_growers[i])
                boosting->thread_growers[i] =
                    fm_grower_new(ctx, table, &boosting->grower_config, 1);
        fm_parallel_for(ctx, n_trees, add_tree_task, &(boosting_round){boosting, boosters});
    } else {
        if (!boosting->shared_grower)
            boosting->shared_grower =
                fm_grower_new(ctx, table, &boosting->grower_config, ctx->n_threads);
        for (size_t i = 0; i < n_trees; i++)
            add_tree(ctx, boosting, &boosters[i / n_scores], i % n_scores, boosting->shared_grower);
    }
    for (size_t i = 0; i < n_boosters; i++)
        boosters[i].n_rounds++;
    update_gradients(ctx, boosting, boosters, n_boosters);
}
