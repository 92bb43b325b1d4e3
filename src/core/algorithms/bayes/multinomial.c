/* Counting, loading and scoring the multinomial distributions of sparse features. */
#include "core/algorithms/bayes/multinomial.h"

#include <math.h>

#define MAX_PASS_COUNTS ((size_t)8 << 20) /* classes times elements in one pass over the rows */
#define MAX_COUNT 1e290                   /* keeps the sums of stored counts finite */

/* Sums the elements from `first_element` on of one feature, by class. */
typedef struct count_scan {
    const fm_schema *schema;
    int32_t feature, first_element, n_elements;
    double total_weight;
    double *counts;             /* n_elements x n_classes */
    double mean_sum, mean_size; /* per row: of the values, and the number of entries */
} count_scan;

static void count_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    (void)part;
    count_scan *scan = arg;
    const size_t n_classes = (size_t)scan->schema->n_classes;
    for (size_t row = 0; row < rows->n_rows; row++) {
        const fm_sparse_vector vector =
            fm_get_sparse_vector(rows->x[row * rows->stride + (size_t)scan->feature]);
        const double fraction = (rows->w ? rows->w[row] : 1) / scan->total_weight;
        double *counts = scan->counts + (size_t)rows->y[row], sum = 0;
        for (size_t i = 0; i < vector.count; i++) {
            const fm_sparse_entry entry = vector.entries[i];
            const size_t index = (size_t)(entry.index - scan->first_element); /* wraps if below */
            if (entry.value < 0)
                fm_fail(ctx, FM_DATA_EXCEPTION,
                        "Naive Bayes reads a sparse vector as counts. Set \"covariance\" to "
                        "\"shared\", or choose another algorithm.",
                        "column \"%s\" has the negative element %g",
                        scan->schema->features[scan->feature].name, (double)entry.value);
            if (index < (size_t)scan->n_elements)
                counts[index * n_classes] += fraction * entry.value;
            sum += entry.value;
        }
        scan->mean_sum += fraction * sum;
        scan->mean_size += fraction * (double)vector.count;
        fm_check_interrupts(ctx);
    }
}

/* The non-zero counts of all sparse features, by element and then by class. */
typedef struct count_table {
    int32_t *starts; /* per element, and a final one */
    int32_t *classes;
    double *counts;
    size_t n_elements, n_counts, capacity;
} count_table;

static void append_count(fm_context *ctx, count_table *table, int32_t k, double count)
{
    if (table->n_counts == table->capacity) {
        const size_t max_counts = FM_MAX_MODEL_BYTES / (sizeof k + sizeof count);
        if (table->n_counts == max_counts)
            fm_fail(ctx, FM_LIMIT_EXCEEDED, "Train on fewer rows, classes or text columns.",
                    "a bayes model of over %zu counts would exceed the size limit of %zu MB",
                    max_counts, FM_MAX_MODEL_BYTES >> 20);
        table->capacity = FM_MIN(2 * table->capacity + 64, max_counts);
        table->classes = fm_realloc(ctx, table->classes, table->capacity, sizeof k);
        table->counts = fm_realloc(ctx, table->counts, table->capacity, sizeof count);
    }
    table->classes[table->n_counts] = k;
    table->counts[table->n_counts++] = fmin(count, MAX_COUNT);
}

/* Returns the mean sum of a row's values. */
static double count_feature(fm_context *ctx, const fm_dataset *data, int32_t feature,
                            double total_weight, count_table *table)
{
    const int32_t n_elements = data->schema.features[feature].n_levels;
    const int32_t n_classes = data->schema.n_classes;
    count_scan scan = {&data->schema, feature, .total_weight = total_weight};
    for (; scan.first_element < n_elements; scan.first_element += scan.n_elements) {
        scan.n_elements =
            FM_MIN(n_elements - scan.first_element, (int32_t)MAX_PASS_COUNTS / n_classes);
        scan.counts = FM_ZEROS_2D(ctx, double, scan.n_elements, n_classes);
        scan.mean_sum = scan.mean_size = 0;
        fm_dataset_scan(ctx, data, 1, count_block, &scan);
        /* One occurrence: 1 for tags, as in Laplace smoothing, and less for TF-IDF weights. */
        const double pseudo_count = scan.mean_sum / scan.mean_size;
        const double *count = scan.counts;
        for (int32_t i = 0; i < scan.n_elements; i++) {
            for (int32_t k = 0; k < n_classes; k++, count++)
                if (*count > 0)
                    append_count(ctx, table, k, *count * total_weight / pseudo_count);
            table->starts[++table->n_elements] = (int32_t)table->n_counts;
            fm_check_interrupts(ctx);
        }
        fm_free(ctx, scan.counts);
    }
    return scan.mean_sum;
}

static size_t count_elements(const fm_schema *schema, size_t *n_sparse_features)
{
    size_t n_elements = *n_sparse_features = 0;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (schema->features[f].role == FM_SPARSE) {
            n_elements += (size_t)schema->features[f].n_levels;
            ++*n_sparse_features;
        }
    }
    return n_elements;
}

void fm_fit_multinomials(fm_context *ctx, fm_writer *out, const fm_dataset *data,
                         double total_weight)
{
    const fm_mark mark = fm_get_mark(ctx);
    size_t n_sparse_features;
    const size_t n_elements = count_elements(&data->schema, &n_sparse_features);
    count_table table = {FM_ZEROS(ctx, int32_t, n_elements + 1)};
    double *mean_sums = fm_put_zeros(out, "multinomial.mean_sums", FM_F64, n_sparse_features);
    for (int32_t f = 0; f < data->schema.n_features; f++)
        if (data->schema.features[f].role == FM_SPARSE)
            *mean_sums++ = count_feature(ctx, data, f, total_weight, &table);
    fm_put_array(out, "multinomial.starts", FM_I32, table.starts, n_elements + 1);
    fm_put_array(out, "multinomial.classes", FM_I32, table.classes, table.n_counts);
    fm_put_array(out, "multinomial.counts", FM_F64, table.counts, table.n_counts);
    fm_writer_require_version(out, 2);
    fm_release_to_mark(ctx, mark);
}

/* Validates the feature's counts, and sets the offsets and its part of `log_counts`. */
static void load_counts(const fm_reader *in, fm_multinomial *multinomial, const double *priors,
                        const double *counts, double *log_counts)
{
    const size_t n_classes = multinomial->n_classes;
    const int32_t *starts = multinomial->starts, *classes = multinomial->classes;
    double *class_offsets = FM_ZEROS(in->ctx, double, n_classes);
    double *element_offsets = FM_NEW(in->ctx, double, multinomial->n_elements);
    double total = 0, max_class_total = 0;
    for (int32_t element = 0; element < multinomial->n_elements; element++) {
        bool is_valid = starts[element] <= starts[element + 1];
        element_offsets[element] = (double)n_classes;
        for (int32_t i = starts[element]; is_valid && i < starts[element + 1]; i++) {
            is_valid = counts[i] >= 0 && counts[i] <= MAX_COUNT &&
                       (i == starts[element] || classes[i - 1] < classes[i]);
            class_offsets[classes[i]] += counts[i];
            element_offsets[element] += counts[i];
            log_counts[i] = log1p(counts[i]);
        }
        fm_check_field(in, is_valid, "multinomial.counts");
        fm_check_interrupts(in->ctx);
        total += element_offsets[element];
    }
    for (int32_t element = 0; element < multinomial->n_elements; element++)
        element_offsets[element] = log(element_offsets[element] / total);
    for (size_t k = 0; k < n_classes; k++)
        max_class_total = fmax(max_class_total, class_offsets[k]);
    /* No element may favor a class that has no rows. */
    for (size_t k = 0; k < n_classes; k++)
        class_offsets[k] =
            -log((priors[k] > 0 ? class_offsets[k] : max_class_total) + multinomial->n_elements);
    multinomial->class_offsets = class_offsets;
    multinomial->element_offsets = element_offsets;
    multinomial->log_counts = log_counts;
}

const fm_multinomial *fm_read_multinomials(const fm_reader *in, const fm_schema *schema,
                                           const double *priors)
{
    size_t n_sparse_features, n_counts;
    const size_t n_elements = count_elements(schema, &n_sparse_features);
    if (!n_sparse_features)
        return NULL;
    const double *mean_sums = fm_get_finite_array(in, "multinomial.mean_sums", n_sparse_features);
    const double *counts = fm_get_array_and_count(in, "multinomial.counts", FM_F64, &n_counts);
    const int32_t *classes =
        fm_get_indexes(in, "multinomial.classes", n_counts, 0, schema->n_classes - 1);
    const int32_t *starts =
        fm_get_indexes(in, "multinomial.starts", n_elements + 1, 0, (int32_t)n_counts);
    double *log_counts = FM_NEW(in->ctx, double, n_counts);
    fm_multinomial *multinomials = FM_ZEROS(in->ctx, fm_multinomial, schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (schema->features[f].role != FM_SPARSE)
            continue;
        multinomials[f] = (fm_multinomial){.n_elements = schema->features[f].n_levels,
                                           .n_classes = (size_t)schema->n_classes,
                                           .mean_sum = *mean_sums++,
                                           .starts = starts,
                                           .classes = classes};
        load_counts(in, &multinomials[f], priors, counts, log_counts);
        starts += multinomials[f].n_elements;
    }
    return multinomials;
}

void fm_multinomial_add_scores(const fm_multinomial *multinomial, fm_sparse_vector vector,
                               double *scores)
{
    double sum = 0, offset = 0;
    for (size_t e = 0; e < vector.count; e++) {
        const int32_t element = vector.entries[e].index;
        const double value = vector.entries[e].value;
        for (int32_t i = multinomial->starts[element]; i < multinomial->starts[element + 1]; i++)
            scores[multinomial->classes[i]] += value * multinomial->log_counts[i];
        offset += value * multinomial->element_offsets[element];
        sum += value;
    }
    for (size_t k = 0; k < multinomial->n_classes; k++)
        scores[k] += sum * multinomial->class_offsets[k] - offset;
}

double fm_multinomial_get_log_ratio(const fm_multinomial *multinomial, int32_t element, size_t k)
{
    double log_ratio = multinomial->class_offsets[k] - multinomial->element_offsets[element];
    for (int32_t i = multinomial->starts[element]; i < multinomial->starts[element + 1]; i++)
        if ((size_t)multinomial->classes[i] == k)
            log_ratio += multinomial->log_counts[i];
    return log_ratio;
}

/* Per element, that average is the covariance, over the classes, of its probability and its log. */
double fm_multinomial_compute_divergence(fm_context *ctx, const fm_multinomial *multinomial,
                                         const double *priors)
{
    /* The means for an element that no class has. */
    double base_probability = 0, base_log = 0, base_product = 0, divergence = 0;
    for (size_t k = 0; k < multinomial->n_classes; k++) {
        const double offset = multinomial->class_offsets[k];
        base_probability += priors[k] * exp(offset);
        base_log += priors[k] * offset;
        base_product += priors[k] * exp(offset) * offset;
    }
    for (int32_t element = 0; element < multinomial->n_elements; element++) {
        double mean_probability = base_probability, mean_log = base_log, product = base_product;
        for (int32_t i = multinomial->starts[element]; i < multinomial->starts[element + 1]; i++) {
            const double prior = priors[multinomial->classes[i]];
            const double offset = multinomial->class_offsets[multinomial->classes[i]];
            const double log_probability = offset + multinomial->log_counts[i];
            mean_probability += prior * (exp(log_probability) - exp(offset));
            mean_log += prior * multinomial->log_counts[i];
            product += prior * (exp(log_probability) * log_probability - exp(offset) * offset);
        }
        divergence += product - mean_probability * mean_log;
        fm_check_interrupts(ctx);
    }
    return divergence * multinomial->mean_sum;
}
