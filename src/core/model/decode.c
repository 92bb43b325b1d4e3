/*
 * Decodes untrusted model bytes: the common fields, the stages and the children. The reader bounds
 * the nesting depth, and FM_MAX_MODEL_PARTS bounds the total number of parts.
 */
#include <string.h>

#include "core/model/migration.h"
#include "core/model/model.h"

typedef struct model_decoder {
    fm_context *ctx;
    const fm_model_registry *registry;
    size_t n_parts; /* stages and children decoded so far */
} model_decoder;

static _Noreturn void fail_unknown_kind(fm_context *ctx, const char *noun, const char *name)
{
    fm_fail(ctx, FM_CORRUPT_DATA, "Upgrade the fitmodel extension, or train the model again.",
            "model is corrupt, or its %s \"%s\" requires a newer version of fitmodel", noun, name);
}

static const fm_model_kind *find_kind(const model_decoder *decoder, const char *name)
{
    for (const fm_model_kind *const *entry = decoder->registry->kinds; *entry; entry++)
        if (strcmp((*entry)->name, name) == 0)
            return *entry;
    fail_unknown_kind(decoder->ctx, "kind", name);
}

static const fm_transformer *find_transformer(const model_decoder *decoder, const char *name)
{
    for (const fm_transformer *const *entry = decoder->registry->transformers; *entry; entry++)
        if (strcmp((*entry)->name, name) == 0)
            return *entry;
    fail_unknown_kind(decoder->ctx, "transformer", name);
}

/* Opens the elements of the optional field `name`, and counts them against the limit. */
static fm_reader *open_parts(model_decoder *decoder, const fm_reader *in, const char *name,
                             size_t *count)
{
    fm_reader *parts = NULL;
    *count = 0;
    if (!fm_find_field(in, name))
        return NULL;
    for (fm_bytes remaining = fm_get_nested(in, name); remaining.size > 0; ++*count) {
        fm_check_field(in, ++decoder->n_parts <= FM_MAX_MODEL_PARTS, name);
        parts = fm_realloc(decoder->ctx, parts, *count + 1, sizeof *parts);
        parts[*count] = fm_reader_open_nested(in, fm_take_stored_value(&remaining));
    }
    return parts;
}

static fm_model_parts read_parts(model_decoder *decoder, const fm_reader *in)
{
    fm_model_parts parts = {.kind = fm_get_text(in, "kind")};
    if (in->version == 1)
        return parts;
    parts.stages = open_parts(decoder, in, "stages", &parts.n_stages);
    parts.children = open_parts(decoder, in, "children", &parts.n_children);
    parts.stage_kinds = FM_NEW(decoder->ctx, const char *, parts.n_stages);
    for (size_t i = 0; i < parts.n_stages; i++)
        parts.stage_kinds[i] = fm_get_text(&parts.stages[i], "kind");
    return parts;
}

static void decode_model(model_decoder *decoder, fm_model *model, const fm_model_parts *parts);

static void decode_parts(model_decoder *decoder, fm_model *model, const fm_model_parts *parts)
{
    fm_context *ctx = decoder->ctx;
    fm_stage *stages = FM_NEW(ctx, fm_stage, parts->n_stages);
    const fm_schema *schema = &model->schema;
    for (size_t i = 0; i < parts->n_stages; i++) {
        fm_check_interrupts(ctx);
        fm_stage_load(ctx, &stages[i], find_transformer(decoder, parts->stage_kinds[i]),
                      &parts->stages[i], schema);
        schema = &stages[i].output.schema;
    }
    model->n_stages = parts->n_stages;
    model->stages = stages;

    fm_model *children = FM_NEW(ctx, fm_model, parts->n_children);
    for (size_t i = 0; i < parts->n_children; i++) {
        fm_check_interrupts(ctx);
        children[i] =
            (fm_model){.fields = parts->children[i],
                       .schema = *schema,
                       .input_stage = parts->n_stages ? &stages[parts->n_stages - 1] : NULL};
        const fm_model_parts child_parts = read_parts(decoder, &children[i].fields);
        decode_model(decoder, &children[i], &child_parts);
    }
    model->n_children = parts->n_children;
    model->children = children;

    if (model->n_stages > 0) {
        /* Consecutive stages belong in one list, so that callers need not recurse. */
        fm_check_field(&model->fields, model->n_children == 1 && children[0].n_stages == 0,
                       "children");
        model->estimator = &children[0];
    }
}

static void check_estimator(const fm_model *model, const fm_model_parts *parts)
{
    const fm_reader *in = &model->fields;
    fm_check_field(in, !parts->n_stages, "stages");
    fm_check_field(in, !parts->n_children, "children");
    fm_check_field(in, fm_is_estimator_input(&model->schema, model->kind->accepts_sparse),
                   "features");
}

/* Completes a model whose `fields` and `schema` are set. */
static void decode_model(model_decoder *decoder, fm_model *model, const fm_model_parts *parts)
{
    const fm_reader *in = &model->fields;
    model->algorithm = fm_get_text(in, "algorithm");
    fm_get_text(in, "options");
    fm_get_integer(in, "info.rows", 0, INT64_MAX);
    fm_get_integer(in, "info.rows_skipped", 0, INT64_MAX);
    fm_get_bool(in, "info.converged");
    model->n_responses = FM_MAX(1, model->schema.n_classes);
    model->row_cost = 10 + model->schema.n_features;
    model->estimator = model;
    model->has_link = model->schema.task == FM_REGRESSION;
    model->isa = decoder->ctx->isa;

    model->kind = find_kind(decoder, parts->kind);
    /* The children of a composite model have its task, and are checked themselves. */
    fm_check_field(in,
                   model->kind->is_composite ||
                       (model->schema.task == FM_TRANSFORMATION) == model->kind->is_unsupervised,
                   "task");
    if (model->kind->is_composite)
        decode_parts(decoder, model, parts);
    else
        check_estimator(model, parts);
    model->kind->load(decoder->ctx, model);
}

const fm_model *fm_model_decode(fm_context *ctx, const fm_model_registry *registry, fm_bytes bytes)
{
    model_decoder decoder = {.ctx = ctx, .registry = registry};
    fm_model *model = FM_ZEROS(ctx, fm_model, 1);
    const fm_reader *in = &model->fields;
    model->bytes = (fm_bytes){fm_memdup(ctx, bytes.data, bytes.size, 1), bytes.size};
    model->fields = fm_reader_open(ctx, FM_MODEL, model->bytes);
    model->schema = fm_schema_read(in);
    const fm_model_parts parts =
        in->version == 1 ? fm_migrate_version_1(in) : read_parts(&decoder, in);
    decode_model(&decoder, model, &parts);
    return model;
}
