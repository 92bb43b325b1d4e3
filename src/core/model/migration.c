/*
 * Format version 1 has no fields for stages or children. It stores the option `pca` as the kind
 * "pipeline" with two nested models, and the option `basis` as fields of the linear model itself.
 */
#include "core/model/migration.h"

#include <string.h>

#define PIPELINE_KIND "pipeline"
#define PCA_FIELD "reducer"
#define ESTIMATOR_FIELD "reduced"
#define MAX_STAGES 2

static bool has_kind(const fm_reader *in, const char *kind)
{
    return strcmp(fm_get_text(in, "kind"), kind) == 0;
}

static fm_reader open_nested_model(const fm_reader *in, const char *name)
{
    const fm_reader nested = fm_reader_open_nested(in, fm_get_bytes(in, name));
    fm_check_field(in, nested.version == 1, name);
    return nested;
}

static void add_stage(fm_model_parts *parts, const char *kind, const fm_reader *fields)
{
    FM_ASSERT(parts->n_stages < MAX_STAGES);
    parts->stage_kinds[parts->n_stages] = kind;
    parts->stages[parts->n_stages++] = *fields;
}

static bool has_basis(const fm_reader *in)
{
    return has_kind(in, "linear") && fm_find_field(in, "basis.columns");
}

fm_model_parts fm_migrate_version_1(const fm_reader *in)
{
    FM_ASSERT(in->version == 1);
    const bool has_pca = has_kind(in, PIPELINE_KIND);
    if (!has_pca && !has_basis(in))
        return (fm_model_parts){.kind = fm_get_text(in, "kind")};

    fm_model_parts parts = {.kind = PIPELINE_KIND,
                            .stage_kinds = FM_NEW(in->ctx, const char *, MAX_STAGES),
                            .stages = FM_NEW(in->ctx, fm_reader, MAX_STAGES),
                            .n_children = 1,
                            .children = fm_memdup(in->ctx, in, 1, sizeof *in)};
    if (has_pca) {
        const fm_reader pca = open_nested_model(in, PCA_FIELD);
        fm_check_field(in, has_kind(&pca, "pca"), PCA_FIELD);
        add_stage(&parts, "pca", &pca);
        parts.children[0] = open_nested_model(in, ESTIMATOR_FIELD);
    }
    if (has_basis(&parts.children[0]))
        add_stage(&parts, "basis", &parts.children[0]);
    return parts;
}

bool fm_is_version_1_nested_model(const fm_reader *in, const fm_field *field)
{
    return in->version == 1 && in->depth == 0 && field->type == FM_U8 &&
           has_kind(in, PIPELINE_KIND) &&
           (field == fm_find_field(in, PCA_FIELD) || field == fm_find_field(in, ESTIMATOR_FIELD));
}
