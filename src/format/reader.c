#include "format/reader.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

PRINTF_LIKE(4, 0)
static void tell(struct reader *reader, void (*hook)(void *, const char *), enum warning kind,
                 const char *format, va_list arguments) {
    if (!hook || reader->stream->warned & 1U << kind)
        return;
    reader->stream->warned |= 1U << kind;
    struct error message;
    vsnprintf(message.text, sizeof message.text, format, arguments);
    error_prefix(&message, "%s", reader->name);
    hook(reader->options->hooks.context, message.text);
}

void reader_warn(struct reader *reader, enum warning kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(reader, reader->options->hooks.warn, kind, format, arguments);
    va_end(arguments);
}

void reader_note(struct reader *reader, enum warning kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(reader, reader->options->hooks.note, kind, format, arguments);
    va_end(arguments);
}

bool reader_wants_ids(const struct reader *reader) {
    return reader->options->ids && strcmp(reader->options->ids, "none") != 0;
}

bool check_row_size(uint64_t size, struct error *error) {
    if (!size)
        return fail(error, "its rows hold no logits");
    if (size > MAX_VOCAB_SIZE)
        return fail(error, "rows of %" PRIu64 " logits are past the limit of 2^24", size);
    return true;
}

bool reader_set_vocab_size(struct reader *reader, uint64_t size, struct error *error) {
    uint32_t given = reader->options->vocab_size;
    if (!check_row_size(size, error))
        return false;
    if (given && given != size)
        return fail(error, "its rows hold %" PRIu64 " logits, but --vocab-size says %u", size,
                    given);
    reader->header.vocab_size = (uint32_t)size;
    return true;
}

bool reader_read_ids(struct reader *reader, uint64_t count, struct ids *ids, struct error *error) {
    if (count > MAX_HEADER_BYTES / sizeof(int32_t))
        return fail(error, "it claims %" PRIu64 " tokens; the limit is 2^24", count);
    for (uint64_t i = 0; i < count; i++) {
        int32_t id;
        size_t got;
        if (!source_read(reader->source, &id, sizeof id, &got, error))
            return false;
        if (got < sizeof id)
            return fail(error, "cut off in its list of tokens");
        if ((uint32_t)id >= reader->header.vocab_size)
            return fail(error, "its tokens include %d, which its %u logits lack", id,
                        reader->header.vocab_size);
        if (!ids_push(ids, id, error))
            return false;
    }
    return true;
}

void header_free(struct header *header) {
    ids_free(&header->prompt);
    ids_free(&header->stop);
    for (size_t i = 0; i < header->arg_count; i++)
        free(header->args[i]);
    free(header->args);
    free(header->meta);
    free(header->note);
    free(header->model);
    free(header->unreplayable);
    free(header->vocab_path);
    *header = (struct header){0};
}
