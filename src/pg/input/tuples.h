/* Access to heap tuples and composite values. */
#ifndef FMPG_INPUT_TUPLES_H
#define FMPG_INPUT_TUPLES_H

#include "pg/common/glue.h"

#include "access/htup_details.h"

/*
 * Prefetches the third row after `row`, given that rows take about `size` bytes. A heap page is
 * filled from its end, so a scan's later rows have lower addresses.
 */
static inline void fmpg_prefetch_rows_ahead(const void *row, size_t size)
{
    for (size_t offset = 0; offset < Min(size, 512); offset += 64)
        __builtin_prefetch((const void *)((uintptr_t)row - 3 * size + offset));
}

/* A tuple that points into the composite value `record`, which is detoasted if necessary. */
static inline HeapTupleData fmpg_get_record_tuple(Datum record)
{
    HeapTupleHeader header = DatumGetHeapTupleHeader(record);
    return (HeapTupleData){.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
}

#endif
