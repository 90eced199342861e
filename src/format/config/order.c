#include "format/config/order.h"

#include "base/checked.h"
#include "format/config/keys.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *aliases;
    char letter;
} stages[] = {
    {"penalties", "", 'e'},
    {"dry", "", 'd'},
    {"top_n_sigma", "topnsigma", 's'},
    {"top_k", "topk", 'k'},
    {"typ_p", "typical_p typical typ typp", 'y'},
    {"top_p", "nucleus topp", 'p'},
    {"min_p", "minp", 'm'},
    {"xtc", "", 'x'},
    {"temperature", "temp temp_ext", 't'},
    {"adaptive_p", "adaptivep", 'a'},
    {"infill", "", 'i'},
};

static const char *stage_spelled(const char *word, size_t length, bool by_letter) {
    char name[16] = "";
    for (size_t i = 0; i < length && length < sizeof name; i++)
        name[i] = (char)(word[i] == '-' ? '_' : tolower((unsigned char)word[i]));
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (by_letter ? *word == stages[i].letter
                      : strcmp(name, stages[i].name) == 0 || name_in(stages[i].aliases, name))
            return stages[i].name;
    return NULL;
}

bool order_add(struct order *order, const char *text, const char *separators, struct error *error) {
    for (size_t length; *(text += strspn(text, separators)); text += length) {
        length = *separators ? strcspn(text, separators) : 1;
        const char *name = stage_spelled(text, length, !*separators);
        size_t used = strlen(order->names), room = sizeof order->names - used;
        if (!name && !*order->unknown)
            snprintf(order->unknown, sizeof order->unknown, "%.*s", (int)length, text);
        if (name &&
            (size_t)snprintf(order->names + used, room, "%s%s", used ? " " : "", name) >= room)
            return fail(error, "the list of samplers is too long");
    }
    return true;
}
