/* Grows a classification or regression tree on the drawn rows, and computes its node statistics. */
#include "core/algorithms/tree/train/cart/cart.h"

#include <math.h>

fm_cart fm_cart_new(const fm_fit *fit, const fm_binned_table *table, const fm_grower_config *config,
                    int n_threads)
{
    return (fm_cart){.grower = fm_grower_new(fit->ctx, table, config, n_threads),
                     .draw_counts = FM_NEW(fit->ctx, uint8_t, table->n_rows),
                     .out_of_bag_stride = 1,
                     .min_impurity_decrease =
                         fm_option_get_number(fit->options, "min_impurity_decrease", 0),
                     .hessian_counts = FM_NEW(fit->ctx, int64_t, table->n_rows)};
}

static double get_row_weight(const fm_cart *cart, size_t row)
{
    const double *w = cart->grower->table->w;
    return w ? w[row] * cart->draw_counts[row] : cart->draw_counts[row];
}

static void propagate_draws_to_replicas(fm_context *ctx, fm_cart *cart)
{
    FM_ASSERT(!cart->is_replica[0]);
    bool has_draws = cart->draw_counts[0];
    for (size_t row = 1; row < cart->grower->table->n_rows; row++) {
        cart->draw_counts[row] = cart->draw_counts[row - cart->is_replica[row]];
        has_draws |= cart->draw_counts[row] != 0;
        fm_check_interrupts_at_row(ctx, row);
    }
    if (!has_draws)
        cart->draw_counts[0] = 1;
}

static void grow_structure(fm_context *ctx, fm_cart *cart, uint64_t seed)
{
    fm_grower *grower = cart->grower;
    size_t n_table_rows = grower->table->n_rows, n_rows = 0;
    double total_weight = 0;
    for (size_t row = 0; row < n_table_rows; row++) {
        total_weight += get_row_weight(cart, row);
        grower->rows[n_rows] = (uint32_t)row;
        n_rows += cart->draw_counts[row] != 0;
        fm_check_interrupts_at_row(ctx, row);
    }
    FM_ASSERT(n_rows > 0);
    size_t end = n_rows;
    for (size_t row = 0; row < n_table_rows && end < n_table_rows; row += cart->out_of_bag_stride) {
        grower->rows[end] = (uint32_t)row;
        end += cart->draw_counts[row] == 0;
        fm_check_interrupts_at_row(ctx, row);
    }

    fm_tree_input input = {.hessian_counts = cart->hessian_counts,
                           .hessian_scale = fm_compute_hessian_scale(grower, total_weight),
                           .min_gain = cart->min_impurity_decrease * total_weight,
                           .seed = seed};
    for (size_t i = 0; i < n_rows; i++) {
        uint32_t row = grower->rows[i];
        int64_t hessian = (int64_t)(get_row_weight(cart, row) * input.hessian_scale + 0.5);
        cart->hessian_counts[row] = FM_MAX(hessian, 1) << grower->count_bits | 1;
        fm_check_interrupts_at_row(ctx, i);
    }
    fm_grow_tree(ctx, grower, &input, n_rows, end - n_rows);
}

/* Sets a leaf's cover and values. Shifting by its first target keeps a constant target exact. */
static void fill_leaf(fm_context *ctx, const fm_cart *cart, int32_t index, double *values)
{
    const fm_grower *grower = cart->grower;
    fm_row_span span = grower->node_states[index].rows;
    const uint32_t *rows = grower->rows + span.first;
    const double *y = grower->table->y;
    int32_t n_classes = grower->config.n_classes;
    double cover = 0, sum = 0, shift = n_classes ? 0 : y[rows[0]];
    for (size_t i = 0; i < span.count; i++) {
        double weight = get_row_weight(cart, rows[i]);
        cover += weight;
        if (n_classes > 2)
            values[(int32_t)y[rows[i]]] += weight;
        else
            sum += weight * (y[rows[i]] - shift);
        fm_check_interrupts_at_row(ctx, i);
    }
    grower->nodes[index].cover = cover;
    if (n_classes <= 2)
        values[0] = shift + sum / cover;
    for (int32_t k = 0; n_classes > 2 && k < n_classes; k++)
        values[k] /= cover;
}

static double compute_leaf_variance(fm_context *ctx, const fm_cart *cart, int32_t index,
                                    double mean)
{
    const fm_grower *grower = cart->grower;
    fm_row_span span = grower->node_states[index].rows;
    double sum = 0;
    for (size_t i = 0; i < span.count; i++) {
        uint32_t row = grower->rows[span.first + i];
        double deviation = grower->table->y[row] - mean;
        sum += get_row_weight(cart, row) * deviation * deviation;
        fm_check_interrupts_at_row(ctx, i);
    }
    return sum / grower->nodes[index].cover;
}

/* With the chi_square criterion, the reported impurity is the Gini impurity. */
static double compute_class_impurity(const fm_grower_config *config, const double *values)
{
    const double binary_probabilities[] = {1 - values[0], values[0]};
    const double *probabilities = config->n_classes == 2 ? binary_probabilities : values;
    double sum = 0, max_probability = 0;
    for (int32_t k = 0; k < config->n_classes; k++) {
        double probability = probabilities[k];
        if (probability > 0)
            sum += probability *
                   (config->criterion == FM_ENTROPY ? -log2(probability) : 1 - probability);
        max_probability = FM_MAX(max_probability, probability);
    }
    return config->criterion == FM_MISCLASSIFICATION ? 1 - max_probability : sum;
}

/* Sets a split's cover, values, impurity and gain from its children's. */
static void fill_split(const fm_grower *grower, fm_node *node, size_t width, double *all_values)
{
    const fm_node *left = &grower->nodes[node->left], *right = &grower->nodes[node->right];
    const double *left_values = all_values + (size_t)node->left * width;
    const double *right_values = all_values + (size_t)node->right * width;
    double *values = all_values + (size_t)(node - grower->nodes) * width;
    node->cover = left->cover + right->cover;
    for (size_t k = 0; k < width; k++)
        values[k] =
            left_values[k] + (right_values[k] - left_values[k]) * (right->cover / node->cover);

    double child_impurity = left->cover * left->impurity + right->cover * right->impurity;
    if (grower->config.n_classes) {
        node->impurity = compute_class_impurity(&grower->config, values);
        node->gain = node->cover * node->impurity - child_impurity;
        /* A smaller gain is rounding error. */
        node->gain = node->gain > 1e-13 * node->cover ? node->gain : 0;
    } else {
        node->gain = (left_values[0] - right_values[0]) * (left_values[0] - right_values[0]) *
                     (left->cover / node->cover * right->cover);
        node->impurity = (child_impurity + node->gain) / node->cover;
    }
}

fm_tree fm_cart_grow(fm_context *ctx, fm_cart *cart, uint64_t seed, bool with_node_stats)
{
    if (cart->is_replica)
        propagate_draws_to_replicas(ctx, cart);
    grow_structure(ctx, cart, seed);
    const fm_grower *grower = cart->grower;
    int32_t n_classes = grower->config.n_classes;
    size_t width = n_classes > 2 ? (size_t)n_classes : 1;
    double *values = fm_alloc_zero(ctx, (size_t)grower->n_nodes, width * sizeof *values);
    for (int32_t i = grower->n_nodes - 1; i >= 0; i--) {
        fm_node *node = &grower->nodes[i];
        double *node_values = values + (size_t)i * width;
        if (node->feature == FM_LEAF) {
            fill_leaf(ctx, cart, i, node_values);
            if (with_node_stats)
                node->impurity = n_classes ? compute_class_impurity(&grower->config, node_values)
                                           : compute_leaf_variance(ctx, cart, i, node_values[0]);
            fm_check_interrupts(ctx);
        } else if (with_node_stats) {
            fill_split(grower, node, width, values);
        }
    }
    return (fm_tree){grower->n_nodes, grower->nodes, (int32_t)width, values};
}
