/*
 * The fm_platform for PostgreSQL: memory, interrupts, errors and temporary files. Memory does not
 * come from palloc, because threads allocate too. Instead, a reset callback closes each fm_context
 * with its MemoryContext.
 */
#include "pg/common/context.h"

#include <malloc.h>
#include <sys/mman.h>

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/resowner.h"
#include "utils/wait_event.h"

#include "core/base/threads.h"
#include "pg/common/messages.h"
#include "pg/common/settings.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#ifdef FM_SANITIZED /* AddressSanitizer checks the bounds of malloc's blocks only */
#define MIN_MAPPED_BYTES SIZE_MAX
#else
#define MIN_MAPPED_BYTES HUGE_PAGE_BYTES
#endif
/* The memory limit for decoding one model: several times the maximum model size. */
#define MAX_DECODING_BYTES ((size_t)2 << 30)
#define MIN_TRIM_BYTES ((size_t)16 << 20)

typedef struct pg_platform {
    fm_platform base;
    atomic_size_t mapped_bytes;
    atomic_size_t peak_heap_bytes; /* since the last trim_heap(); approximate */
} pg_platform;

/* An append-only temporary file, in fm_context.platform_data. context.h gives the lifetimes. */
typedef struct spill_file {
    File file;                    /* 0 until the first write, and after it is closed */
    ResourceOwner resource_owner; /* that closes `file` after an error */
    bool is_closed;
    off_t written_bytes;
    size_t buffered_bytes; /* these follow the written ones */
    char buffer[BLCKSZ];   /* combines small appends into one system call */
} spill_file;

typedef struct pg_context {
    fm_context ctx;
    MemoryContextCallback reset_callback;
} pg_context;

static size_t round_up_to_pages(size_t bytes)
{
    return TYPEALIGN(65536, bytes);
}

/* The counted memory that came from malloc. Other threads may change both terms meanwhile. */
static size_t get_heap_bytes(pg_platform *platform)
{
    size_t used_bytes = atomic_load(&platform->base.memory_used);
    return used_bytes - Min(used_bytes, atomic_load(&platform->mapped_bytes));
}

/* Large blocks are mapped at a huge-page boundary, which avoids most of their page faults. */
static void *allocate_memory(fm_platform *base, size_t counted_bytes)
{
    pg_platform *platform = (pg_platform *)base;
    if (counted_bytes < MIN_MAPPED_BYTES) {
        size_t heap_bytes = get_heap_bytes(platform);
        if (heap_bytes > atomic_load(&platform->peak_heap_bytes) + HUGE_PAGE_BYTES)
            atomic_store(&platform->peak_heap_bytes, heap_bytes);
        return malloc(counted_bytes);
    }
    size_t bytes = round_up_to_pages(counted_bytes);
    char *mapped = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    atomic_fetch_add(&platform->mapped_bytes, counted_bytes);
    size_t leading_bytes = -(uintptr_t)mapped % HUGE_PAGE_BYTES;
    if (leading_bytes)
        munmap(mapped, leading_bytes);
    munmap(mapped + leading_bytes + bytes, HUGE_PAGE_BYTES - leading_bytes);
#ifdef MADV_HUGEPAGE
    madvise(mapped + leading_bytes, bytes, MADV_HUGEPAGE);
#endif
    return mapped + leading_bytes;
}

static void release_memory(fm_platform *platform, void *memory, size_t bytes)
{
    if (bytes < MIN_MAPPED_BYTES) {
        free(memory);
        return;
    }
    munmap(memory, round_up_to_pages(bytes));
    atomic_fetch_sub(&((pg_platform *)platform)->mapped_bytes, bytes);
}

static void stop_threads(int code, Datum platform)
{
    fm_stop_threads((fm_platform *)DatumGetPointer(platform));
}

static pg_noinline void process_interrupts(fm_platform *platform)
{
    /* The threads use this stack, so they are joined before it unwinds or the backend exits. */
    PG_ENSURE_ERROR_CLEANUP(stop_threads, PointerGetDatum(platform));
    CHECK_FOR_INTERRUPTS();
    PG_END_ENSURE_ERROR_CLEANUP(stop_threads, PointerGetDatum(platform));
}

static void poll_interrupts(fm_context *ctx)
{
    if (INTERRUPTS_PENDING_CONDITION())
        process_interrupts(ctx->platform);
}

static void raise_error(fm_context *ctx, const fm_error *error)
{
    fm_stop_threads(ctx->platform);
    fmpg_raise_error(error);
}

/* A task of a parallel loop may read the file, so an I/O error must join the threads first. */
static void check_io_result(fm_context *ctx, int transferred, size_t size, const char *operation)
{
    if ((size_t)transferred == size)
        return;
    int error_number = transferred >= 0 ? ENOSPC : errno;
    fm_stop_threads(ctx->platform);
    errno = error_number;
    ereport(ERROR, errcode_for_file_access(), errmsg("could not %s temporary file: %m", operation),
            errhint("Free some disk space, or raise fitmodel.max_memory."));
}

static void attach_spill_file(fm_context *ctx, spill_file *spill)
{
    FM_ASSERT(!ctx->platform_data && !ctx->parent);
    memset(spill, 0, offsetof(spill_file, buffer));
    ctx->platform_data = spill;
}

static void close_spill_file(Datum pointer)
{
    spill_file *spill = (spill_file *)DatumGetPointer(pointer);
    FM_ASSERT(!spill->is_closed);
    spill->is_closed = true;
    if (spill->file)
        FileClose(spill->file);
    spill->file = 0;
}

static spill_file *get_spill_file(const fm_context *ctx)
{
    spill_file *spill = ctx->platform_data;
    FM_ASSERT(spill && !spill->is_closed);
    return spill;
}

static void write_spill_file(fm_context *ctx, spill_file *spill, const void *bytes, size_t size)
{
    if (!spill->file) {
        PrepareTempTablespaces();
        spill->file = OpenTemporaryFile(false);
        spill->resource_owner = CurrentResourceOwner;
    }
    check_io_result(ctx,
                    (int)FileWrite(spill->file, (char *)bytes, (int)size, spill->written_bytes,
                                   WAIT_EVENT_BUFFILE_WRITE),
                    size, "write to");
    spill->written_bytes += (off_t)size;
}

static uint64_t append_to_spill_file(fm_context *ctx, void **handle, const void *bytes, size_t size)
{
    spill_file *spill = get_spill_file(ctx);
    uint64_t offset = spill->written_bytes + spill->buffered_bytes;
    if (spill->buffered_bytes && spill->buffered_bytes + size > sizeof spill->buffer) {
        write_spill_file(ctx, spill, spill->buffer, spill->buffered_bytes);
        spill->buffered_bytes = 0;
    }
    if (size > sizeof spill->buffer) {
        write_spill_file(ctx, spill, bytes, size);
    } else {
        memcpy(spill->buffer + spill->buffered_bytes, bytes, size);
        spill->buffered_bytes += size;
    }
    return offset;
}

/* The bytes may span several appends, so their start may be in the file and the rest buffered. */
static void read_spill_file(fm_context *ctx, void *handle, uint64_t offset, void *bytes,
                            size_t size)
{
    const spill_file *spill = get_spill_file(ctx);
    FM_ASSERT(offset + size <= spill->written_bytes + spill->buffered_bytes);
    const size_t n_written = Min(size, (size_t)Max(spill->written_bytes - (off_t)offset, 0));
    if (n_written > 0)
        check_io_result(ctx,
                        (int)FileRead(spill->file, bytes, (int)n_written, (off_t)offset,
                                      WAIT_EVENT_BUFFILE_READ),
                        n_written, "read from");
    if (n_written < size)
        memcpy((char *)bytes + n_written,
               spill->buffer + (offset + n_written - spill->written_bytes), size - n_written);
}

static pg_platform statement_platform = {{.allocate = allocate_memory,
                                          .release = release_memory,
                                          .poll = poll_interrupts,
                                          .report_progress = fmpg_report_progress,
                                          .fail = raise_error,
                                          .append_spill_data = append_to_spill_file,
                                          .read_spill_data = read_spill_file}};

static pg_platform model_platform = {{.allocate = allocate_memory,
                                      .release = release_memory,
                                      .poll = poll_interrupts,
                                      .fail = raise_error}};

/*
 * free() returns only the top of the heap to the kernel, so one live block would keep gigabytes
 * resident in an idle backend. Waiting for a fourfold drop bounds the number of trims.
 */
static void trim_heap(pg_platform *platform)
{
    size_t peak_bytes = atomic_load(&platform->peak_heap_bytes);
    if (peak_bytes < MIN_TRIM_BYTES || get_heap_bytes(platform) > peak_bytes / 4)
        return;
    atomic_store(&platform->peak_heap_bytes, get_heap_bytes(platform));
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void close_context(void *arg)
{
    fm_context *ctx = arg;
    fm_context_close(ctx);
    trim_heap((pg_platform *)ctx->platform);
}

static fm_context *open_context(MemoryContext memory_context, pg_platform *platform, int n_threads)
{
    pg_context *wrapper = MemoryContextAlloc(memory_context, sizeof(pg_context));
    fm_context_open(&wrapper->ctx, &platform->base, fmpg_get_isa(), n_threads);
    /* A memory context may outlive the resource owner that closes files. */
    wrapper->ctx.may_spill = false;
    wrapper->reset_callback = (MemoryContextCallback){.func = close_context, .arg = &wrapper->ctx};
    MemoryContextRegisterResetCallback(memory_context, &wrapper->reset_callback);
    return &wrapper->ctx;
}

static void apply_memory_budget(void)
{
    statement_platform.base.memory_limit = (size_t)fmpg_max_memory_kb * 1024;
}

fm_context *fmpg_create_context(MemoryContext memory_context)
{
    apply_memory_budget();
    return open_context(memory_context, &statement_platform, fmpg_get_thread_count());
}

void fmpg_reset_context(fm_context *ctx)
{
    FM_ASSERT(!ctx->may_spill && !ctx->platform_data);
    if (ctx->last_allocation)
        fm_release_to_mark(ctx, 0);
    ctx->error_handler = NULL; /* an interrupt may have left it set */
    ctx->isa = fmpg_get_isa();
    ctx->n_threads = fmpg_get_thread_count();
    apply_memory_budget();
}

fm_context *fmpg_create_model_context(MemoryContext memory_context)
{
    model_platform.base.memory_limit =
        atomic_load(&model_platform.base.memory_used) + MAX_DECODING_BYTES;
    return open_context(memory_context, &model_platform, 1);
}

Datum fmpg_call_scoped(FunctionCallInfo fcinfo, fmpg_scoped_body *body)
{
    /* Not on the stack: after a FATAL error, the memory context's reset callback closes it. */
    fm_context *ctx = fmpg_create_context(CurrentMemoryContext);
    spill_file spill;
    volatile Datum result = 0;
    attach_spill_file(ctx, &spill);
    ctx->may_spill = true;
    PG_TRY();
    {
        result = body(ctx, fcinfo);
    }
    PG_FINALLY();
    {
        close_context(ctx);
        ctx->platform_data = NULL;
        ctx->may_spill = false;
    }
    PG_END_TRY();
    /* A file opened under an inner portal or subtransaction would have been closed already. */
    FM_ASSERT(!spill.file || spill.resource_owner == CurrentResourceOwner);
    close_spill_file(PointerGetDatum(&spill));
    return result;
}

void fmpg_attach_aggregate_file(fm_context *ctx, FunctionCallInfo fcinfo)
{
    FM_ASSERT(!ctx->may_spill);
    spill_file *spill = FM_NEW(ctx, spill_file, 1);
    attach_spill_file(ctx, spill);
    AggRegisterCallback(fcinfo, close_spill_file, PointerGetDatum(spill));
}

void fmpg_join_threads(void)
{
    fm_stop_threads(&statement_platform.base);
}
