/* The traversal scorer. scoring_tables.h compares it with the other two scorers. */
#ifndef FM_TREE_TRAVERSAL_KERNELS_H
#define FM_TREE_TRAVERSAL_KERNELS_H

#include "core/algorithms/tree/ensemble_layout.h"
#include "core/math/isa.h"

typedef struct fm_traversal_kernels {
    fm_ensemble_scorer *score_by_traversal;
} fm_traversal_kernels;
FM_DECLARE_KERNELS(fm_traversal);

#endif
