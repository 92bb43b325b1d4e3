/* Quickselect with pseudorandom pivots and a branchless partition. */
#include "core/math/quickselect.h"

#include "core/base/random.h"

#define INTERRUPT_CHECK_ITEMS 65536

static void swap_items(fm_keyed_index *a, fm_keyed_index *b)
{
    fm_keyed_index saved = *a;
    *a = *b;
    *b = saved;
}

/* Returns the one of three random items that is likely to be nearest to rank n_selected. */
static fm_keyed_index *choose_pivot(fm_keyed_index *items, size_t count, size_t n_selected)
{
    FM_ASSERT(n_selected < count);

    fm_keyed_index *sorted[3];
    for (size_t i = 0; i < 3; i++) {
        fm_keyed_index *item = items + fm_random_to_index(fm_random(count, i), count);
        size_t position = i;
        for (; position > 0 && fm_is_key_less(*item, *sorted[position - 1]); position--)
            sorted[position] = sorted[position - 1];
        sorted[position] = item;
    }
    return sorted[n_selected < count / 4 ? 0 : n_selected > count - count / 4 ? 2 : 1];
}

void fm_select_smallest(fm_context *ctx, fm_keyed_index *items, size_t count, size_t n_selected)
{
    while (n_selected > 0 && n_selected < count) {
        swap_items(choose_pivot(items, count, n_selected), &items[count - 1]);
        fm_keyed_index pivot = items[count - 1];
        size_t n_less = 0;
        for (size_t i = 0; i < count - 1; i++) {
            bool is_less = fm_is_key_less(items[i], pivot);
            swap_items(&items[i], &items[n_less]);
            n_less += is_less;
            if (i % INTERRUPT_CHECK_ITEMS == INTERRUPT_CHECK_ITEMS - 1)
                fm_check_interrupts(ctx);
        }
        swap_items(&items[n_less], &items[count - 1]);
        if (n_selected <= n_less) {
            count = n_less;
        } else {
            items += n_less + 1;
            count -= n_less + 1;
            n_selected -= n_less + 1;
        }
    }
}
