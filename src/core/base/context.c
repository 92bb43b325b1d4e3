/* Context initialization, error handling, interrupt checks and progress reports. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/base/internal.h"
#include "core/base/threads.h"

fm_isa fm_detect_isa(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return FM_ISA_BASELINE;
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512vl")
               ? FM_ISA_AVX512
               : FM_ISA_AVX2;
#else
    return FM_ISA_BASELINE;
#endif
}

void fm_context_open(fm_context *ctx, fm_platform *platform, fm_isa isa, int n_threads)
{
    FM_ASSERT(platform->allocate && platform->release && platform->poll && platform->fail);
    FM_ASSERT(!platform->append_spill_data == !platform->read_spill_data);
    *ctx = (fm_context){.platform = platform,
                        .isa = isa,
                        .n_threads = FM_MAX(1, FM_MIN(n_threads, FM_MAX_THREADS)),
                        .on_main_thread = true,
                        .may_spill = platform->append_spill_data != NULL};
}

void fm_context_set_parent(fm_context *child, fm_context *parent)
{
    FM_ASSERT(child != parent);
    FM_ASSERT(child->platform == parent->platform);
    /* An arena has no lock, so a context that moves out of it must stop allocating from it. */
    if (child->arena && child->arena != parent->arena && child != &child->arena->ctx)
        child->arena = NULL;
    child->parent = parent;
    child->n_threads = parent->n_threads;
    child->worker_index = parent->worker_index;
    child->in_task = parent->in_task;
    child->on_main_thread = parent->on_main_thread;
    child->may_spill = parent->may_spill;
}

void fm_raise_error(fm_context *ctx, const fm_error *error)
{
    for (; !ctx->error_handler; ctx = ctx->parent) {
        if (!ctx->parent) {
            FM_ASSERT(fm_is_main_thread(ctx->platform));
            ctx->platform->fail(ctx, error);
            __builtin_trap();
        }
    }
    *ctx->error_handler->error = *error;
    longjmp(ctx->error_handler->jump_buffer, 1);
}

/* Like strlcpy(), but truncates at a UTF-8 character boundary. `source` may be NULL. */
static void copy_truncated(char *destination, size_t capacity, const char *source)
{
    size_t length = source ? strnlen(source, capacity - 1) : 0;
    while (length && ((unsigned char)source[length] & 0xC0) == 0x80)
        length--;
    if (length)
        memcpy(destination, source, length);
    destination[length] = '\0';
}

void fm_fail_detail(fm_context *ctx, fm_error_code code, const char *message, const char *detail,
                    const char *hint)
{
    fm_error error = {.code = code};
    copy_truncated(error.message, sizeof error.message, message);
    copy_truncated(error.detail, sizeof error.detail, detail);
    copy_truncated(error.hint, sizeof error.hint, hint);
    fm_raise_error(ctx, &error);
}

void fm_fail(fm_context *ctx, fm_error_code code, const char *hint, const char *format, ...)
{
    /* The extra bytes let copy_truncated() see a character that straddles the limit. */
    char message[sizeof((fm_error){0}.message) + 8];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fm_fail_detail(ctx, code, message, NULL, hint);
}

bool fm_try(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), void *arg, fm_error *error)
{
    fm_error_handler handler = {.error = error, .previous = ctx->error_handler};
    fm_mark mark = fm_get_mark(ctx);
    if (setjmp(handler.jump_buffer)) {
        ctx->error_handler = handler.previous;
        fm_release_to_mark(ctx, mark);
        return false;
    }
    ctx->error_handler = &handler;
    body(ctx, arg);
    FM_ASSERT(ctx->error_handler == &handler);
    ctx->error_handler = handler.previous;
    return true;
}

void fm_check_interrupts(fm_context *ctx)
{
    if (ctx->in_task)
        fm_check_cancellation(ctx);
    if (ctx->on_main_thread) {
        FM_ASSERT(fm_is_main_thread(ctx->platform));
        ctx->platform->poll(ctx);
    }
}

void fm_report_progress(fm_context *ctx, const char *phase, double fraction, double loss)
{
    if (!ctx->in_task && ctx->platform->report_progress)
        ctx->platform->report_progress(ctx, phase, fraction, loss);
}
