/*
 * Exact nearest-neighbor search for rows with sparse features, by an inverted index. A point is a
 * float32 sparse vector: the design's terms, and then the elements of each sparse feature. An index
 * is immutable, points into the stored bytes, and lives as long as the reader's context.
 */
#ifndef FM_NEIGHBORS_INVERTED_INDEX_H
#define FM_NEIGHBORS_INVERTED_INDEX_H

#include "core/algorithms/neighbors/search.h"

typedef struct fm_inverted_index fm_inverted_index;

/* space->p is 1 or 2, and the by-reference values of space->rows must be in memory. */
void fm_inverted_index_write(fm_context *ctx, fm_writer *out, const fm_metric_space *space);
/* Does not read space->rows. */
const fm_inverted_index *fm_inverted_index_read(const fm_reader *in, const fm_metric_space *space);
/* Approximate nanoseconds per query. */
double fm_inverted_index_estimate_cost(const fm_inverted_index *index);

/* Like fm_kd_tree_search(), but for encoded rows. */
void fm_inverted_index_search(fm_context *ctx, const fm_inverted_index *index, const double *x,
                              size_t stride, size_t n_rows, size_t k, fm_keyed_index *heaps);

#endif
