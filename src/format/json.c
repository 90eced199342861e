#include "format/json.h"

#include <ctype.h>
#include <math.h>

/* cJSON takes some 80 bytes for a value, however short its text: this keeps it under 200 MB. */
#define MAX_VALUES (1U << 21)

bool json_fits(struct bytes text) {
    size_t count = 0;
    for (size_t i = 0; i < text.count; i++)
        count += text.at[i] == ',' || text.at[i] == '[' || text.at[i] == '{';
    return count <= MAX_VALUES;
}

cJSON *json_parse(struct bytes text, struct error *error) {
    if (!json_fits(text)) {
        error_set(error, "its JSON is past the limit of 2^21 values");
        return NULL;
    }
    const char *start = (const char *)text.at, *end = start;
    cJSON *value = cJSON_ParseWithLengthOpts(start, text.count, &end, false);
    size_t used = (size_t)(end - start);
    while (value && used < text.count && isspace(text.at[used]))
        used++;
    if (value && used == text.count)
        return value;
    cJSON_Delete(value);
    error_set(error, "its JSON is not valid at byte %zu", used + 1);
    return NULL;
}

const cJSON *json_get(const cJSON *object, const char *key) {
    const cJSON *item =
        cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
    return cJSON_IsNull(item) ? NULL : item;
}

const cJSON *json_items(const cJSON *object, const char *key) {
    const cJSON *list = json_get(object, key);
    return list && cJSON_IsArray(list) ? list->child : NULL;
}

bool json_whole(const cJSON *item, uint64_t limit, uint64_t *value) {
    double number = item && cJSON_IsNumber(item) ? item->valuedouble : -1;
    if (!(number >= 0 && number <= (double)limit && number == floor(number)))
        return false;
    *value = (uint64_t)number;
    return true;
}
