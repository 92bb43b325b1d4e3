/* Allocating, hashing and moving by-reference values. */
#include "core/data/references.h"

#include <math.h>
#include <string.h>

#include "core/base/random.h"

#define MIN_CHUNK_BYTES ((size_t)1 << 10)
#define MAX_CHUNK_BYTES ((size_t)64 << 10) /* unless one value needs more */

void *fm_heap_begin_value(fm_heap *heap, size_t max_size)
{
    const size_t footprint = fm_get_varlena_footprint(max_size);
    if (!heap->next || (size_t)(heap->end - heap->next) < footprint) {
        heap->chunk_bytes = FM_MIN(FM_MAX(2 * heap->chunk_bytes, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES);
        const size_t bytes = FM_MAX(heap->chunk_bytes, footprint);
        heap->next = FM_NEW(heap->ctx, char, bytes);
        heap->end = heap->next + bytes;
    }
    return heap->next + sizeof(fm_varlena);
}

double fm_heap_end_value(fm_heap *heap, size_t size)
{
    const size_t footprint = fm_get_varlena_footprint(size);
    FM_ASSERT(footprint <= (size_t)(heap->end - heap->next));
    fm_varlena *value = (fm_varlena *)heap->next;
    *value = (fm_varlena){.size = size};
    memset((char *)(value + 1) + size, 0, footprint - sizeof *value - size);
    heap->next += footprint;
    return fm_encode_reference(value);
}

double fm_heap_add_value(fm_heap *heap, fm_bytes bytes)
{
    void *buffer = fm_heap_begin_value(heap, bytes.size);
    if (bytes.size)
        memcpy(buffer, bytes.data, bytes.size);
    return fm_heap_end_value(heap, bytes.size);
}

static uint64_t hash_value(const fm_varlena *value)
{
    /* A sum of independently mixed words, so that the multiplications overlap. */
    const char *bytes = (const char *)(value + 1);
    uint64_t sum = value->size;
    for (size_t offset = 0; offset < value->size; offset += sizeof sum) {
        uint64_t word;
        memcpy(&word, bytes + offset, sizeof word);
        sum += fm_random(word, offset);
    }
    return sum | 1;
}

double fm_heap_store_value(fm_heap *heap, double cell)
{
    const fm_varlena *value = fm_decode_reference(cell);
    const size_t footprint = fm_get_varlena_footprint(value->size);
    fm_varlena *copy = (fm_varlena *)fm_heap_begin_value(heap, value->size) - 1;
    memcpy(copy, value, footprint);
    if (!copy->hash)
        copy->hash = hash_value(copy);
    heap->next += footprint;
    return fm_encode_reference(copy);
}

size_t fm_measure_references(fm_reference_list references, const double *x, size_t stride,
                             size_t n_rows)
{
    size_t bytes = 0;
    for (size_t row = 0; row < n_rows; row++, x += stride)
        for (int32_t i = 0; i < references.count; i++)
            if (!isnan(x[references.features[i]]))
                bytes +=
                    fm_get_varlena_footprint(fm_decode_reference(x[references.features[i]])->size);
    return bytes;
}

void fm_copy_references(fm_reference_list references, const double *x, size_t stride, size_t n_rows,
                        void *out)
{
    char *next = out;
    for (size_t row = 0; row < n_rows; row++, x += stride) {
        for (int32_t i = 0; i < references.count; i++) {
            if (isnan(x[references.features[i]]))
                continue;
            const fm_varlena *value = fm_decode_reference(x[references.features[i]]);
            const size_t footprint = fm_get_varlena_footprint(value->size);
            memcpy(next, value, footprint);
            next += footprint;
        }
    }
}

void fm_relocate_references(fm_reference_list references, double *x, size_t stride, size_t n_rows,
                            const void *values)
{
    const char *next = values;
    for (size_t row = 0; row < n_rows; row++, x += stride) {
        for (int32_t i = 0; i < references.count; i++) {
            if (isnan(x[references.features[i]]))
                continue;
            const fm_varlena *value = (const fm_varlena *)next;
            x[references.features[i]] = fm_encode_reference(value);
            next += fm_get_varlena_footprint(value->size);
        }
    }
}
