/* The statistics of the target that a Poisson regression needs before it is fitted. */
#ifndef FM_LINEAR_TRAIN_TARGET_H
#define FM_LINEAR_TRAIN_TARGET_H

#include "core/data/pass.h"

/* Weighted means, except for the row count n_negative. */
typedef struct fm_poisson_statistics {
    double n_negative;
    double mean;
    double y_log_y;
    double log_factorial;
} fm_poisson_statistics;
fm_poisson_statistics fm_compute_poisson_statistics(fm_context *ctx, const fm_dataset *data);

extern const fm_pass fm_poisson_target_pass;

#endif
