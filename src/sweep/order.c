/* Names the stages that each chain runs, in their order, as in "temperature;top_k=50;top_p". */
#include "sweep/sweep.h"

#include <string.h>

static size_t place_order(const char *order) {
    size_t place = 0;
    while (place < layout.orders.count && strcmp(layout.orders.at[place], order) != 0)
        place++;
    if (place == layout.orders.count)
        words_append(&layout.orders, "%s", order);
    return place;
}

/* No other column shows a value that an engine's defaults have set. */
void orders_make(void) {
    for (size_t chain = 0; chain < layout.shown; chain++) {
        const struct settings *settings = &sweep.configs[chain].settings;
        enum stage steps[STAGE_COUNT];
        char order[STAGE_COUNT * sizeof(struct phrase)] = "none", *end = order;
        for (size_t i = 0, count = settings_steps(settings, steps); i < count; i++) {
            const struct param_info *flag = stage_info(steps[i])->params;
            double value = settings->value[flag->param];
            end = stpcpy(stpcpy(end, i ? ";" : ""), stage_name(steps[i]));
            if (!flag->parse && !settings_given(settings, flag->param) && value != flag->initial)
                end = stpcpy(stpcpy(end, "="), real_text(value).text);
        }
        layout.chains[chain].order = place_order(order);
    }
}

/* Whether `whole` has all the stages of `part`, in that order. */
static bool is_within(const char *part, const char *whole) {
    for (size_t length; *whole; whole += length + (whole[length] == ';')) {
        length = strcspn(whole, ";");
        if (length == strcspn(part, ";") && strncmp(part, whole, length) == 0)
            part += length + (part[length] == ';');
    }
    return !*part || strcmp(part, "none") == 0;
}

void orders_summarize(char *text, size_t size) {
    const struct words *orders = &layout.orders;
    for (size_t i = 0, length = 0; i < orders->count && length < size; i++) {
        bool is_needed = true;
        for (size_t other = 0; other < orders->count && is_needed; other++)
            is_needed = other == i || !is_within(orders->at[i], orders->at[other]);
        if (is_needed)
            length += (size_t)snprintf(text + length, size - length, "%s%s", length ? " or " : "",
                                       orders->at[i]);
    }
}
