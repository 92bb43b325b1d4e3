/* Choosing a block's packed form, and converting to and from it. */
#include "core/data/block_packing.h"

#include <string.h>

#include "core/data/store_kernels.h"

#define GROUP_CELLS 8
#define MIN_PACKED_COLUMNS 32
#define MIN_CELLS_PER_ENTRY 4 /* an entry takes 12 bytes, so CSR then beats floats */

/* -0 and NaN are entries, so that packing keeps every bit. */
static inline bool is_entry(const double *cell)
{
    uint64_t bits;
    memcpy(&bits, cell, sizeof bits);
    return bits != 0;
}

/* Whether any of GROUP_CELLS cells is an entry. */
static inline bool has_entry(const double *cells)
{
    uint64_t bits[GROUP_CELLS];
    memcpy(bits, cells, sizeof bits);
    return (bits[0] | bits[1] | bits[2] | bits[3] | bits[4] | bits[5] | bits[6] | bits[7]) != 0;
}

/* Sets the packing's range to the longest run of columns whose values are all floats. */
static void find_float_columns(fm_context *ctx, const double *x, fm_packing *packing)
{
    const size_t stride = packing->stride;
    int64_t *is_inexact = FM_ZEROS(ctx, int64_t, stride);
    for (size_t row = 0; row < packing->n_rows; row++)
        FM_KERNELS(ctx, fm_store)->flag_inexact_floats(x + row * stride, stride, is_inexact);
    for (size_t column = 0, run = 0; column < stride; column++) {
        run = is_inexact[column] ? 0 : run + 1;
        if (run > packing->n_floats) {
            packing->n_floats = run;
            packing->first_float = column + 1 - run;
        }
    }
    fm_free(ctx, is_inexact);
}

bool fm_is_mostly_zero(size_t n_rows, size_t stride, size_t n_entries)
{
    return stride >= MIN_PACKED_COLUMNS && n_entries * MIN_CELLS_PER_ENTRY <= n_rows * stride;
}

fm_packing fm_choose_packing(fm_context *ctx, const double *x, size_t stride, size_t n_rows,
                             bool allow_float32)
{
    fm_packing packing = {.n_rows = n_rows, .stride = stride};
    if (stride < MIN_PACKED_COLUMNS)
        return packing;
    packing.n_entries = FM_KERNELS(ctx, fm_store)->count_nonzeros(x, n_rows * stride);
    if (fm_is_mostly_zero(n_rows, stride, packing.n_entries)) {
        packing.type = FM_PACKED_CSR;
    } else if (allow_float32) {
        find_float_columns(ctx, x, &packing);
        if (packing.n_floats >= FM_MAX(MIN_PACKED_COLUMNS, stride / 2))
            packing.type = FM_PACKED_FLOAT32;
    }
    return packing;
}

/* The arrays of a CSR block, which are adjacent and in this order. */
typedef struct csr_arrays {
    double *values;
    int32_t *columns;
    uint32_t *row_starts;
} csr_arrays;

static size_t count_csr_bytes(size_t n_rows, size_t n_entries)
{
    return n_entries * (sizeof(double) + sizeof(int32_t)) + (n_rows + 1) * sizeof(uint32_t);
}

static csr_arrays locate_csr_arrays(const double *memory, size_t n_entries)
{
    int32_t *columns = (int32_t *)(memory + n_entries);
    return (csr_arrays){(double *)memory, columns, (uint32_t *)(columns + n_entries)};
}

static void fill_csr_arrays(csr_arrays csr, const double *x, size_t stride, size_t n_rows)
{
    uint32_t count = 0;
    for (size_t row = 0; row < n_rows; row++, x += stride) {
        csr.row_starts[row] = count;
        for (size_t first = 0; first < stride; first += GROUP_CELLS) {
            const size_t end = FM_MIN(first + GROUP_CELLS, stride);
            if (end - first == GROUP_CELLS && !has_entry(x + first))
                continue;
            for (size_t column = first; column < end; column++) {
                if (is_entry(x + column)) {
                    csr.columns[count] = (int32_t)column;
                    csr.values[count++] = x[column];
                }
            }
        }
    }
    csr.row_starts[n_rows] = count;
}

static size_t count_double_cells(const fm_packing *packing)
{
    return packing->n_rows * (packing->stride - packing->n_floats);
}

/* The doubles of all rows come first, and then their floats. */
static void pack_floats(const fm_context *ctx, const fm_packing *packing, const double *x,
                        double *doubles)
{
    float *floats = (float *)(doubles + count_double_cells(packing));
    const size_t first = packing->first_float, end = first + packing->n_floats;
    for (size_t row = 0; row < packing->n_rows; row++, x += packing->stride) {
        memcpy(doubles, x, first * sizeof *x);
        memcpy(doubles + first, x + end, (packing->stride - end) * sizeof *x);
        FM_KERNELS(ctx, fm_store)->convert_to_floats(x + first, packing->n_floats, floats);
        doubles += packing->stride - packing->n_floats;
        floats += packing->n_floats;
    }
}

static void unpack_floats(const fm_context *ctx, const fm_packing *packing, const double *doubles,
                          double *x)
{
    const float *floats = (const float *)(doubles + count_double_cells(packing));
    const size_t first = packing->first_float, end = first + packing->n_floats;
    for (size_t row = 0; row < packing->n_rows; row++, x += packing->stride) {
        memcpy(x, doubles, first * sizeof *x);
        FM_KERNELS(ctx, fm_store)->convert_to_doubles(floats, packing->n_floats, x + first);
        memcpy(x + end, doubles + first, (packing->stride - end) * sizeof *x);
        doubles += packing->stride - packing->n_floats;
        floats += packing->n_floats;
    }
}

static fm_packed_block *allocate_block(fm_context *ctx, fm_packing packing, size_t n_targets)
{
    FM_ASSERT(packing.type != FM_NOT_PACKED);
    const size_t row_bytes = packing.type == FM_PACKED_CSR
                                 ? count_csr_bytes(packing.n_rows, packing.n_entries)
                                 : count_double_cells(&packing) * sizeof(double) +
                                       packing.n_rows * packing.n_floats * sizeof(float);
    const size_t size = sizeof(fm_packed_block) + n_targets * sizeof(double) + row_bytes;
    fm_packed_block *block = fm_alloc(ctx, size, 1);
    *block = (fm_packed_block){packing, size, n_targets};
    return block;
}

fm_packed_block *fm_pack_csr_block(fm_context *ctx, const fm_csr_block *rows, size_t capacity,
                                   size_t stride, size_t n_targets)
{
    const size_t n_entries = rows->row_starts[rows->n_rows];
    fm_packed_block *block =
        allocate_block(ctx, (fm_packing){FM_PACKED_CSR, capacity, stride, n_entries}, n_targets);
    const csr_arrays csr = locate_csr_arrays(block->data + n_targets, n_entries);
    memcpy(csr.values, rows->values, n_entries * sizeof *csr.values);
    memcpy(csr.columns, rows->columns, n_entries * sizeof *csr.columns);
    for (size_t row = 0; row <= capacity; row++)
        csr.row_starts[row] = rows->row_starts[FM_MIN(row, rows->n_rows)];
    return block;
}

fm_packed_block *fm_pack_block(fm_context *ctx, fm_packing packing, const double *x,
                               size_t n_targets)
{
    fm_packed_block *block = allocate_block(ctx, packing, n_targets);
    memcpy(block->data, x + packing.n_rows * packing.stride, n_targets * sizeof *x);
    double *rows = block->data + n_targets;
    if (packing.type == FM_PACKED_CSR)
        fill_csr_arrays(locate_csr_arrays(rows, packing.n_entries), x, packing.stride,
                        packing.n_rows);
    else
        pack_floats(ctx, &packing, x, rows);
    return block;
}

fm_csr_block fm_get_packed_csr(const fm_packed_block *block)
{
    FM_ASSERT(block->packing.type == FM_PACKED_CSR);
    const csr_arrays csr =
        locate_csr_arrays(block->data + block->n_targets, block->packing.n_entries);
    return (fm_csr_block){.n_rows = block->packing.n_rows,
                          .row_starts = csr.row_starts,
                          .columns = csr.columns,
                          .values = csr.values};
}

const float *fm_get_packed_floats(const fm_packed_block *block)
{
    FM_ASSERT(block->packing.type == FM_PACKED_FLOAT32);
    return (const float *)(block->data + block->n_targets + count_double_cells(&block->packing));
}

void fm_unpack_rows(const fm_context *ctx, const fm_packed_block *block, double *x)
{
    const fm_packing *packing = &block->packing;
    if (packing->type == FM_PACKED_FLOAT32) {
        unpack_floats(ctx, packing, block->data + block->n_targets, x);
        return;
    }
    const fm_csr_block csr = fm_get_packed_csr(block);
    for (size_t row = 0; row < csr.n_rows; row++, x += packing->stride) {
        memset(x, 0, packing->stride * sizeof *x);
        for (uint32_t i = csr.row_starts[row]; i < csr.row_starts[row + 1]; i++)
            x[csr.columns[i]] = csr.values[i];
    }
}

fm_csr_block fm_convert_to_csr(fm_context *ctx, const fm_block *block)
{
    const size_t n_entries =
        FM_KERNELS(ctx, fm_store)->count_nonzeros(block->x, block->n_rows * block->stride);
    const csr_arrays csr =
        locate_csr_arrays(fm_alloc(ctx, count_csr_bytes(block->n_rows, n_entries), 1), n_entries);
    fill_csr_arrays(csr, block->x, block->stride, block->n_rows);
    return (fm_csr_block){block->first, block->n_rows, csr.row_starts, csr.columns,
                          csr.values,   block->y,      block->w};
}
