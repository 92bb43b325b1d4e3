/* Builds the core's JSON values from the events of PostgreSQL's parser. */
#include "pg/common/json_parser.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/jsonfuncs.h"

#if PG_VERSION_NUM >= 160000
typedef JsonParseErrorType action_result;
#define RETURN_SUCCESS return JSON_SUCCESS
#else
typedef void action_result;
#define RETURN_SUCCESS (void)0
#endif

typedef struct json_builder {
    fm_context *ctx;
    int depth;
    /*
     * open[0] is an array that receives the document, and open[1..depth] are the unfinished
     * containers. keys[i] is the key of the next member of open[i].
     */
    fm_json open[FM_JSON_MAX_DEPTH + 1];
    const char *keys[FM_JSON_MAX_DEPTH + 1];
} json_builder;

static void add_value(json_builder *state, fm_json value)
{
    CHECK_FOR_INTERRUPTS();
    fm_json_add(state->ctx, &state->open[state->depth], state->keys[state->depth], value);
}

static void open_container(json_builder *state, fm_json container)
{
    if (state->depth == FM_JSON_MAX_DEPTH)
        fm_fail(state->ctx, FM_LIMIT_EXCEEDED,
                "Check that the value is an options object or an exported model.",
                "JSON is nested more than %d levels deep", FM_JSON_MAX_DEPTH);
    state->open[++state->depth] = container;
    state->keys[state->depth] = NULL;
}

static action_result start_object(void *state)
{
    open_container(state, FM_OBJECT);
    RETURN_SUCCESS;
}

static action_result start_array(void *state)
{
    open_container(state, FM_ARRAY);
    RETURN_SUCCESS;
}

static action_result end_container(void *arg)
{
    json_builder *state = arg;

    FM_ASSERT(state->depth > 0);
    state->depth--;
    add_value(state, state->open[state->depth + 1]);
    RETURN_SUCCESS;
}

static action_result start_field(void *arg, char *name, bool is_null)
{
    json_builder *state = arg;

    state->keys[state->depth] = fm_strdup(state->ctx, fmpg_convert_to_utf8(name));
    RETURN_SUCCESS;
}

static action_result add_scalar(void *arg, char *token, JsonTokenType type)
{
    json_builder *state = arg;

    if (type == JSON_TOKEN_STRING)
        add_value(state, fm_json_make_text(fm_strdup(state->ctx, fmpg_convert_to_utf8(token))));
    else if (type == JSON_TOKEN_NUMBER)
        add_value(state, fm_json_parse_number(state->ctx, token));
    else
        add_value(state,
                  type == JSON_TOKEN_NULL ? FM_NULL : fm_json_make_bool(type == JSON_TOKEN_TRUE));
    pfree(token);
    RETURN_SUCCESS;
}

fm_json fmpg_parse_json_text(fm_context *ctx, const char *utf8)
{
    /* The parser converts \u escapes to the database encoding, so its input must use that too. */
    char *json = unconstify(char *, fmpg_convert_from_utf8(utf8));
    int length = (int)strlen(json), encoding = GetDatabaseEncoding();
#if PG_VERSION_NUM >= 170000
    JsonLexContext *lexer = makeJsonLexContextCstringLen(NULL, json, length, encoding, true);
#else
    JsonLexContext *lexer = makeJsonLexContextCstringLen(json, length, encoding, true);
#endif
    json_builder state = {.ctx = ctx, .open = {FM_ARRAY}};
    JsonSemAction actions = {.semstate = &state,
                             .object_start = start_object,
                             .object_end = end_container,
                             .array_start = start_array,
                             .array_end = end_container,
                             .object_field_start = start_field,
                             .scalar = add_scalar};

    pg_parse_json_or_ereport(lexer, &actions);
    FM_ASSERT(state.depth == 0 && state.open[0].count == 1);
    return state.open[0].items[0];
}
