/*
 * Fuzzes training options with arbitrary JSON values under each learner's keys. A fit that succeeds
 * must give a model that loads and scores its training rows.
 */
#include "fuzz.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/registry/learners.h"
#include "core/registry/models.h"

#define MAX_OPTIONS 8
#define MAX_DEPTH 3

/* The columns of fm_list_learner_options(). */
enum {
    OPTION_NAME_COLUMN = 1,
    ALLOWED_VALUES_COLUMN = 4
};

static uint8_t consume_byte(fm_bytes *input)
{
    if (!input->size)
        return 0;
    const uint8_t *cursor = input->data;
    *input = (fm_bytes){cursor + 1, input->size - 1};
    return *cursor;
}

/* Returns one of the option's choices, a column name or a class label. */
static const char *consume_word(fm_context *ctx, fm_bytes *input, const char *allowed)
{
    char *words = fm_format(ctx, "%s x1 x2 x3 x4 y 0 1 2 poly:3 spline:4", allowed);
    const char *candidates[64];
    size_t count = 0;
    for (char *word; count < FM_LENGTH(candidates) && (word = strsep(&words, " ,\""));)
        if (*word)
            candidates[count++] = word;
    return candidates[consume_byte(input) % count];
}

static const char *consume_text(fm_context *ctx, fm_bytes *input)
{
    size_t length = consume_byte(input) % 24;
    char *text = FM_ZEROS(ctx, char, length + 1);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(consume_byte(input) & 127);
    return text;
}

static fm_json consume_value(fm_context *ctx, fm_bytes *input, const char *allowed, int depth)
{
    static const double boundary_values[] = {-1,          5e-324, 1e-300, 1e-12,
                                             1 - 0x1p-53, 1000,   65536,  1e9,
                                             INT32_MAX,   0x1p63, 1e300,  DBL_MAX};
    uint8_t type = consume_byte(input) % (depth < MAX_DEPTH ? 9 : 7);
    switch (type) {
    case 0:
        return fm_json_make_number(consume_byte(input) % 32);
    case 1:
        return fm_json_make_number(consume_byte(input) / 128.0);
    case 2:
        return fm_json_make_number(
            boundary_values[consume_byte(input) % FM_LENGTH(boundary_values)]);
    case 3:
        return fm_json_make_bool(consume_byte(input) % 2);
    case 4:
        return fm_json_make_text(consume_word(ctx, input, allowed));
    case 5:
        return fm_json_make_text(consume_text(ctx, input));
    case 6:
        return FM_NULL;
    default:
        break;
    }
    fm_json container = type == 7 ? FM_ARRAY : FM_OBJECT;
    for (int count = consume_byte(input) % 4; count > 0; count--) {
        fm_json item = consume_value(ctx, input, allowed, depth + 1);
        if (container.type == FM_JSON_ARRAY)
            fm_json_push(ctx, &container, item);
        else
            fm_json_set(ctx, &container, consume_word(ctx, input, ""), item);
    }
    return container;
}

typedef struct training_result {
    fm_bytes model;
    const fm_dataset *rows;
} training_result;

static void score_training_rows(fm_context *ctx, void *arg)
{
    const training_result *fit = arg;
    const fm_model *model = fm_model_load(ctx, fit->model);
    const double *scores = fm_model_score_dataset(ctx, model, fit->rows);
    for (size_t i = 0; i < fit->rows->n_rows * (size_t)model->n_responses; i++)
        if (isnan(scores[i]))
            fm_fail(ctx, FM_CORRUPT_DATA, "", "a training row scores NaN");
}

void fuzz_run_input(fm_context *ctx, fm_bytes input)
{
    const test_config *base = &test_configs[consume_byte(&input) % n_test_configs];
    const fm_train_config *config = test_parse_config(ctx, base);
    size_t n_rows = 40 - consume_byte(&input) % 40;
    fm_json declared_options = fm_list_learner_options(ctx, config->learner);
    fm_json options = fm_json_copy(ctx, &config->options.specified);
    for (int i = 0; i < MAX_OPTIONS && input.size; i++) {
        const fm_json *option =
            declared_options.items[consume_byte(&input) % declared_options.count].items;
        const char *allowed = option[ALLOWED_VALUES_COLUMN].type == FM_JSON_TEXT
                                  ? option[ALLOWED_VALUES_COLUMN].text
                                  : "";
        fm_json_set(ctx, &options, option[OPTION_NAME_COLUMN].text,
                    consume_value(ctx, &input, allowed, 0));
    }

    training_result fit = {.rows = test_create_mixed_dataset(ctx, base->n_classes, n_rows)};
    fit.model =
        fm_train(ctx, fm_train_config_new(ctx, config->learner, &options), fit.rows, NULL).model;
    fm_error error;
    if (!fm_try(ctx, score_training_rows, &fit, &error) && error.code != FM_OUT_OF_MEMORY) {
        fprintf(stderr, "%s on %zu rows of %d classes with %s: %s %s\n", base->algorithm, n_rows,
                base->n_classes, fm_json_format(ctx, &options), error.message, error.detail);
        abort();
    }
}

void fuzz_make_seeds(fm_context *ctx)
{
    for (size_t i = 0; i < n_test_configs; i++)
        fuzz_add_seed((fm_bytes){(uint8_t[]){(uint8_t)i, 0, 1, 1, 64}, 5});
}
