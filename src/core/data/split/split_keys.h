/*
 * Split keys: one seeded 64-bit hash per row, independent of the row order. The top bits hold the
 * row's stratum, so sorting the keys shuffles each stratum. Rows with equal keys are never
 * separated. Internal to the splitter; each array belongs to the caller's context.
 */
#ifndef FM_DATA_SPLIT_SPLIT_KEYS_H
#define FM_DATA_SPLIT_SPLIT_KEYS_H

#include <math.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/data/dataset.h"

#define FM_STRATUM_SHIFT 54
#define FM_MAX_STRATA 1024

static inline uint32_t fm_get_stratum(uint64_t key)
{
    return (uint32_t)(key >> FM_STRATUM_SHIFT);
}

static inline uint64_t fm_set_stratum(uint64_t key, uint32_t stratum)
{
    return (key & ((UINT64_C(1) << FM_STRATUM_SHIFT) - 1)) | (uint64_t)stratum << FM_STRATUM_SHIFT;
}

/* One stratum per class, and a last one for a label that the schema lacks; 1 without classes. */
static inline int32_t fm_count_strata(const fm_schema *schema)
{
    return schema->n_classes + 1;
}

/* Equal for equal numbers, and for all NaNs. */
static inline uint64_t fm_hash_number(double value)
{
    return fm_random(isnan(value) ? 0 : fm_encode_sort_key(value), 0);
}

/* What a key is a hash of. */
typedef enum fm_hash_input {
    FM_HASH_FEATURES,
    FM_HASH_OBSERVATION, /* the features and the target */
    FM_HASH_WHOLE_ROW,   /* those, the key columns and the weight */
    FM_HASH_ROW_ID,
    FM_HASH_GROUP /* a row whose group is NULL keeps its previous key */
} fm_hash_input;

/* Space for the dataset's keys. May spill the dataset. */
uint64_t *fm_allocate_split_keys(fm_context *ctx, const fm_dataset *data);
/* Fills `keys`, with the classes as strata. Returns whether any row kept its previous key. */
bool fm_hash_rows(fm_context *ctx, const fm_dataset *data, fm_hash_input input, uint64_t seed,
                  uint64_t *keys);

/*
 * Gives each row a key that is unrelated to the others', even to its duplicates'. The keys come
 * from data->row_ids if present. `may_have_duplicates` false saves a pass.
 */
void fm_compute_independent_keys(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                                 bool may_have_duplicates, uint64_t *keys);
/*
 * Turns independent keys into keys that are equal for rows with equal features and target. Such a
 * cluster stays independent if it has over a fifth of the rows, since no fold could hold it.
 */
void fm_merge_duplicate_keys(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                             uint64_t *keys);
/* Keys that differ only in their strata all get the lowest of those strata. */
void fm_assign_min_stratum(fm_context *ctx, uint64_t *keys, size_t n_keys);
/* Likewise the stratum with the fewest keys, after renumbering the strata by ascending size. */
void fm_assign_rarest_stratum(fm_context *ctx, uint64_t *keys, size_t n_keys, int32_t n_strata);

/*
 * Sets `is_top` for the largest keys of each stratum, about `fraction` of them. Equal keys stay
 * together, and a stratum with two distinct keys has some on each side. If no stratum has two, all
 * keys count as one stratum.
 */
void fm_select_top_keys(fm_context *ctx, const uint64_t *keys, size_t n_keys, int32_t n_strata,
                        double fraction, bool *is_top);

#endif
