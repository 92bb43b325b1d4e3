/* The decision tree learner, with cost-complexity pruning at a given or a validated alpha. */
#include <math.h>
#include <string.h>

#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/pruning.h"
#include "core/algorithms/tree/train/cart/cart.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/algorithms/tree/train/tree_options.h"
#include "core/data/split/splitter.h"

#define MAX_EXACT_SPLIT_ROWS 50000
#define MAX_CLASS_CELLS (16 << 20) /* bins x classes, of which each thread holds a table */
#define DEFAULT_FOLDS 10
#define DEFAULT_VALIDATION_FRACTION 0.25

static const fm_option pruning_options[] = {
    {"ccp_alpha", FM_OPTION_NUMBER, FM_DEFAULT_NUMBER(0), .max = INFINITY,
     .help = "Complexity parameter of cost-complexity pruning, in mean impurity per leaf."},
    {"prune", FM_OPTION_CHOICE, FM_DEFAULT_TEXT("none"), .choices = "none cv holdout",
     .help = "Chooses ccp_alpha by cross-validation, or on a holdout."},
    {"prune_folds", FM_OPTION_INTEGER, .min = 2, .max = 100,
     .help = "With prune cv, the number of folds; by default 10."},
    {"validation_fraction", FM_OPTION_NUMBER, .min_exclusive = true, .max = 1,
     .max_exclusive = true,
     .help = "With prune holdout, the fraction of the rows held out; by default 0.25."},
    {0}};

static void prepare_tree(fm_context *ctx, fm_train_config *config)
{
    const fm_options *options = &config->options;
    fm_prepare_criterion(ctx, config);
    if (!fm_option_equals(options, "prune", "none") &&
        fm_option_get_number(options, "ccp_alpha", 0) > 0)
        fm_option_forbid(ctx, options, "ccp_alpha", "when \"prune\" chooses it");
    if (!fm_option_equals(options, "prune", "cv"))
        fm_option_forbid(ctx, options, "prune_folds", "unless \"prune\" is \"cv\"");
    if (!fm_option_equals(options, "prune", "holdout"))
        fm_option_forbid(ctx, options, "validation_fraction", "unless \"prune\" is \"holdout\"");
}

/* An unconstrained tree would overfit. With any size option, the default is scikit-learn's 1. */
static int32_t choose_min_samples_leaf(const fm_fit *fit)
{
    static const char *const limits[] = {"max_depth", "max_leaf_nodes", "min_samples_split",
                                         "min_impurity_decrease", "ccp_alpha"};
    for (size_t i = 0; i < FM_LENGTH(limits); i++)
        if (fm_option_is_specified(fit->options, limits[i]))
            return 1;
    if (!fm_option_equals(fit->options, "prune", "none"))
        return 1;
    double rows_per_class = (double)fit->n_rows / FM_MAX(fit->schema->n_classes, 2);
    double n_other_classes = FM_MAX(fit->schema->n_classes - 1, 1);
    return (int32_t)FM_MAX(sqrt(rows_per_class / n_other_classes) / 3, 1);
}

typedef struct weighted_loss {
    double sum, weight;
} weighted_loss;

/*
 * The squared error of a node's values on the rows of `span` with `is_included`; for
 * classification, the Brier score.
 */
static weighted_loss compute_node_loss(fm_context *ctx, const fm_grower *grower,
                                       const fm_tree *tree, int32_t node, fm_row_span span,
                                       const bool *is_included)
{
    const fm_binned_table *table = grower->table;
    const double *values = tree->values + (size_t)node * (size_t)tree->width;
    weighted_loss loss = {0};
    double sum_squares = 1;
    for (int32_t k = 0; k < tree->width; k++)
        sum_squares += values[k] * values[k];
    for (size_t i = 0; i < span.count; i++) {
        uint32_t row = grower->rows[span.first + i];
        double y = table->y[row], weight = table->w ? table->w[row] : 1;
        double error = tree->width > 1 ? sum_squares - 2 * values[(int32_t)y]
                                       : (y - values[0]) * (y - values[0]);
        if (is_included[row]) {
            loss.sum += weight * error;
            loss.weight += weight;
        }
        fm_check_interrupts_at_row(ctx, i);
    }
    return loss;
}

/* The candidate alphas, ascending, and the increase of the validation loss at each. */
typedef struct alpha_candidates {
    size_t count;
    double *alphas, *loss_increases;
    double unpruned_loss; /* the validation loss before any increase */
    double null_loss;     /* each root's mean training loss, times its fold's test weight */
} alpha_candidates;

/* Each subtree of the path is optimal for a range of alphas, represented by its geometric mean. */
static alpha_candidates list_candidates(fm_context *ctx, const fm_pruning_path *path)
{
    alpha_candidates candidates = {.count = (size_t)path->n_steps};
    candidates.alphas = FM_NEW(ctx, double, candidates.count);
    candidates.loss_increases = FM_ZEROS(ctx, double, candidates.count + 1);
    for (size_t i = 0; i + 1 < candidates.count; i++) {
        double low = path->steps[i].alpha, high = path->steps[i + 1].alpha;
        candidates.alphas[i] = FM_MIN(FM_MAX(sqrt(low) * sqrt(high), low), high);
    }
    candidates.alphas[candidates.count - 1] = INFINITY;
    return candidates;
}

static size_t find_lower_bound(const alpha_candidates *candidates, double alpha)
{
    size_t low = 0, high = candidates->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (candidates->alphas[middle] < alpha)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Grows a tree on the drawn rows, and adds each split's test loss at the alpha that prunes it. */
static void evaluate_candidates(fm_context *ctx, fm_cart *cart, const fm_train_test_split *split,
                                alpha_candidates *candidates)
{
    const fm_grower *grower = cart->grower;
    fm_tree tree = fm_cart_grow(ctx, cart, 0, true);
    fm_mark mark = fm_get_mark(ctx);
    fm_pruning_path path = fm_compute_pruning_path(ctx, &tree);
    double *losses = FM_NEW(ctx, double, tree.n_nodes);
    for (int32_t i = tree.n_nodes - 1; i >= 0; i--) {
        const fm_node *node = &tree.nodes[i];
        weighted_loss loss = compute_node_loss(ctx, grower, &tree, i,
                                               grower->node_states[i].out_of_bag_rows, split->test);
        losses[i] = loss.sum;
        if (i == 0) {
            weighted_loss training =
                compute_node_loss(ctx, grower, &tree, 0, grower->node_states[0].rows, split->train);
            candidates->null_loss += training.sum / training.weight * loss.weight;
        }
        if (node->feature == FM_LEAF)
            candidates->unpruned_loss += losses[i];
        else
            candidates->loss_increases[find_lower_bound(candidates, path.node_alphas[i])] +=
                losses[i] - losses[node->left] - losses[node->right];
        fm_check_interrupts(ctx);
    }
    fm_release_to_mark(ctx, mark);
    fm_free(ctx, (double *)tree.values);
}

/* Creates folds in the row order of the binned table, or no folds if `prune` is none. */
static fm_folds create_pruning_folds(const fm_fit *fit, unsigned keys)
{
    const fm_options *options = fit->options;
    if (fm_option_equals(options, "prune", "none"))
        return (fm_folds){0};
    fm_split_config config = {
        .n_folds = fm_option_equals(options, "prune", "cv")
                       ? (int32_t)fm_option_get_number(options, "prune_folds", DEFAULT_FOLDS)
                       : 1,
        .test_fraction =
            fm_option_get_number(options, "validation_fraction", DEFAULT_VALIDATION_FRACTION),
        .seed = fit->config->seed};
    return fm_create_inner_folds(fit->ctx, fit->data, config, keys, FM_BINNING_SHUFFLE_SEED);
}

typedef struct pruning_folds {
    fm_folds primary;
    fm_folds fallback; /* without the keys, for a distribution shift; none if there are no keys */
} pruning_folds;

/*
 * The alpha of the smallest subtree on `path` that has the minimum validation loss. Uses `fallback`
 * instead, unless it is NULL, if `folds` have a distribution shift.
 */
static double choose_alpha(fm_context *ctx, fm_cart *cart, const fm_folds *folds,
                           const fm_folds *fallback, const fm_pruning_path *path)
{
    alpha_candidates candidates = list_candidates(ctx, path);
    FM_ASSERT(folds->n_rows == cart->grower->table->n_rows);
    cart->grower->progress_label = NULL;
    for (int32_t fold = 0; fold < folds->count; fold++) {
        fm_report_progress(ctx, "pruning", (double)fold / (double)folds->count, NAN);
        fm_train_test_split split = fm_get_fold_split(ctx, folds, fold);
        fm_copy_or_zero(ctx, cart->draw_counts, split.train, folds->n_rows);
        if (fm_has_train_and_test_rows(&split))
            evaluate_candidates(ctx, cart, &split, &candidates);
        fm_free(ctx, split.train);
        fm_free(ctx, split.test);
    }

    size_t best = 0;
    double loss = 0, min_loss = INFINITY;
    for (size_t i = 0; i < candidates.count; i++) {
        loss += candidates.loss_increases[i];
        if (loss <= min_loss) {
            min_loss = loss;
            best = i;
        }
    }
    if (fallback &&
        fm_has_distribution_shift(candidates.unpruned_loss + min_loss, candidates.null_loss))
        return choose_alpha(ctx, cart, fallback, NULL, path);
    return best + 1 < candidates.count ? candidates.alphas[best] : 2 * path->steps[best].alpha;
}

/* Copies the nodes and their levels, which the grower's next tree would overwrite. */
static fm_node *copy_nodes(fm_context *ctx, const fm_tree *tree)
{
    size_t n_levels = 0;
    for (int32_t i = 0; i < tree->n_nodes; i++)
        n_levels += (size_t)tree->nodes[i].n_levels;
    fm_node *nodes = FM_NEW(ctx, fm_node, tree->n_nodes);
    int32_t *levels = FM_NEW(ctx, int32_t, n_levels);
    for (int32_t i = 0; i < tree->n_nodes; i++) {
        nodes[i] = tree->nodes[i];
        if (nodes[i].n_levels)
            nodes[i].levels =
                memcpy(levels, nodes[i].levels, (size_t)nodes[i].n_levels * sizeof *levels);
        levels += nodes[i].n_levels;
        fm_check_interrupts_at_row(ctx, (size_t)i);
    }
    return nodes;
}

static void prune_tree(const fm_fit *fit, fm_cart *cart, const pruning_folds *folds, fm_tree *tree)
{
    bool selects_alpha = folds->primary.count > 0 && tree->n_nodes > 1;
    double alpha = fm_option_get_number(fit->options, "ccp_alpha", 0);
    if (!selects_alpha && alpha == 0)
        return;
    fm_pruning_path path = fm_compute_pruning_path(fit->ctx, tree);
    fm_node *nodes = copy_nodes(fit->ctx, tree);
    tree->nodes = nodes;
    if (selects_alpha) {
        alpha = choose_alpha(fit->ctx, cart, &folds->primary,
                             fit->data->keys ? &folds->fallback : NULL, &path);
        fm_put_number(fit->out, "info.ccp_alpha", alpha);
    }
    for (int32_t i = 0; i < tree->n_nodes; i++)
        if (path.node_alphas[i] <= alpha)
            nodes[i] = (fm_node){.feature = FM_LEAF,
                                 .cover = nodes[i].cover,
                                 .n_rows = nodes[i].n_rows,
                                 .impurity = nodes[i].impurity};
}

static void fit_tree(fm_fit *fit)
{
    fm_context *ctx = fit->ctx;
    int32_t exact_bins = MAX_CLASS_CELLS / FM_MAX(fit->schema->n_classes, 1);
    fm_tree_defaults defaults = {.max_leaves = INT32_MAX,
                                 .min_samples_leaf = choose_min_samples_leaf(fit),
                                 .max_features = fit->schema->n_features,
                                 .max_bins = fit->n_rows <= MAX_EXACT_SPLIT_ROWS
                                                 ? FM_MIN(exact_bins, MAX_EXACT_SPLIT_ROWS)
                                                 : FM_MAX_NARROW_BINS};
    fm_grower_config grower_config = fm_resolve_cart_config(fit, &defaults);
    pruning_folds folds = {.primary = create_pruning_folds(fit, fit->data->keys)};
    if (fit->data->keys)
        folds.fallback = create_pruning_folds(fit, 0);
    const fm_binned_table *table =
        fm_prepare_binned_table(fit, &defaults, fit->n_rows * FM_CART_ROW_BYTES);

    fm_cart cart = fm_cart_new(fit, table, &grower_config, ctx->n_threads);
    cart.grower->progress_label = "tree";
    memset(cart.draw_counts, 1, table->n_rows);
    fm_tree tree = fm_cart_grow(ctx, &cart, 0, true);
    prune_tree(fit, &cart, &folds, &tree);

    fm_ensemble_spec spec = {
        .schema = fit->schema, .averaged = true, .has_null = fit->data->has_null};
    fm_ensemble_writer *writer = fm_ensemble_begin(ctx, &spec, 1);
    fm_ensemble_set_tree(ctx, writer, 0, &tree);
    fm_ensemble_write(writer, 1, fit->out);
    fit->kind = &fm_ensemble_kind;
}

const fm_learner fm_tree_learner = {
    .name = "tree",
    .description = "a decision tree",
    .tasks = FM_SUPPORTS_REGRESSION | FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_BUILDS_TREES | FM_HAS_READABLE_RULES,
    .options = (const fm_option *const[]){fm_tree_criterion_options, fm_tree_size_options,
                                          pruning_options, NULL},
    .prepare = prepare_tree,
    .fit = fit_tree,
};
