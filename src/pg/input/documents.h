/* Access to JSON values and lists. Results are allocated in the current memory context. */
#ifndef FMPG_INPUT_DOCUMENTS_H
#define FMPG_INPUT_DOCUMENTS_H

#include "pg/input/column_binding.h"

#include "utils/array.h"
#include "utils/jsonb.h"

/* Whether the values are jsonb, or JSON text in a json value, a string or an untyped literal. */
static inline bool fmpg_is_json_source(const fmpg_column_binding *binding)
{
    return binding->container == FM_CONTAINER_JSON || fmpg_is_string(binding) ||
           binding->base_type == UNKNOWNOID;
}

static inline bool fmpg_is_json_array(const JsonbValue *value)
{
    return value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data);
}

/* Requires fmpg_is_json_source(). An object or array is a jbvBinary. */
JsonbValue fmpg_convert_to_json_value(const fmpg_column_binding *binding, Datum value);
/* The same, naming the column if jsonb rejects the text, as it does for the escape of U+0000. */
JsonbValue fmpg_convert_json_column(const char *column_name, const fmpg_column_binding *binding,
                                    Datum value);

/* Iterates over the elements of an SQL array that are not NULL. */
typedef struct fmpg_list_iterator {
    fmpg_column_binding element_binding;
    ArrayIterator elements;
} fmpg_list_iterator;

fmpg_list_iterator fmpg_begin_list(const fmpg_column_binding *binding, Datum list);
bool fmpg_get_next_element(fmpg_list_iterator *iterator, Datum *element);

#endif
