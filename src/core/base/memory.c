/*
 * The context allocator. Each context keeps its allocations in a doubly linked list, oldest first,
 * so that fm_release_to_mark() frees a suffix of the list. An allocation is counted against the
 * platform's memory budget before it is requested from the platform.
 */
#include <stdio.h>
#include <string.h>

#include "core/base/internal.h"
#include "core/base/threads.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define FM_ASAN
#endif
#endif
#if defined(FM_ASAN) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#endif

#define ALIGNMENT 64
#define COPY_CHUNK_BYTES ((size_t)8 << 20) /* between interrupt checks */
#define ALLOCATION_MAGIC 0xA110CA7Eu

/* The header that immediately precedes the memory of each allocation. */
typedef struct fm_allocation {
    struct fm_allocation *previous;
    struct fm_allocation *next;
    fm_context *owner;
    uint64_t sequence_number; /* in `owner`, from 1; compared with marks */
    size_t size;              /* as requested */
    fm_arena *arena;          /* that contains it, or NULL if it came from the platform */
    uint32_t magic;           /* ALLOCATION_MAGIC until it is freed; for assertions */
    uint8_t padding;          /* bytes between the platform's block and this header */
    bool is_context;          /* the memory is a child fm_context */
} fm_allocation;

_Static_assert(sizeof(fm_allocation) <= ALIGNMENT, "an arena reserves ALIGNMENT bytes per header");

#define OVERHEAD_BYTES (sizeof(fm_allocation) + ALIGNMENT)

static fm_allocation *get_header(void *memory)
{
    fm_allocation *header = (fm_allocation *)memory - 1;
    FM_ASSERT((uintptr_t)memory % ALIGNMENT == 0);
    FM_ASSERT(header->magic == ALLOCATION_MAGIC);
    return header;
}

static _Noreturn void raise_budget_exceeded(fm_context *ctx, double requested_bytes)
{
    const fm_context *root = ctx;
    while (root->parent)
        root = root->parent;
    char detail[160];
    snprintf(detail, sizeof detail, "%.1f MB are in use and %.1f MB more are needed, of %.1f MB.",
             (double)atomic_load(&ctx->platform->memory_used) / 0x1p20, requested_bytes / 0x1p20,
             (double)ctx->platform->memory_limit / 0x1p20);
    fm_fail_detail(
        ctx, FM_OUT_OF_MEMORY, "the memory budget fitmodel.max_memory is exceeded", detail,
        root->may_spill ? "Raise fitmodel.max_memory, or use fewer rows or columns."
                        : "Raise fitmodel.max_memory, or use fewer rows or columns. For training, "
                          "ml_fit() can keep the rows in temporary files.");
}

/* Arena bytes for an allocation: one cache line for the header, plus `bytes` rounded up. */
static size_t get_arena_footprint(size_t bytes)
{
    return (bytes + 2 * (size_t)ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static fm_allocation *allocate_from_arena(fm_arena *arena, size_t bytes)
{
    fm_allocation *header = (fm_allocation *)(arena->block + arena->used_bytes + ALIGNMENT) - 1;
    *header = (fm_allocation){.size = bytes, .arena = arena, .magic = ALLOCATION_MAGIC};
    arena->used_bytes += get_arena_footprint(bytes);
    FM_ASSERT(arena->used_bytes <= sizeof arena->block);
    return header;
}

/* Returns an allocation for `owner` that is not yet in any list. Raises errors on `ctx`. */
static fm_allocation *allocate_unlinked(fm_context *ctx, const fm_context *owner, size_t count,
                                        size_t size)
{
    fm_platform *platform = ctx->platform;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > platform->memory_limit ||
        bytes > SIZE_MAX / 2)
        raise_budget_exceeded(ctx, (double)count * (double)size);
    fm_arena *arena = ctx->arena;
    if (arena && arena == owner->arena &&
        get_arena_footprint(bytes) <= sizeof arena->block - arena->used_bytes)
        return allocate_from_arena(arena, bytes);
    size_t total_bytes = bytes + OVERHEAD_BYTES;
    if (atomic_fetch_add(&platform->memory_used, total_bytes) + total_bytes >
        platform->memory_limit) {
        atomic_fetch_sub(&platform->memory_used, total_bytes);
        raise_budget_exceeded(ctx, (double)bytes);
    }
    char *block = platform->allocate(platform, total_bytes);
    if (!block) {
        atomic_fetch_sub(&platform->memory_used, total_bytes);
        fm_fail(ctx, FM_OUT_OF_MEMORY,
                "Lower fitmodel.max_memory to the memory available on the server.",
                "out of memory on a request of %zu bytes", bytes);
    }
    size_t padding = -((uintptr_t)block + sizeof(fm_allocation)) % ALIGNMENT;
    fm_allocation *header = (fm_allocation *)(block + padding);
    *header =
        (fm_allocation){.size = bytes, .magic = ALLOCATION_MAGIC, .padding = (uint8_t)padding};
    ASAN_POISON_MEMORY_REGION((char *)(header + 1) + bytes, ALIGNMENT - padding);
    return header;
}

/* Inserts `header` between header->previous and header->next, which must already be set. */
static void link_allocation(fm_allocation *header)
{
    FM_ASSERT(!header->previous || header->previous->sequence_number < header->sequence_number);
    FM_ASSERT(!header->next || header->next->sequence_number > header->sequence_number);
    if (header->previous)
        header->previous->next = header;
    if (header->next)
        header->next->previous = header;
    else
        header->owner->last_allocation = header;
}

/* Makes `header` the last allocation of `owner`, and returns its memory. */
static void *append_allocation(fm_context *owner, fm_allocation *header)
{
    header->owner = owner;
    header->sequence_number = ++owner->n_allocations;
    header->previous = owner->last_allocation;
    FM_ASSERT(!header->next);
    link_allocation(header);
    FM_ASSERT((uintptr_t)(header + 1) % ALIGNMENT == 0);
    return header + 1;
}

void *fm_alloc_in_context(fm_context *ctx, fm_context *owner, atomic_flag *lock, size_t count,
                          size_t size)
{
    fm_allocation *header = allocate_unlinked(ctx, owner, count, size);
    while (lock && atomic_flag_test_and_set(lock))
        continue;
    void *memory = append_allocation(owner, header);
    if (lock)
        atomic_flag_clear(lock);
    return memory;
}

void *fm_alloc(fm_context *ctx, size_t count, size_t size)
{
    return fm_alloc_in_context(ctx, ctx, NULL, count, size);
}

void fm_copy_or_zero(fm_context *ctx, void *destination, const void *source, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += COPY_CHUNK_BYTES) {
        size_t chunk_bytes = FM_MIN(COPY_CHUNK_BYTES, bytes - offset);
        if (offset)
            fm_check_interrupts(ctx);
        if (source)
            memcpy((char *)destination + offset, (const char *)source + offset, chunk_bytes);
        else
            memset((char *)destination + offset, 0, chunk_bytes);
    }
}

void *fm_alloc_zero(fm_context *ctx, size_t count, size_t size)
{
    return fm_memdup(ctx, NULL, count, size);
}

void *fm_memdup(fm_context *ctx, const void *memory, size_t count, size_t size)
{
    void *copy = fm_alloc(ctx, count, size);
    fm_copy_or_zero(ctx, copy, memory, count * size);
    return copy;
}

char *fm_strdup(fm_context *ctx, const char *text)
{
    return fm_memdup(ctx, text, strlen(text) + 1, 1);
}

static void unlink_allocation(fm_allocation *header)
{
    FM_ASSERT(!header->previous || header->previous->next == header);
    FM_ASSERT((header->next ? header->next->previous : header->owner->last_allocation) == header);
    if (header->previous)
        header->previous->next = header->next;
    if (header->next)
        header->next->previous = header->previous;
    else
        header->owner->last_allocation = header->previous;
}

/* Frees an unlinked allocation. An arena reclaims only its most recent allocation. */
static void deallocate(const fm_context *ctx, fm_allocation *header)
{
    fm_arena *arena = header->arena;
    header->magic = 0;
    if (arena) {
        size_t start = (char *)(header + 1) - ALIGNMENT - arena->block;
        if (arena == ctx->arena && start + get_arena_footprint(header->size) == arena->used_bytes)
            arena->used_bytes = start;
        return;
    }
    fm_platform *platform = header->owner->platform;
    size_t total_bytes = header->size + OVERHEAD_BYTES;
    FM_ASSERT(atomic_load(&platform->memory_used) >= total_bytes);
    platform->release(platform, (char *)header - header->padding, total_bytes);
    atomic_fetch_sub(&platform->memory_used, total_bytes);
}

void *fm_realloc(fm_context *ctx, void *memory, size_t count, size_t size)
{
    if (!memory)
        return fm_alloc(ctx, count, size);
    fm_allocation *old_header = get_header(memory);
    FM_ASSERT(!old_header->is_context); /* its allocations point to it */
    fm_allocation *header = allocate_unlinked(ctx, old_header->owner, count, size);
    /* Link it into `ctx` during the copy, so that an interrupt does not leak it. */
    void *resized = append_allocation(ctx, header);
    fm_copy_or_zero(ctx, resized, memory, FM_MIN(old_header->size, header->size));
    unlink_allocation(header);
    header->owner = old_header->owner;
    header->sequence_number = old_header->sequence_number;
    header->previous = old_header->previous;
    header->next = old_header->next;
    link_allocation(header);
    deallocate(ctx, old_header);
    return resized;
}

void fm_free(fm_context *ctx, void *memory)
{
    if (!memory)
        return;
    fm_allocation *header = get_header(memory);
    if (header->is_context)
        fm_release_to_mark(memory, 0);
    unlink_allocation(header);
    deallocate(ctx, header);
}

void fm_release_to_mark(fm_context *ctx, fm_mark mark)
{
    FM_ASSERT(mark <= ctx->n_allocations);
    while (ctx->last_allocation && ctx->last_allocation->sequence_number > mark)
        fm_free(ctx, ctx->last_allocation + 1);
}

size_t fm_get_available_memory(const fm_context *ctx)
{
    size_t used_bytes = atomic_load(&ctx->platform->memory_used);
    return used_bytes < ctx->platform->memory_limit ? ctx->platform->memory_limit - used_bytes : 0;
}

void fm_context_close(fm_context *ctx)
{
    if (!ctx->parent)
        fm_stop_threads(ctx->platform);
    fm_release_to_mark(ctx, 0);
    FM_ASSERT(!ctx->last_allocation);
}

static fm_context *init_child_context(fm_context *parent, fm_context *ctx, fm_arena *arena)
{
    *ctx = (fm_context){.platform = parent->platform,
                        .platform_data = parent->platform_data,
                        .isa = parent->isa,
                        .arena = arena};
    fm_context_set_parent(ctx, parent);
    get_header(ctx)->is_context = true;
    return ctx;
}

fm_context *fm_context_create_child(fm_context *parent)
{
    return init_child_context(parent, FM_NEW(parent, fm_context, 1), parent->arena);
}

fm_context *fm_context_create_arena(fm_context *parent)
{
    fm_arena *arena = FM_NEW(parent, fm_arena, 1);
    arena->used_bytes = 0;
    return init_child_context(parent, &arena->ctx, arena);
}
