/* Fuzzes ml_import() in each format. import_seeds.py adds seeds from XGBoost and LightGBM. */
#include "fuzz.h"

#include "c.h"

#include "mb/pg_wchar.h"

#include "core/interchange/export.h"
#include "core/interchange/import.h"
#include "core/registry/models.h"

void fuzz_run_input(fm_context *ctx, fm_bytes input)
{
    /* The server passes on only valid text. */
    if (pg_encoding_verifymbstr(PG_UTF8, input.data, (int)input.size) != (int)input.size)
        return;
    fm_text text = fm_text_new(ctx);
    fm_text_append_bytes(&text, input.data, input.size);
    const char *format = *text.chars != '{'                  ? "lightgbm"
                         : strstr(text.chars, "\"learner\"") ? "xgboost"
                                                             : "json";
    fuzz_exercise_model(ctx, fm_import(ctx, format, text.chars, NULL, fuzz_parse_json).model);
}

void fuzz_make_seeds(fm_context *ctx)
{
    /* fuzz_model covers each kind's fields, so a subset of the configurations is enough. */
    for (size_t i = 0; i < n_test_configs; i += 8) {
        const fm_model *model = fm_model_load(ctx, test_train_model(ctx, &test_configs[i], 20));
        const char *json = fm_export_model(ctx, model, "json", NULL);
        fuzz_add_seed((fm_bytes){json, strlen(json)});
    }
}

/* Half of the mutations swap one number for another, which keeps the text well formed. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    static const char *const numbers[] = {
        "0", "1", "2", "3", "5", "-1", "-3", "0.5", "65536", "2147483647", "4294967296", "1e308"};
    const char *number = numbers[seed / 2 % lengthof(numbers)];
    size_t start = seed / 32 % (size + 1), length = strlen(number);
    while (start < size && !isdigit(data[start]))
        start++;
    size_t end = start;
    while (end < size && (isdigit(data[end]) || data[end] == '.'))
        end++;
    if (seed % 2 || start == size || size + length > max_size)
        return LLVMFuzzerMutate(data, size, max_size);
    memmove(data + start + length, data + end, size - end);
    for (size_t i = 0; i < length; i++)
        data[start + i] = (uint8_t)number[i];
    return start + length + size - end;
}
