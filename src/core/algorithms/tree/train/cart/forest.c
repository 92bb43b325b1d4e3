/* Random forests (Breiman, 2001). Each thread grows whole trees. */
#include <math.h>
#include <string.h>

#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/train/cart/cart.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/algorithms/tree/train/tree_options.h"
#include "core/base/random.h"
#include "core/base/threads.h"
#include "core/data/split/splitter.h"

#define MAX_TREES 100000
#define TARGET_SIZE_FRACTION 0.9 /* of FM_MAX_MODEL_BYTES, for the default min_samples_leaf */
#define CELLS_PER_REPORT 4e6     /* rows x features tried per thread between progress reports */
#define NODE_BYTES (2 * (sizeof(fm_node) + sizeof(fm_node_state))) /* arrays grow by 2x */
#define MAX_VOTE_CELLS ((size_t)1 << 20)
#define MIN_REPLICA_RATE 0.2 /* fewer replicas hardly affect the bootstrap or its score */
#define VOTE_FIXED_POINT_SCALE 0x1p40
#define LEAF_BYTES 32
#define PROBABILITY_BYTES 12
#define LEVEL_SET_BYTES 24
#define MAX_SHARED_SET_LEVELS 8 /* sets of so few levels recur, and are stored once */

static const fm_option forest_options[] = {
    {"n_estimators", FM_OPTION_INTEGER, FM_DEFAULT_NUMBER(100), .min = 1, .max = MAX_TREES,
     .help = "The number of trees."},
    {"subsample", FM_OPTION_NUMBER, FM_DEFAULT_NUMBER(1), .min_exclusive = true, .max = 1,
     .help = "The number of rows drawn for each tree, as a fraction of the table."},
    {"bootstrap", FM_OPTION_BOOL, FM_DEFAULT_BOOL(true),
     .help = "Whether rows are drawn with replacement."},
    {0}};

/*
 * The out-of-bag predictions of the rows at multiples of `row_stride`. The sums are fixed-point
 * integers, so the threads may add to them in any order.
 */
typedef struct out_of_bag_votes {
    size_t row_stride, width;
    double offset, scale;
    _Atomic int64_t *sums; /* per row: `width` sums, then the number of trees */
} out_of_bag_votes;

typedef struct forest_builder {
    const fm_binned_table *table;
    fm_cart *carts; /* per thread */
    fm_ensemble_writer *writer;
    uint64_t seed;
    size_t n_draws;
    bool bootstrap;
    size_t first_tree;
    atomic_size_t n_bytes;
    out_of_bag_votes votes;
} forest_builder;

static out_of_bag_votes create_votes(fm_context *ctx, const fm_binned_table *table,
                                     int32_t n_classes)
{
    out_of_bag_votes oob = {.row_stride = 1, .width = n_classes > 2 ? (size_t)n_classes : 1};
    while (table->n_rows / oob.row_stride * (oob.width + 1) > MAX_VOTE_CELLS)
        oob.row_stride *= 2;
    double low = n_classes ? 0 : table->y[0], high = n_classes ? 1 : low;
    for (size_t row = 0; !n_classes && row < table->n_rows; row++) {
        low = FM_MIN(low, table->y[row]);
        high = FM_MAX(high, table->y[row]);
        fm_check_interrupts_at_row(ctx, row);
    }
    oob.offset = low;
    oob.scale = VOTE_FIXED_POINT_SCALE / FM_MAX(high - low, 1e-200);
    oob.sums =
        fm_alloc_zero(ctx, table->n_rows / oob.row_stride + 1, (oob.width + 1) * sizeof *oob.sums);
    return oob;
}

static void add_tree_votes(fm_context *ctx, const out_of_bag_votes *oob, const fm_grower *grower,
                           const fm_tree *tree)
{
    FM_ASSERT((oob->row_stride & (oob->row_stride - 1)) == 0);
    int shift = __builtin_ctzll(oob->row_stride);
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        fm_row_span span = grower->node_states[node].out_of_bag_rows;
        if (tree->nodes[node].feature != FM_LEAF || !span.count)
            continue;
        const uint32_t *rows = grower->rows + span.first;
        for (size_t k = 0; k <= oob->width; k++) {
            double value = k < oob->width ? tree->values[(size_t)node * oob->width + k] : 0;
            int64_t vote = k < oob->width ? (int64_t)((value - oob->offset) * oob->scale) : 1;
            for (size_t i = 0; vote && i < span.count; i++)
                atomic_fetch_add_explicit(&oob->sums[(rows[i] >> shift) * (oob->width + 1) + k],
                                          vote, memory_order_relaxed);
        }
        fm_check_interrupts(ctx);
    }
}

static int32_t find_majority_class(const out_of_bag_votes *oob, const _Atomic int64_t *sums)
{
    if (oob->width == 1)
        return (double)sums[0] > oob->scale / 2 * (double)sums[1];
    size_t best = 0;
    for (size_t k = 1; k < oob->width; k++)
        best = sums[k] > sums[best] ? k : best;
    return (int32_t)best;
}

/* The weighted accuracy or R². NaN if no row was ever out of bag. */
static double compute_out_of_bag_score(const out_of_bag_votes *oob, const fm_binned_table *table,
                                       bool is_classification)
{
    double weight = 0, loss = 0, mean = 0, total_sum_squares = 0;
    for (size_t row = 0; row < table->n_rows; row += oob->row_stride) {
        const _Atomic int64_t *sums = oob->sums + row / oob->row_stride * (oob->width + 1);
        double w = table->w ? table->w[row] : 1, y = table->y[row];
        if (!sums[oob->width])
            continue;
        double error = is_classification
                           ? find_majority_class(oob, sums) != y
                           : (double)sums[0] / (double)sums[1] / oob->scale + (oob->offset - y);
        double deviation = y - mean;
        weight += w;
        loss += w * error * error;
        mean += deviation * (w / weight);
        total_sum_squares += w * deviation * (y - mean);
    }
    return 1 - loss / (is_classification ? weight : total_sum_squares);
}

static void draw_rows(fm_context *ctx, const forest_builder *builder, uint64_t key,
                      uint8_t *draw_counts)
{
    size_t n_rows = builder->table->n_rows, remaining_draws = builder->n_draws;
    FM_ASSERT(remaining_draws <= n_rows);
    memset(draw_counts, 0, n_rows);
    for (size_t i = 0; remaining_draws; i++) {
        uint64_t bits = fm_random(key, i);
        if (builder->bootstrap) {
            draw_counts[fm_random_to_index(bits, n_rows)]++;
            remaining_draws--;
        } else {
            draw_counts[i] = fm_random_to_index(bits, n_rows - i) < remaining_draws;
            remaining_draws -= draw_counts[i];
        }
        fm_check_interrupts_at_row(ctx, i);
    }
}

static void grow_tree(fm_context *ctx, void *arg, size_t index)
{
    forest_builder *builder = arg;
    fm_cart *cart = &builder->carts[ctx->worker_index];
    uint64_t key = fm_random(builder->seed, builder->first_tree + index);
    draw_rows(ctx, builder, fm_random(key, 0), cart->draw_counts);
    fm_tree tree = fm_cart_grow(ctx, cart, fm_random(key, 1), false);
    add_tree_votes(ctx, &builder->votes, cart->grower, &tree);
    builder->n_bytes +=
        fm_ensemble_set_tree(ctx, builder->writer, (int32_t)(builder->first_tree + index), &tree);
}

/* The approximate stored size of a leaf and its split. */
static double estimate_leaf_bytes(const fm_schema *schema, double rows_per_leaf)
{
    int32_t max_levels = 0;
    for (int32_t j = 0; j < schema->n_features; j++)
        if (schema->features[j].role == FM_CATEGORY)
            max_levels = FM_MAX(max_levels, schema->features[j].n_levels);
    double n_probabilities =
        schema->n_classes > 2 ? FM_MIN(rows_per_leaf, schema->n_classes) - 1 : 0;
    return LEAF_BYTES + (max_levels > MAX_SHARED_SET_LEVELS ? LEVEL_SET_BYTES : 0) +
           PROBABILITY_BYTES * n_probabilities;
}

/*
 * The smallest min_samples_leaf at which the forest stays within FM_MAX_MODEL_BYTES, even if no
 * leaf is pure.
 */
static int32_t choose_min_samples_leaf(const fm_fit *fit, double n_trees, double distinct_rows)
{
    double max_leaves = FM_MIN(fm_option_get_number(fit->options, "max_leaf_nodes", INFINITY),
                               exp2(fm_option_get_number(fit->options, "max_depth", INFINITY)));
    double rows_per_leaf = 1;
    while (FM_MIN(distinct_rows / rows_per_leaf, max_leaves) *
                   estimate_leaf_bytes(fit->schema, rows_per_leaf) * n_trees >
               TARGET_SIZE_FRACTION * FM_MAX_MODEL_BYTES &&
           rows_per_leaf < distinct_rows / 4)
        rows_per_leaf = ceil(rows_per_leaf * 1.1);
    return (int32_t)rows_per_leaf;
}

static void check_projected_size(fm_context *ctx, const forest_builder *builder, size_t n_grown,
                                 size_t n_trees)
{
    double projected = (double)builder->n_bytes / (double)n_grown * (double)n_trees;
    /* The first trees give a rough estimate, so they get a tolerance of up to 10%. */
    if (projected > FM_MAX_MODEL_BYTES * (1 + 0.1 * (double)(n_trees - n_grown) / (double)n_trees))
        fm_fail(ctx, FM_LIMIT_EXCEEDED,
                "Raise \"min_samples_leaf\", or lower \"n_estimators\" or \"max_leaf_nodes\".",
                "the forest would take about %.0f MB, exceeding the size limit of %zu MB",
                projected / (1 << 20), FM_MAX_MODEL_BYTES >> 20);
}

static void grow_trees(fm_context *ctx, forest_builder *builder, size_t n_trees)
{
    double cells = (double)builder->table->n_rows * builder->carts[0].grower->config.max_features;
    size_t trees_per_thread = 1, max_trees_per_thread = (size_t)(CELLS_PER_REPORT / cells) + 1;
    while (builder->first_tree < n_trees) {
        size_t count =
            FM_MIN(trees_per_thread * (size_t)ctx->n_threads, n_trees - builder->first_tree);
        fm_parallel_for(ctx, count, grow_tree, builder);
        builder->first_tree += count;
        check_projected_size(ctx, builder, builder->first_tree, n_trees);
        fm_report_progress(ctx, "forest", (double)builder->first_tree / (double)n_trees, NAN);
        trees_per_thread = max_trees_per_thread;
    }
}

static void fit_forest(fm_fit *fit)
{
    fm_context *ctx = fit->ctx;
    size_t n_trees = (size_t)fm_option_get_number(fit->options, "n_estimators", 0);
    double subsample = fm_option_get_number(fit->options, "subsample", 1),
           n_rows = (double)fit->n_rows;
    double n_features = fit->schema->n_features;
    bool is_classification = fit->schema->task == FM_CLASSIFICATION;
    forest_builder builder = {.seed = fit->config->seed,
                              .n_draws = (size_t)FM_MAX(round(subsample * n_rows), 1),
                              .bootstrap = fm_option_get_bool(fit->options, "bootstrap")};

    double distinct_rows = n_rows * (builder.bootstrap ? -expm1(-subsample) : subsample);
    fm_tree_defaults defaults = {
        .max_leaves = INT32_MAX,
        .min_samples_leaf = choose_min_samples_leaf(fit, (double)n_trees, distinct_rows),
        .max_features = (int32_t)(is_classification ? sqrt(n_features) : ceil(n_features / 2)),
        .max_bins = FM_MAX_NARROW_BINS};
    fm_grower_config grower_config = fm_resolve_cart_config(fit, &defaults);
    size_t n_carts = FM_MIN((size_t)ctx->n_threads, n_trees);
    size_t max_leaves =
        (size_t)FM_MIN(distinct_rows / grower_config.min_samples_leaf, grower_config.max_leaves);
    size_t cart_bytes = fit->n_rows * FM_CART_ROW_BYTES + 2 * max_leaves * NODE_BYTES;
    size_t model_bytes = n_trees * max_leaves *
                         (size_t)estimate_leaf_bytes(fit->schema, grower_config.min_samples_leaf);
    const bool *is_replica =
        fm_find_replicas(ctx, fit->data, MIN_REPLICA_RATE, FM_BINNING_SHUFFLE_SEED);
    builder.table = fm_prepare_binned_table(
        fit, &defaults, n_carts * cart_bytes + 2 * FM_MIN(model_bytes, FM_MAX_MODEL_BYTES));

    fm_ensemble_spec spec = {.schema = fit->schema,
                             .averaged = true,
                             .omit_node_stats = true,
                             .has_null = fit->data->has_null};
    builder.writer = fm_ensemble_begin(ctx, &spec, (int32_t)n_trees);
    builder.votes = create_votes(ctx, builder.table, grower_config.n_classes);
    builder.carts = FM_NEW(ctx, fm_cart, n_carts);
    for (size_t i = 0; i < n_carts; i++) {
        builder.carts[i] = fm_cart_new(fit, builder.table, &grower_config, 1);
        builder.carts[i].is_replica = is_replica;
        builder.carts[i].out_of_bag_stride = builder.votes.row_stride;
    }
    grow_trees(ctx, &builder, n_trees);

    /*
     * Trees train on other rows of an out-of-bag row's group, and on later times, so the score
     * would have data leakage.
     */
    double score = fit->data->keys
                       ? NAN
                       : compute_out_of_bag_score(&builder.votes, builder.table, is_classification);
    if (isfinite(score))
        fm_put_number(fit->out, "info.oob_score", score);
    fm_ensemble_write(builder.writer, (int32_t)n_trees, fit->out);
    fit->kind = &fm_ensemble_kind;
}

const fm_learner fm_forest_learner = {
    .name = "forest",
    .description = "a random forest",
    .tasks = FM_SUPPORTS_REGRESSION | FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_BUILDS_TREES,
    .options = (const fm_option *const[]){forest_options, fm_tree_feature_options,
                                          fm_tree_criterion_options, fm_tree_size_options, NULL},
    .prepare = fm_prepare_criterion,
    .fit = fit_forest,
};
