/* Gives the data of a stream of server-sent events, as the HTML standard defines them. A line ends
 * with CR, LF or both. Lines that are no field, such as plain JSON, pass as they are. */
#include "io/device.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 64 };

struct events {
    struct device device;
    struct source *lines;
    bool in_line, wanted;
};

/* Takes the name of the line's field, if it has one. A comment is a field with an empty name, and
 * an older llama-server sends its errors in a field of their own. */
static bool start_line(struct events *self, struct error *error) {
    struct bytes view;
    size_t length = 0;
    do {
        if (!source_peek(self->lines, length + 1, &view, error))
            return false;
    } while (length < view.count && (isalnum(view.at[length]) || view.at[length] == '-') &&
             ++length < LONGEST_NAME);
    bool field = length < view.count && view.at[length] == ':';
    self->in_line = true;
    self->wanted = !field || (length == 4 && !memcmp(view.at, "data", 4)) ||
                   (length == 5 && !memcmp(view.at, "error", 5));
    bool bare_name = length < view.count && (view.at[length] == '\r' || view.at[length] == '\n') &&
                     ((length == 4 && !memcmp(view.at, "data", 4)) ||
                      (length == 2 && !memcmp(view.at, "id", 2)));
    source_take(self->lines, field ? length + 1 : bare_name ? length : 0);
    return true;
}

static bool read_data(struct device *device, void *into, size_t room, size_t *got,
                      struct error *error) {
    struct events *self = (struct events *)device;
    for (*got = 0; !*got;) {
        struct bytes view;
        if ((!self->in_line && !start_line(self, error)) ||
            !source_peek(self->lines, 1, &view, error))
            return false;
        if (!view.count)
            break;
        size_t count = 0;
        for (; self->in_line && count < view.count && count < room; count++)
            self->in_line = view.at[count] != '\n' && view.at[count] != '\r';
        if (self->wanted)
            memcpy(into, view.at, *got = count);
        source_take(self->lines, count);
    }
    return true;
}

static void close_events(struct device *device) {
    source_close(((struct events *)device)->lines);
    free(device);
}

struct device *events_new(struct source *lines, struct error *error) {
    struct events *self = malloc(sizeof *self);
    if (!self) {
        (void)fail_memory(error);
        return NULL;
    }
    *self = (struct events){.device = {.read = read_data, .close = close_events}, .lines = lines};
    return &self->device;
}
