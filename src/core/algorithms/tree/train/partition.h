/* The data partition: the rows of each leaf are a contiguous span of grower->rows. */
#ifndef FM_TREE_TRAIN_PARTITION_H
#define FM_TREE_TRAIN_PARTITION_H

#include "core/algorithms/tree/train/grower.h"

/* Stably partitions the in-bag and the out-of-bag rows of `node`, and sets its children's spans. */
void fm_partition_node(fm_context *ctx, fm_grower *grower, int32_t node);

#endif
