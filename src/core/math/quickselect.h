/* Partial sorting in place: selects the smallest items in expected linear time. */
#ifndef FM_MATH_QUICKSELECT_H
#define FM_MATH_QUICKSELECT_H

#include "core/base/context.h"

/* Items are ordered by key, which is not NaN, and then by index. */
typedef struct fm_keyed_index {
    double key;
    uint32_t index;
} fm_keyed_index;

static inline bool fm_is_key_less(fm_keyed_index a, fm_keyed_index b)
{
    return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index));
}

/*
 * Moves the n_selected smallest items to the front, in unspecified order. Indexes must be distinct.
 */
void fm_select_smallest(fm_context *ctx, fm_keyed_index *items, size_t count, size_t n_selected);

#endif
