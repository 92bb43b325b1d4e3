/* The input buffer: variable-length entries in a few large chunks, and a counting sort by group. */
#include "core/ingest/input_buffer.h"

#include <string.h>

/* A whole number of huge pages, including the allocator's header. */
#define MAX_CHUNK_BYTES (((size_t)4 << 20) - 4096)
#define MAX_CHUNKS 32
#define PREFETCH_DISTANCE 12 /* in inputs */

struct fm_input_buffer {
    fm_context *ctx;
    size_t chunk_bytes;
    int n_chunks, current_chunk;
    char *chunk_starts[MAX_CHUNKS], *chunk_ends[MAX_CHUNKS]; /* of the used part */
    uint32_t n_inputs;
    const fm_buffered_input **sorted_inputs; /* NULL until fm_input_buffer_sort() */
};

static size_t get_entry_bytes(size_t input_size)
{
    return (sizeof(fm_buffered_input) + input_size + 7) / 8 * 8;
}

static void add_chunk(fm_input_buffer *buffer)
{
    FM_ASSERT(buffer->n_chunks < MAX_CHUNKS);
    char *chunk = FM_NEW(buffer->ctx, char, buffer->chunk_bytes);
    buffer->chunk_starts[buffer->n_chunks] = buffer->chunk_ends[buffer->n_chunks] = chunk;
    buffer->n_chunks++;
}

fm_input_buffer *fm_input_buffer_new(fm_context *ctx)
{
    fm_input_buffer *buffer = FM_ZEROS(ctx, fm_input_buffer, 1);
    buffer->ctx = ctx;
    buffer->chunk_bytes = FM_MIN(MAX_CHUNK_BYTES, fm_get_available_memory(ctx) / 32);
    add_chunk(buffer);
    return buffer;
}

bool fm_input_buffer_accepts_size(const fm_input_buffer *buffer, size_t size)
{
    return get_entry_bytes(size) <= buffer->chunk_bytes;
}

/* Adds a chunk only while under 1/8 of the memory budget is in use: the groups need the rest. */
static bool advance_chunk(fm_input_buffer *buffer)
{
    if (buffer->current_chunk + 1 == buffer->n_chunks) {
        size_t limit = buffer->ctx->platform->memory_limit;
        if (buffer->n_chunks == MAX_CHUNKS ||
            fm_get_available_memory(buffer->ctx) < limit - limit / 8)
            return false;
        add_chunk(buffer);
    }
    buffer->current_chunk++;
    return true;
}

fm_buffered_input *fm_input_buffer_append(fm_input_buffer *buffer, fm_input_queue *queue,
                                          fm_bytes bytes)
{
    FM_ASSERT(!buffer->sorted_inputs && queue->end == 0);
    FM_ASSERT(fm_input_buffer_accepts_size(buffer, bytes.size));
    size_t entry_bytes = get_entry_bytes(bytes.size);
    size_t used_bytes =
        buffer->chunk_ends[buffer->current_chunk] - buffer->chunk_starts[buffer->current_chunk];
    if (__builtin_expect(used_bytes + entry_bytes > buffer->chunk_bytes, 0) &&
        !advance_chunk(buffer))
        return NULL;
    fm_buffered_input *input = (fm_buffered_input *)buffer->chunk_ends[buffer->current_chunk];
    buffer->chunk_ends[buffer->current_chunk] += entry_bytes;
    buffer->n_inputs++;
    queue->n_inputs++;
    input->queue = queue;
    input->size = (uint32_t)bytes.size;
    memcpy(input->bytes, bytes.data, bytes.size);
    return input;
}

/* A stable counting sort. A queue is assigned its index range at its first input. */
void fm_input_buffer_sort(fm_input_buffer *buffer)
{
    if (buffer->sorted_inputs)
        return;
    const fm_buffered_input **sorted =
        FM_NEW(buffer->ctx, const fm_buffered_input *, buffer->n_inputs);
    uint32_t n_assigned = 0;
    for (int chunk = 0; chunk <= buffer->current_chunk; chunk++) {
        fm_check_interrupts(buffer->ctx);
        for (const char *entry = buffer->chunk_starts[chunk]; entry < buffer->chunk_ends[chunk];) {
            const fm_buffered_input *input = (const fm_buffered_input *)entry;
            __builtin_prefetch(entry + 2048);
            if (!input->queue->end) {
                input->queue->end = n_assigned;
                n_assigned += input->queue->n_inputs;
            }
            sorted[input->queue->end++] = input;
            entry += get_entry_bytes(input->size);
        }
    }
    FM_ASSERT(n_assigned == buffer->n_inputs);
    buffer->sorted_inputs = sorted;
}

const fm_buffered_input *fm_input_buffer_get(const fm_input_buffer *buffer,
                                             const fm_input_queue *queue, uint32_t index)
{
    FM_ASSERT(buffer->sorted_inputs && index < queue->n_inputs);
    const fm_buffered_input *const *inputs = buffer->sorted_inputs + queue->end - queue->n_inputs;
    for (uint32_t next = index ? index + PREFETCH_DISTANCE : 0;
         next <= index + PREFETCH_DISTANCE && next < queue->n_inputs; next++) {
        __builtin_prefetch(inputs[next]);
        __builtin_prefetch(inputs[next]->bytes + 32);
        __builtin_prefetch(inputs[next]->bytes + 63);
    }
    return inputs[index];
}

void fm_input_buffer_clear(fm_input_buffer *buffer)
{
    fm_free(buffer->ctx, (void *)buffer->sorted_inputs);
    buffer->sorted_inputs = NULL;
    buffer->n_inputs = 0;
    buffer->current_chunk = 0;
    memcpy(buffer->chunk_ends, buffer->chunk_starts, sizeof buffer->chunk_ends);
}
