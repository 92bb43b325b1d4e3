/*
 * A log of the inputs of many interleaved groups, in order of arrival. Appending to one log causes
 * far fewer cache misses than updating each group's collector. The log is then sorted by group and
 * read one group at a time. It lives as long as the context that it was created on.
 */
#ifndef FM_INGEST_INPUT_BUFFER_H
#define FM_INGEST_INPUT_BUFFER_H

#include "core/base/serialization.h"

/* One group's inputs in a buffer. A zero-initialized queue is empty. */
typedef struct fm_input_queue {
    uint32_t n_inputs;
    uint32_t end; /* index after its last input in the sorted order; 0 before sorting */
} fm_input_queue;

/* One row or one serialized state. The buffer interprets only `queue`, `size` and `bytes`. */
typedef struct fm_buffered_input {
    fm_input_queue *queue;
    union {
        uintptr_t y;                          /* of a row whose target is a separate argument */
        const struct fm_input_format *format; /* of a state */
    };
    uintptr_t weight;
    uint32_t size;
    bool y_is_null, weight_is_null;
    _Alignas(8) char bytes[];
} fm_buffered_input;

typedef struct fm_input_buffer fm_input_buffer;

fm_input_buffer *fm_input_buffer_new(fm_context *ctx);
/* Whether an input of `size` bytes fits in an empty buffer. */
bool fm_input_buffer_accepts_size(const fm_input_buffer *buffer, size_t size);
/* Copies `bytes`; the caller sets the entry's other fields. Returns NULL if the buffer is full. */
fm_buffered_input *fm_input_buffer_append(fm_input_buffer *buffer, fm_input_queue *queue,
                                          fm_bytes bytes);
/* Sorts by queue, unless already sorted. No input may then be appended until the next clear. */
void fm_input_buffer_sort(fm_input_buffer *buffer);
/* Input `index` of `queue`, on any thread. It prefetches for increasing indexes. */
const fm_buffered_input *fm_input_buffer_get(const fm_input_buffer *buffer,
                                             const fm_input_queue *queue, uint32_t index);
/* Keeps the chunks for reuse. The caller must zero the queues. */
void fm_input_buffer_clear(fm_input_buffer *buffer);

#endif
