/* The group scheduler: batches of small fits on the threads, and the cache of their results. */
#include "core/ingest/group_fit.h"

#include <time.h>

#include "core/base/threads.h"

#define MAX_BATCHED_GROUP_ROWS 4096
#define BYTES_PER_CONCURRENT_FIT ((size_t)128 << 20) /* of available memory */
#define MIN_GROUPS_PER_THREAD 4
#define TARGET_BATCH_SECONDS 0.002 /* long enough to amortize starting the threads */
#define MAX_FITS_PER_THREAD 256
#define RETURNED_MODEL_BUDGET_DIVISOR 16 /* returned models may use memory_limit / this */

typedef struct fit_job {
    fm_group *group;
    /* Both are NULL unless the inputs were collected before the job started. */
    fm_context *scratch;
    fm_collector *collector;
} fit_job;

/* Learners that never classify run as window functions, and their aggregates may share a state. */
static bool keeps_collector(const fm_group *group)
{
    return !(group->format->layout->config->learner->tasks & FM_SUPPORTS_CLASSIFICATION);
}

static fm_group_result train_group(fm_context *ctx, const fit_job *job)
{
    fm_context *scratch = job->scratch ? job->scratch : fm_context_create_arena(ctx);
    fm_collector *collector =
        job->collector ? job->collector : fm_group_collect_inputs(scratch, job->group);
    fm_group_result result = {0};
    result.trained = fm_collector_train(scratch, collector, keeps_collector(job->group),
                                        &result.positive_class_notice);
    result.is_binary_target =
        collector->layout->infers_task && fm_collector_has_binary_target(collector);
    return result;
}

/* Deep-copies `result` to the group's context, after freeing a collector that is not kept. */
static void cache_result(fm_group *group, fm_group_result result)
{
    fm_context *ctx = fm_group_get_context(group);
    fm_bytes *model = &result.trained.model;
    if (!keeps_collector(group)) {
        fm_release_to_mark(ctx, 0);
        group->collector = NULL;
    }
    if (model->data)
        model->data = fm_memdup(ctx, model->data, model->size, 1);
    if (result.trained.notice)
        result.trained.notice = fm_strdup(ctx, result.trained.notice);
    if (result.positive_class_notice)
        result.positive_class_notice = fm_strdup(ctx, result.positive_class_notice);
    if (result.error)
        result.error = fm_memdup(ctx, result.error, 1, sizeof *result.error);
    group->result = fm_memdup(ctx, &result, 1, sizeof result);
}

static void train_and_cache(fm_context *ctx, void *arg)
{
    const fit_job *job = arg;
    cache_result(job->group, train_group(ctx, job));
}

static void run_fit_job(fm_context *ctx, void *jobs, size_t index)
{
    fit_job *job = (fit_job *)jobs + index;
    fm_error error;
    fm_context_set_parent(job->group->ctx, ctx);
    if (job->scratch)
        fm_context_set_parent(job->scratch, ctx);
    if (!fm_try(ctx, train_and_cache, job, &error))
        cache_result(job->group, (fm_group_result){.error = &error});
}

/* Rows that are already accumulated add nothing to the cost of a fit. */
static bool is_batchable(const fm_group *group)
{
    const fm_collector *collector = group->collector;
    size_t n_stored_rows = collector && collector->data ? collector->n_rows : 0;
    return group->format && !group->result && !(collector && collector->pending_block) &&
           group->queue.n_inputs + n_stored_rows <= MAX_BATCHED_GROUP_ROWS;
}

/* Rows can be decoded only on the main thread, so they are collected here. */
static fit_job prepare_fit_job(fm_context *ctx, fm_group *group)
{
    fit_job job = {.group = group};
    fm_group_get_context(group)->n_threads = 1;
    if (group->format->read_buffered_rows) {
        job.scratch = fm_context_create_arena(ctx);
        job.scratch->n_threads = 1;
        job.collector = fm_group_collect_inputs(job.scratch, group);
    }
    return job;
}

static double get_monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Fits `requested` and the next batchable groups. The batch size doubles while batches are fast. */
static void fit_batch(fm_context *ctx, fm_group *requested)
{
    fm_group_set *set = requested->set;
    double start_seconds = get_monotonic_seconds();
    if (set->buffer)
        fm_input_buffer_sort(set->buffer);
    size_t n_jobs = 0, max_jobs = set->fits_per_thread * ctx->n_threads;
    fit_job *jobs = FM_NEW(ctx, fit_job, max_jobs);
    jobs[n_jobs++] = prepare_fit_job(ctx, requested);
    for (; n_jobs < max_jobs && set->next_candidate < set->n_groups; set->next_candidate++) {
        fm_group *candidate = set->groups[set->next_candidate];
        if (candidate != requested && is_batchable(candidate))
            jobs[n_jobs++] = prepare_fit_job(ctx, candidate);
    }
    fm_parallel_for(ctx, n_jobs, run_fit_job, jobs);
    for (size_t i = 0; i < n_jobs; i++) {
        FM_ASSERT(jobs[i].group->result);
        fm_context_set_parent(jobs[i].group->ctx, set->ctx);
    }
    if (get_monotonic_seconds() - start_seconds < TARGET_BATCH_SECONDS)
        set->fits_per_thread = FM_MIN(2 * set->fits_per_thread, MAX_FITS_PER_THREAD);
}

fm_group_result fm_group_fit(fm_context *ctx, fm_group *group)
{
    FM_ASSERT(group->format && !group->result);
    FM_ASSERT(!ctx->may_spill);
    int max_threads = ctx->n_threads;
    size_t n_threads =
        FM_MIN((size_t)max_threads, fm_get_available_memory(ctx) / BYTES_PER_CONCURRENT_FIT);
    if (group->set && n_threads > 1 && is_batchable(group) &&
        group->set->n_groups >= n_threads * MIN_GROUPS_PER_THREAD) {
        ctx->n_threads = (int)n_threads;
        fit_batch(ctx, group);
        ctx->n_threads = max_threads;
        return *group->result;
    }
    fm_group_result result = train_group(ctx, &(fit_job){.group = group});
    if (group->set || !keeps_collector(group))
        cache_result(group, result);
    return result;
}

void fm_group_mark_returned(fm_group *group)
{
    fm_group_set *set = group->set;
    fm_group_result *result = group->result;
    if (!set || result->was_returned)
        return;
    const fm_platform *platform = set->ctx->platform;
    fm_bytes *model = &result->trained.model;
    result->was_returned = true;
    set->returned_bytes += model->size;
    if (!model->data ||
        set->returned_bytes <= platform->memory_limit / RETURNED_MODEL_BUDGET_DIVISOR)
        return;
    result->spill_offset =
        platform->append_spill_data(set->ctx, &set->spill_file, model->data, model->size);
    result->is_spilled = true;
    fm_free(group->ctx, (void *)model->data);
    model->data = NULL;
}

void fm_group_read_spilled_model(const fm_group *group, void *buffer)
{
    const fm_group_set *set = group->set;
    const fm_group_result *result = group->result;
    FM_ASSERT(set && result->is_spilled);
    set->ctx->platform->read_spill_data(set->ctx, set->spill_file, result->spill_offset, buffer,
                                        result->trained.model.size);
}
