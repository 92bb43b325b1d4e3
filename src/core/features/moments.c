/* The accumulators of moments.h: they partition rows by class, and merge and serialize the sums. */
#include <string.h>

#include "core/features/moments_sums.h"

/* The number of rows that one counting sort partitions by class. */
#define SORT_CHUNK_ROWS ((size_t)2048)

static fm_moments *create_state(fm_context *ctx, const fm_schema *schema, fm_moments_form form)
{
    const size_t n_features = (size_t)schema->n_features;
    fm_moments *moments = fm_alloc_zero(ctx, 1, sizeof *moments + 2 * n_features * sizeof(int32_t));
    fm_dense_layout *layout = &moments->layout;
    layout->form = form;
    layout->n_features = schema->n_features;
    layout->feature_to_column = (int32_t *)(moments + 1);
    layout->sorted_features = layout->feature_to_column + n_features;
    size_t last = n_features;
    for (int32_t f = 0; f < schema->n_features; f++) {
        const bool is_category = schema->features[f].role == FM_CATEGORY;
        layout->feature_to_column[f] = is_category ? -1 : (int32_t)layout->n_numeric;
        layout->sorted_features[is_category ? --last : layout->n_numeric++] = f;
        layout->n_leading += last == n_features;
    }
    layout->has_target = schema->task == FM_REGRESSION;
    layout->ones_column = layout->n_numeric + layout->has_target;
    layout->n_dense = layout->ones_column + 1;
    layout->width = (layout->n_dense + 3) / 4 * 4;
    /* An odd number of cache lines per row avoids cache set conflicts when rows are wide. */
    const size_t n_cache_lines = (layout->n_dense + 7) / 8;
    layout->stride = 8 * (n_cache_lines >= 8 ? n_cache_lines | 1 : n_cache_lines);
    return moments;
}

static fm_moment_sums *ensure_class_sums(fm_context *ctx, fm_moments *moments, int32_t class_index)
{
    FM_ASSERT(class_index >= 0);
    if (class_index >= moments->n_classes) {
        moments->classes =
            fm_realloc(ctx, moments->classes, (size_t)class_index + 1, sizeof(void *));
        while (moments->n_classes <= class_index)
            moments->classes[moments->n_classes++] = NULL;
    }
    if (!moments->classes[class_index])
        moments->classes[class_index] = fm_moment_sums_new(ctx, &moments->layout);
    return moments->classes[class_index];
}

static void add_rows_to_class(fm_context *ctx, fm_moments *moments, int32_t class_index,
                              const fm_block *block, const uint32_t *rows, size_t count)
{
    for (size_t n_added = 0; n_added < count; n_added += FM_DD_MAX_ROWS)
        fm_moment_sums_add_rows(ctx, moments, ensure_class_sums(ctx, moments, class_index), block,
                                rows + n_added, FM_MIN(FM_DD_MAX_ROWS, count - n_added));
}

static void add_rows_by_class(fm_context *ctx, fm_moments *moments, int32_t n_classes,
                              const fm_block *block, size_t first, size_t end)
{
    FM_ASSERT(n_classes <= FM_MAX_CLASSES);
    FM_ASSERT(end - first <= SORT_CHUNK_ROWS);
    uint32_t rows[SORT_CHUNK_ROWS], offsets[FM_MAX_CLASSES + 2];
    memset(offsets, 0, ((size_t)n_classes + 2) * sizeof *offsets);
    for (size_t r = first; r < end; r++)
        offsets[(int32_t)block->y[r] + 2]++;
    for (int32_t k = 0; k < n_classes; k++)
        offsets[k + 2] += offsets[k + 1];
    for (size_t r = first; r < end; r++)
        rows[offsets[(int32_t)block->y[r] + 1]++] = (uint32_t)r;
    for (int32_t k = 0; k < n_classes; k++)
        add_rows_to_class(ctx, moments, k, block, rows + offsets[k], offsets[k + 1] - offsets[k]);
}

static void accumulate_block(fm_context *ctx, void *state, const fm_schema *schema,
                             const fm_block *block)
{
    for (size_t first = 0; first < block->n_rows; first += SORT_CHUNK_ROWS) {
        const size_t end = FM_MIN(block->n_rows, first + SORT_CHUNK_ROWS);
        if (schema->task == FM_CLASSIFICATION) {
            add_rows_by_class(ctx, state, schema->n_classes, block, first, end);
        } else {
            uint32_t rows[SORT_CHUNK_ROWS];
            for (size_t r = first; r < end; r++)
                rows[r - first] = (uint32_t)r;
            add_rows_to_class(ctx, state, 0, block, rows, end - first);
        }
    }
}

static void merge_states(fm_context *ctx, void *into, const fm_schema *schema, const void *state,
                         const fm_code_maps *maps)
{
    (void)schema;
    const fm_moments *from = state;
    for (int32_t k = 0; k < from->n_classes; k++) {
        if (!from->classes[k])
            continue;
        const int32_t class_index = maps->classes ? maps->classes[k] : k;
        if (class_index < 0)
            fm_fail(ctx, FM_CORRUPT_DATA, "Compute the state again.",
                    "training state is corrupt: it has sums for a class without rows");
        fm_moment_sums_merge(ctx, ensure_class_sums(ctx, into, class_index), from->classes[k],
                             maps->levels);
    }
}

/* Each field concatenates the data of all classes that have rows. */
static void write_state(fm_writer *out, const void *state)
{
    const fm_moments *moments = state;
    const fm_dense_layout *layout = &moments->layout;
    size_t n_nonempty = 0, n_indicators = 0, n_products = 0;
    for (int32_t k = 0; k < moments->n_classes; k++) {
        fm_moment_sums *sums = moments->classes[k];
        if (!sums)
            continue;
        fm_moment_sums_finalize_products(fm_writer_get_context(out), sums);
        n_nonempty++;
        n_indicators += sums->n_columns - layout->n_dense;
        n_products += fm_moment_sums_count_products(layout, sums->n_columns);
    }

    const size_t n_integers = n_nonempty * (3 + layout->ones_column) + 2 * n_indicators;
    int64_t *integers = fm_put_zeros(out, "moments.columns", FM_I64, n_integers);
    for (int32_t k = 0; k < moments->n_classes; k++) {
        const fm_moment_sums *sums = moments->classes[k];
        if (!sums)
            continue;
        *integers++ = k;
        *integers++ = sums->n_rows;
        for (size_t j = 0; j < layout->ones_column; j++)
            *integers++ = sums->magnitude[j];
        *integers++ = (int64_t)(sums->n_columns - layout->n_dense);
        for (size_t i = 0; i < sums->n_columns - layout->n_dense; i++) {
            *integers++ = sums->indicators[i].feature;
            *integers++ = sums->indicators[i].level;
        }
    }

    const size_t n_doubles = n_nonempty * (1 + layout->ones_column) + 2 * n_products;
    double *doubles = fm_put_zeros(out, "moments.sums", FM_F64, n_doubles);
    for (int32_t k = 0; k < moments->n_classes; k++) {
        const fm_moment_sums *sums = moments->classes[k];
        if (!sums)
            continue;
        const size_t size = fm_moment_sums_count_products(layout, sums->n_columns);
        *doubles++ = sums->sum_log_weights;
        memcpy(doubles, sums->origin, layout->ones_column * sizeof(double));
        memcpy(doubles + layout->ones_column, sums->products.high, size * sizeof(double));
        memcpy(doubles + layout->ones_column + size, sums->products.low, size * sizeof(double));
        doubles += layout->ones_column + 2 * size;
        fm_check_interrupts(fm_writer_get_context(out));
    }
}

typedef struct state_cursor {
    const fm_reader *in;
    const int64_t *integers;
    const double *doubles;
    size_t n_integers, n_doubles; /* remaining */
} state_cursor;

static int64_t read_integer(state_cursor *cursor, int64_t min, int64_t max)
{
    fm_check_field(cursor->in,
                   cursor->n_integers > 0 && *cursor->integers >= min && *cursor->integers <= max,
                   "moments.columns");
    cursor->n_integers--;
    return *cursor->integers++;
}

static void read_doubles(state_cursor *cursor, size_t count, double *out)
{
    fm_check_field(cursor->in, count <= cursor->n_doubles, "moments.sums");
    memcpy(out, cursor->doubles, count * sizeof *out);
    cursor->doubles += count;
    cursor->n_doubles -= count;
}

static void read_sums(fm_context *ctx, state_cursor *cursor, const fm_schema *schema,
                      fm_moment_sums *sums)
{
    const fm_dense_layout *layout = sums->layout;
    sums->n_rows = read_integer(cursor, 1, INT64_C(1) << 50);
    for (size_t j = 0; j < layout->ones_column; j++)
        fm_moment_sums_raise_magnitude(
            ctx, sums, j, (int32_t)read_integer(cursor, FM_MAGNITUDE_EMPTY, FM_MAGNITUDE_MAX));
    for (int64_t remaining = read_integer(cursor, 0, INT32_MAX); remaining > 0; remaining--) {
        const int32_t feature = (int32_t)read_integer(cursor, 0, layout->n_features - 1);
        const int32_t n_levels =
            layout->feature_to_column[feature] < 0 ? schema->features[feature].n_levels : 0;
        const int32_t level = (int32_t)read_integer(cursor, FM_NULL_LEVEL, n_levels - 1);
        fm_check_field(cursor->in, !fm_moment_sums_find_indicator(sums, feature, level),
                       "moments.columns");
        fm_check_field(cursor->in,
                       fm_moment_sums_count_products(layout, sums->n_columns) <= cursor->n_doubles,
                       "moments.sums");
        fm_moment_sums_ensure_indicator(ctx, sums, feature, level);
    }
    read_doubles(cursor, 1, &sums->sum_log_weights);
    read_doubles(cursor, layout->ones_column, sums->origin);
    read_doubles(cursor, fm_moment_sums_count_products(layout, sums->n_columns),
                 sums->products.high);
    read_doubles(cursor, fm_moment_sums_count_products(layout, sums->n_columns),
                 sums->products.low);
    fm_check_field(cursor->in, fm_moment_sums_get_weight(sums).high > 0, "moments.sums");
}

static fm_moments *read_state(fm_context *ctx, const fm_reader *in, const fm_schema *schema,
                              fm_moments_form form)
{
    fm_moments *moments = create_state(ctx, schema, form);
    state_cursor cursor = {.in = in};
    cursor.integers = fm_get_array_and_count(in, "moments.columns", FM_I64, &cursor.n_integers);
    fm_get_array_and_count(in, "moments.sums", FM_F64, &cursor.n_doubles);
    cursor.doubles = fm_get_finite_array(in, "moments.sums", cursor.n_doubles);
    const int32_t n_classes = schema->task == FM_CLASSIFICATION ? schema->n_classes : 1;
    while (cursor.n_integers > 0) {
        const int32_t class_index =
            (int32_t)read_integer(&cursor, moments->n_classes, n_classes - 1);
        fm_check_field(in,
                       fm_moment_sums_count_products(&moments->layout, moments->layout.n_dense) <=
                           cursor.n_doubles,
                       "moments.sums");
        read_sums(ctx, &cursor, schema, ensure_class_sums(ctx, moments, class_index));
    }
    fm_check_field(in, cursor.n_doubles == 0 && moments->n_classes > 0, "moments.sums");
    return moments;
}

#define DEFINE_ACCUMULATOR(name, form)                                                             \
    static void *create_##name(fm_context *ctx, const fm_options *options,                         \
                               const fm_schema *schema)                                            \
    {                                                                                              \
        (void)options;                                                                             \
        return create_state(ctx, schema, form);                                                    \
    }                                                                                              \
    static void *read_##name(fm_context *ctx, const fm_reader *in, const fm_options *options,      \
                             const fm_schema *schema)                                              \
    {                                                                                              \
        (void)options;                                                                             \
        return read_state(ctx, in, schema, form);                                                  \
    }                                                                                              \
    const fm_accumulator fm_##name##_accumulator = {create_##name, accumulate_block, merge_states, \
                                                    write_state, read_##name}

DEFINE_ACCUMULATOR(moments, FM_EXACT_PRODUCTS);
DEFINE_ACCUMULATOR(covariance, FM_ROUNDED_PRODUCTS);
DEFINE_ACCUMULATOR(diagonal, FM_SQUARES_ONLY);
