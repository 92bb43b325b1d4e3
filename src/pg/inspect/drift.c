/* ml_drift(): scans the common columns of two tables once each, with the caller's privileges. */
#include "pg/input/documents.h"
#include "pg/input/source.h"

#include <math.h>

#include "utils/builtins.h"

#include "core/inspect/drift.h"

typedef struct common_column {
    const char *name;
    int indexes[2]; /* attribute indexes, by fm_drift_sample */
    fmpg_column_binding bindings[2];
    fm_drift *drift;  /* NULL if the column cannot be compared */
    const char *note; /* the reason if `drift` is NULL */
} common_column;

typedef struct drift_scan {
    common_column *columns;
    int n_columns;
    fm_drift_sample side;
} drift_scan;

static void add_label(fm_drift *drift, fm_drift_sample side, const fmpg_column_binding *binding,
                      Datum value)
{
    fm_bytes label = fmpg_convert_to_label(binding, value);

    fm_drift_add_label(drift, side, label.data, label.size);
}

/* Each tag is one observation. A list without tags counts as NULL. */
static void add_tags(fm_drift *drift, fm_drift_sample side, const fmpg_column_binding *binding,
                     Datum list)
{
    fmpg_list_iterator iterator = fmpg_begin_list(binding, list);
    bool is_empty = true;

    for (Datum tag; fmpg_get_next_element(&iterator, &tag); is_empty = false)
        add_label(drift, side, &iterator.element_binding, tag);
    if (is_empty)
        fm_drift_add_number(drift, side, NAN);
}

static bool is_comparable(const fmpg_column_binding *binding)
{
    return binding->container == FM_CONTAINER_LIST ||
           (fmpg_is_scalar(binding) && binding->decoder != FMPG_DECODE_TSVECTOR);
}

static void add_row(void *arg, TupleTableSlot *slot)
{
    const drift_scan *scan = arg;

    slot_getallattrs(slot);
    for (const common_column *column = scan->columns; column < scan->columns + scan->n_columns;
         column++) {
        const fmpg_column_binding *binding = &column->bindings[scan->side];
        int index = column->indexes[scan->side];

        if (!column->drift)
            continue;
        if (slot->tts_isnull[index]) {
            fm_drift_add_number(column->drift, scan->side, NAN);
        } else if (fmpg_is_number(binding)) {
            fm_drift_add_number(column->drift, scan->side,
                                fmpg_convert_to_number(binding, slot->tts_values[index]));
        } else if (binding->container) {
            add_tags(column->drift, scan->side, binding, slot->tts_values[index]);
        } else {
            add_label(column->drift, scan->side, binding, slot->tts_values[index]);
        }
    }
}

static void prepare_column(fm_context *ctx, common_column *column, const fmpg_relation *relations)
{
    const char *type_names[2];

    for (fm_drift_sample side = FM_REFERENCE; side <= FM_RECENT; side++) {
        Oid type = TupleDescAttr(relations[side].columns, column->indexes[side])->atttypid;

        column->bindings[side] = fmpg_bind_column(type);
        type_names[side] = format_type_be(type);
        if (!is_comparable(&column->bindings[side]))
            column->note = psprintf("type %s is neither a number nor a category", type_names[side]);
    }
    if (!column->note &&
        (fmpg_is_number(&column->bindings[0]) != fmpg_is_number(&column->bindings[1]) ||
         column->bindings[0].container != column->bindings[1].container))
        column->note = psprintf("its type changed from %s to %s", type_names[0], type_names[1]);
    if (!column->note)
        column->drift = fm_drift_new(ctx, fmpg_is_number(&column->bindings[0]));
}

static void find_common_columns(drift_scan *scan, TupleDesc reference, TupleDesc recent)
{
    scan->columns = palloc((size_t)reference->natts * sizeof(common_column));
    for (int i = 0; i < reference->natts; i++) {
        const char *name = NameStr(TupleDescAttr(reference, i)->attname);

        for (int j = 0; j < recent->natts; j++)
            if (strcmp(name, NameStr(TupleDescAttr(recent, j)->attname)) == 0)
                scan->columns[scan->n_columns++] = (common_column){name, .indexes = {i, j}};
    }
}

static void scan_relation(drift_scan *scan, const fmpg_relation *relation)
{
    bool *used = palloc0((size_t)relation->columns->natts * sizeof(bool));

    for (int i = 0; i < scan->n_columns; i++)
        used[scan->columns[i].indexes[scan->side]] = scan->columns[i].drift != NULL;
    fmpg_scan_relation(relation, used, add_row, scan);
}

static fm_json build_result_rows(fm_context *ctx, const drift_scan *scan)
{
    fm_drift_column *columns = FM_NEW(ctx, fm_drift_column, (size_t)scan->n_columns);

    for (int i = 0; i < scan->n_columns; i++) {
        const common_column *column = &scan->columns[i];

        columns[i] = (fm_drift_column){fmpg_convert_to_utf8(column->name), column->drift,
                                       column->note ? fmpg_convert_to_utf8(column->note) : NULL};
    }
    return fm_rank_columns_by_drift(ctx, columns, (size_t)scan->n_columns);
}

FMPG_SCOPED_FUNCTION(ml_drift)
{
    drift_scan scan = {0};
    fmpg_relation relations[2];
    fm_json rows;

    fmpg_require_arg(fcinfo, FM_REFERENCE, "reference");
    fmpg_require_arg(fcinfo, FM_RECENT, "recent");
    for (fm_drift_sample side = FM_REFERENCE; side <= FM_RECENT; side++)
        relations[side] = fmpg_open_relation(PG_GETARG_OID(side));
    find_common_columns(&scan, relations[FM_REFERENCE].columns, relations[FM_RECENT].columns);
    if (scan.n_columns == 0)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
                errmsg("%s and %s have no column in common", relations[FM_REFERENCE].name,
                       relations[FM_RECENT].name),
                errhint("Columns are matched by name. A view can rename them."));

    for (int i = 0; i < scan.n_columns; i++)
        prepare_column(ctx, &scan.columns[i], relations);
    for (scan.side = FM_REFERENCE; scan.side <= FM_RECENT; scan.side++)
        scan_relation(&scan, &relations[scan.side]);
    rows = build_result_rows(ctx, &scan);
    return fmpg_return_rows(fcinfo, &rows);
}
