/* Structure-aware mutations of the stored format. Most raw byte changes only break the framing. */
#include "fuzz.h"

#include <float.h>
#include <string.h>

#include "core/base/random.h"

#define MAX_MUTATED_PARTS 16

typedef struct field_mutator {
    fm_bytes bytes;
    uint64_t seed;
    uint64_t n_draws;
} field_mutator;

static const size_t element_sizes[] = {
    [FM_F64] = 8, [FM_F32] = 4,  [FM_I64] = 8,   [FM_I32] = 4,
    [FM_U8] = 1,  [FM_BOOL] = 1, [FM_TEXTS] = 1, [FM_NESTED] = 1,
};

static const double boundary_values[] = {
    0,         -1,     1,       2,       3,        255,    256,      65535,     1e-300, INT32_MAX,
    INT32_MIN, 0x1p62, FLT_MAX, DBL_MAX, -DBL_MAX, 5e-324, INFINITY, -INFINITY, NAN};

static size_t draw_integer(field_mutator *mutator, size_t bound)
{
    return fm_random_to_index(fm_random(mutator->seed, mutator->n_draws++), bound);
}

static void mutate_element(field_mutator *mutator, fm_field_type type, void *values, size_t count)
{
    size_t index = draw_integer(mutator, count);
    double boundary = boundary_values[draw_integer(mutator, FM_LENGTH(boundary_values))];
    uint64_t integer = fabs(boundary) <= 0x1p62 ? (uint64_t)(int64_t)boundary : INT64_MAX;
    bool is_increment = draw_integer(mutator, 2);
    uint64_t step = draw_integer(mutator, 5) - 2;
    if (type == FM_F64)
        ((double *)values)[index] = boundary;
    else if (type == FM_F32)
        ((float *)values)[index] = (float)boundary;
    else if (type == FM_I64)
        ((uint64_t *)values)[index] = is_increment ? ((uint64_t *)values)[index] + step : integer;
    else if (type == FM_I32)
        ((uint32_t *)values)[index] = is_increment ? ((uint32_t *)values)[index] + step : integer;
    else
        ((uint8_t *)values)[index] = is_increment ? ((uint8_t *)values)[index] + step : integer;
}

static fm_bytes mutate_value(fm_context *ctx, field_mutator *mutator, fm_bytes bytes);

/* A state stores its layout, and a version 1 pipeline its two models, in byte fields. */
static bool is_nested_bytes(const fm_field *field)
{
    return field->type == FM_U8 && field->count >= FM_HEADER_BYTES &&
           !memcmp(field->data, "FIT", 3);
}

/* Drops, repeats, swaps or mutates one stage or child, or replaces it with its parent. */
static void put_mutated_parts(field_mutator *mutator, fm_writer *out, const fm_field *field,
                              fm_bytes parent)
{
    fm_bytes parts[MAX_MUTATED_PARTS + 1], rest = {field->data, field->count};
    size_t count = 0;
    while (rest.size > 0 && count < MAX_MUTATED_PARTS)
        parts[count++] = fm_take_stored_value(&rest);
    if (count == 0)
        parts[count++] = parent;
    const size_t index = draw_integer(mutator, count);
    const fm_bytes selected = parts[index];
    switch (draw_integer(mutator, 12)) {
    case 0:
        parts[index] = parts[--count];
        break;
    case 1:
        parts[count++] = selected;
        break;
    case 2:
        parts[index] = parts[0];
        parts[0] = selected;
        break;
    case 3:
        parts[index] = parent;
        break;
    default:
        parts[index] = mutate_value(fm_writer_get_context(out), mutator, selected);
    }
    fm_put_nested(out, field->name, parts, count);
}

static void put_mutated_field(field_mutator *mutator, fm_writer *out, const fm_field *field)
{
    if (is_nested_bytes(field)) {
        fm_bytes inner = mutate_value(fm_writer_get_context(out), mutator,
                                      (fm_bytes){field->data, field->count});
        fm_put_array(out, field->name, FM_U8, inner.data, inner.size);
        return;
    }
    size_t size = element_sizes[field->type], count = field->count;
    switch (draw_integer(mutator, 12)) {
    case 0:
        return;
    case 1:
        count = draw_integer(mutator, count + 1);
        break;
    case 2:
        count += 1 + draw_integer(mutator, 4);
        break;
    default:
        break;
    }
    uint8_t *values = fm_put_zeros(out, field->name, field->type, count);
    memcpy(values, field->data, FM_MIN(count, field->count) * size);
    if (count != field->count || !count)
        return;
    if (draw_integer(mutator, 3))
        mutate_element(mutator, field->type, values, count);
    else
        LLVMFuzzerMutate(values, count * size, count * size);
}

static fm_bytes mutate_value(fm_context *ctx, field_mutator *mutator, fm_bytes bytes)
{
    fm_content_type content =
        bytes.size > 4 && !memcmp(bytes.data, "FITS", 4) ? FM_STATE : FM_MODEL;
    fm_reader in = fm_reader_open(ctx, content, fuzz_fix_header(ctx, bytes));
    fm_writer *out = fm_writer_new(ctx, content);
    fm_writer_require_version(out, in.version);
    size_t first = draw_integer(mutator, in.n_fields),
           second = draw_integer(mutator, 3 * in.n_fields);
    for (size_t i = 0; i < in.n_fields; i++) {
        const fm_field *field = &in.fields[i];
        /* Nearly all of a pipeline is in its nested fields, so they are selected more often. */
        if (field->type == FM_NESTED && draw_integer(mutator, 2))
            put_mutated_parts(mutator, out, field, bytes);
        else if (i == first || i == second)
            put_mutated_field(mutator, out, field);
        else
            fm_put_array(out, field->name, field->type, field->data, field->count);
    }
    return fm_writer_finish(out);
}

static void run_mutator(fm_context *ctx, void *arg)
{
    field_mutator *mutator = arg;
    mutator->bytes = mutate_value(ctx, mutator, mutator->bytes);
}

size_t fuzz_mutate_fields(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    field_mutator mutator = {{data, size}, seed, 0};
    fm_context *ctx = test_context_new(FM_ISA_BASELINE, 1);
    if (draw_integer(&mutator, 8) && test_run(ctx, run_mutator, &mutator) == TEST_RETURNED &&
        mutator.bytes.size <= max_size) {
        size = mutator.bytes.size;
        memcpy(data, mutator.bytes.data, size);
    } else
        size = LLVMFuzzerMutate(data, size, max_size);
    test_context_free(ctx);
    return size;
}
