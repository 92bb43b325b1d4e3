/*
 * A dataset: encoded rows, in blocks that are in memory or in a temporary file. It lasts as long as
 * the context that created it. Its rows do not change once it is built, and threads may share a
 * dataset that is in memory.
 */
#ifndef FM_DATA_DATASET_H
#define FM_DATA_DATASET_H

#include "core/data/schema.h"

#define FM_MAX_ROWS ((size_t)INT32_MAX)

/* Readable doubles after the last row of a block, so that SIMD loads may pass its end. */
#define FM_ROW_PADDING_DOUBLES 8

typedef struct fm_block {
    size_t first; /* the index of its first row in the dataset */
    size_t n_rows;
    size_t stride;                /* doubles from one row of x to the next: at least n_features */
    const double *x;              /* row-major; FM_ROW_PADDING_DOUBLES follow the last row */
    const double *y;              /* a value or a class index; NULL without a target */
    const double *w;              /* positive, class weights included; NULL if all are 1 */
    fm_reference_list references; /* set in a dataset's blocks, for fm_hash_row() */
} fm_block;

/* The `n_rows` rows of `block` from its row `first` on. */
static inline fm_block fm_slice_block(const fm_block *block, size_t first, size_t n_rows)
{
    FM_ASSERT(first + n_rows <= block->n_rows);
    return (fm_block){.first = block->first + first,
                      .n_rows = n_rows,
                      .stride = block->stride,
                      .x = block->x + first * block->stride,
                      .y = block->y ? block->y + first : NULL,
                      .w = block->w ? block->w + first : NULL,
                      .references = block->references};
}

/* Allocates encoded rows, followed by FM_ROW_PADDING_DOUBLES. */
double *fm_allocate_rows(fm_context *ctx, size_t n_rows, size_t stride);

/* Sets `out` to each row's weight (1 if `w` is NULL) times the weight of its class. */
void fm_apply_class_weights(fm_context *ctx, const double *class_weights, size_t n_rows,
                            const double *y, const double *w, double *out);

/*
 * Key columns follow the features in each row, in this order. Only the splitter reads them, but a
 * dataset that is derived from another must copy them.
 */
typedef enum fm_key {
    FM_KEY_GROUP = 1 << 0, /* a hash of the group_by value, or NaN for NULL */
    FM_KEY_TIME = 1 << 1   /* the order_by value */
} fm_key;

/* `keys` is a set of fm_key bits. */
static inline int32_t fm_count_keys(unsigned keys)
{
    return ((keys & FM_KEY_GROUP) != 0) + ((keys & FM_KEY_TIME) != 0);
}

typedef struct fm_dataset {
    fm_schema schema;
    size_t n_rows;
    size_t n_skipped_rows;
    bool weighted;
    const bool *has_null; /* per feature */
    unsigned keys;        /* fm_key bits */
    /* Optional: per row, a hash that does not depend on the feature list. See row_identity.h. */
    const uint32_t *row_ids;
    /* Optional: per row, the text of the column that the option "key" names, or NULL. */
    const char *const *row_labels;
    size_t n_blocks;
    size_t block_rows;      /* in each block but the last; a power of two, for about 512 kB */
    struct fm_store *store; /* see store.h */
    /* If set, the dataset has no blocks, and only fm_dataset_sum() can read its rows. */
    const struct fm_remote_rows *remote;
    const double *class_weights; /* if set, multiplied into the blocks' weights */
} fm_dataset;

/* The index in a row of a key that the dataset has. */
static inline int32_t fm_get_key_column(const fm_dataset *data, fm_key key)
{
    FM_ASSERT(data->keys & key);
    return data->schema.n_features + fm_count_keys(data->keys & (key - 1u));
}

/*
 * Calls `visit` on every block, in parallel. Block i belongs to part i % n_parts, where n_parts is
 * at most FM_MAX_PARTS and must not depend on the thread count. No two threads process one part at
 * once. So use one accumulator per part, and sum them in order.
 */
#define FM_MAX_PARTS 16
typedef void fm_block_visitor(fm_context *ctx, void *arg, const fm_block *block, size_t part);
void fm_dataset_scan(fm_context *ctx, const fm_dataset *data, size_t n_parts,
                     fm_block_visitor *visit, void *arg);
/* Chooses n_parts for accumulators of `bytes` each. */
size_t fm_dataset_choose_part_count(const fm_dataset *data, size_t bytes);

/* False if blocks were spilled. Only the main thread, outside a task, can then read them. */
bool fm_dataset_is_in_memory(const fm_dataset *data);
/*
 * Returns one block. A block that is spilled or packed (block_packing.h) is expanded into memory on
 * `ctx`, which the caller releases.
 */
fm_block fm_dataset_get_block(fm_context *ctx, const fm_dataset *data, size_t index);

/* A block in compressed sparse row form. It omits the cells that are +0, so NULL is an entry. */
typedef struct fm_csr_block {
    size_t first, n_rows;
    const uint32_t *row_starts; /* n_rows + 1 offsets into the next two arrays */
    const int32_t *columns;     /* ascending within a row; the key columns follow the features */
    const double *values;
    const double *y, *w;
} fm_csr_block;

/* Like fm_dataset_get_block(). Costs only the non-zeros if most of the block's cells are zero. */
fm_csr_block fm_dataset_get_csr_block(fm_context *ctx, const fm_dataset *data, size_t index);

/* Spills blocks, if the context permits it, until `bytes` of the budget are available. */
void fm_dataset_reserve_memory(fm_context *ctx, const fm_dataset *data, size_t bytes);

/*
 * Declares that the caller will not read the rows again. Frees them after fm_store_mark_last_use().
 */
void fm_dataset_release_rows(const fm_dataset *data);

/*
 * Copies of one column over all rows, padded like a block's x. `column` may be a key column, but
 * not a by-reference feature, whose values last only as long as their block.
 */
double *fm_dataset_copy_column(fm_context *ctx, const fm_dataset *data, int32_t column);
double *fm_dataset_copy_targets(fm_context *ctx, const fm_dataset *data);
double *fm_dataset_copy_weights(fm_context *ctx, const fm_dataset *data); /* NULL if not weighted */

/* A hash of a row's features and target, for sampling that does not depend on the row order. */
uint64_t fm_hash_row(const fm_block *block, size_t row, int32_t n_features, uint64_t seed);
/*
 * Returns the row indexes sorted by fm_hash_row(), then by weight and keys. The order of the rows'
 * values does not depend on the input order.
 */
#define FM_SHUFFLE_ROW_BYTES 25 /* its peak memory */
uint32_t *fm_dataset_compute_shuffle(fm_context *ctx, const fm_dataset *data, uint64_t seed);

/*
 * Copies the rows where `keep_rows` is true, with their keys and ids, and the features where
 * `keep_features` is true; NULL keeps all. With `drop_unused_levels`, categories lose the levels
 * that no kept row has, as if only these rows had been read. The classes are unchanged.
 */
fm_dataset *fm_dataset_copy_subset(fm_context *ctx, const fm_dataset *data, const bool *keep_rows,
                                   const bool *keep_features, bool drop_unused_levels);

/*
 * Builds a dataset from encoded rows, and copies their by-reference values. `rows->first` and
 * `rows->references` are ignored, and `rows->x` includes the keys.
 */
fm_dataset *fm_dataset_new(fm_context *ctx, const fm_schema *schema, unsigned keys, bool weighted);
void fm_dataset_append(fm_dataset *data, const fm_block *rows);

/* Re-encodes rows for another schema whose features, by name, are among this one's. */
typedef struct fm_recoder fm_recoder;
fm_recoder *fm_recoder_new(fm_context *ctx, const fm_schema *from, const fm_schema *to);
/*
 * `out` receives n_rows x to->n_features values. Levels that `to` lacks become FM_UNSEEN. Its
 * by-reference values are those of `rows`, so a sparse feature must have the same elements.
 */
void fm_recode_rows(const fm_recoder *recoder, const fm_block *rows, double *out);

#endif
