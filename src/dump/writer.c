/* Makes the bytes of a native dump: header lines, rows and token texts. */
#include "dump/dump.h"
#include "dump/json.h"

#include <math.h>
#include <stdlib.h>

enum { ALIGNMENT = 64 };

const char *const layout_names[] = {"rows", "planes", "top", "top-planes"};

struct dump_writer dump_writer_for(const struct header *header) {
    return (struct dump_writer){.shape = {.vocab_size = header->vocab_size,
                                          .dtype = header->dtype,
                                          .planes = header->planes,
                                          .top = header->top,
                                          .texts = header->texts,
                                          .vocab = header->vocab,
                                          .invented_ids = header->invented_ids,
                                          .size_unknown = header->size_unknown,
                                          .tokens = header->tokens}};
}

void dump_writer_free(struct dump_writer *writer) {
    free(writer->out.at);
    free(writer->has_text);
}

/* Adds `count` bytes, at least one, for the caller to fill. */
static unsigned char *extend(struct dump_writer *writer, size_t count, struct error *error) {
    if (!array_grow(&writer->out, count, error))
        return NULL;
    writer->out.count += count;
    return writer->out.at + writer->out.count - count;
}

static bool append(struct dump_writer *writer, const void *bytes, size_t count,
                   struct error *error) {
    unsigned char *at = count ? extend(writer, count, error) : NULL;
    return at ? memcpy(at, bytes, count) != NULL : !count;
}

/* Unlike json_string, this keeps bytes that are not UTF-8, which a path or a DRY breaker may hold.
 */
static void print_bytes(struct json_writer *json, const char *key, const char *text) {
    json_raw(json, key, "\"");
    for (; *text; text++)
        fprintf(json->out,
                (unsigned char)*text < ' '      ? "\\u%04x"
                : *text == '"' || *text == '\\' ? "\\%c"
                                                : "%c",
                (unsigned char)*text);
    fputc('"', json->out);
}

static void print_if_true(struct json_writer *json, const char *key, bool value) {
    if (value)
        json_bool(json, key, true);
}

static void print_unless_zero(struct json_writer *json, const char *key, uint64_t value) {
    if (value)
        json_uint(json, key, value);
}

/* With 17 digits, a double reads back exactly. */
static void print_state(struct json_writer *json, const struct sampler_state *state) {
    json_object(json, "sampler_state");
    json_uint(json, "draws", state->draws);
    json_uint(json, "xtc_draws", state->xtc_draws);
    print_unless_zero(json, "other_draws", state->other_draws);
    json_digits(json, "mu", state->mu, 17);
    json_digits(json, "adaptive_sum", state->adaptive_sum, 17);
    json_digits(json, "adaptive_weight", state->adaptive_weight, 17);
    json_uint(json, "generated", state->generated);
    print_if_true(json, "history_unknown", state->history_unknown);
    print_if_true(json, "state_unknown", state->state_unknown);
    print_if_true(json, "generator_unknown", state->generator_unknown);
    json_end(json);
}

static void print_answer(struct json_writer *json, const struct header *header) {
    json_object(json, "answer");
    if (header->server)
        json_string(json, "server", header->server);
    print_unless_zero(json, "choice", header->member);
    print_if_true(json, "stopped", header->stopped);
    if (header->text)
        json_string(json, "text", header->text);
    json_end(json);
}

static void print_members(struct json_writer *json, const struct header *header) {
    json_string(json, "dtype", dtype_name(header->dtype));
    if (header->planes || header->top)
        json_string(json, "layout", layout_names[header->planes + 2 * header->top]);
    print_if_true(json, "tokens", header->tokens);
    print_if_true(json, "log_probs", header->log_probs);
    print_if_true(json, "partial", header->partial);
    print_if_true(json, "size_unknown", header->top && header->size_unknown);
    print_if_true(json, "texts", header->texts);
    print_if_true(json, "invented_ids", header->top && header->invented_ids);
    print_unless_zero(json, "first_row", header->first_row);
    if (header->row_offset)
        json_int(json, "row_offset", header->row_offset);
    print_unless_zero(json, "omitted", header->omitted);
    print_unless_zero(json, "unseen", header->unseen);
    print_unless_zero(json, "missing_rows", header->missing_rows);
    if (header->prompt.count)
        json_ids(json, "prompt", &header->prompt);
    if (header->stop.count)
        json_ids(json, "stop", &header->stop);
    if (header->arg_count) {
        json_array(json, "args");
        for (size_t i = 0; i < header->arg_count; i++)
            print_bytes(json, NULL, header->args[i]);
        json_end(json);
    }
    if (header->model)
        print_bytes(json, "model", header->model);
    if (header->unreplayable) {
        json_string(json, "unreplayable", header->unreplayable);
        json_uint(json, "unreplayable_from", header->unreplayable_from);
    }
    if (header->has_state)
        print_state(json, &header->state);
    if (header->is_answer)
        print_answer(json, header);
    if (header->note)
        json_string(json, "note", header->note);
    if (header->meta)
        json_raw(json, "meta", header->meta);
}

bool dump_add_header(struct dump_writer *writer, const char *lead, const struct header *header,
                     struct error *error) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return fail_memory(error);
    fputs(lead, out);
    print_members(&(struct json_writer){.out = out, .depth = 1}, header);
    fputc('}', out);
    fprintf(out, "%*s\n", (int)(ALIGNMENT - 1 - ftell(out) % ALIGNMENT), "");
    bool ok = !ferror(out);
    ok = ((fclose(out) == 0 && ok) || fail_memory(error)) && append(writer, text, length, error);
    free(text);
    return ok;
}

/* A token's text is written once, in a record before the first row that needs it. */

static bool add_entry(struct dump_writer *writer, int32_t token, enum entry_kind kind,
                      struct piece text, struct error *error) {
    struct text_entry entry = {(uint32_t)token, (uint16_t)text.length, kind};
    if (text.length > UINT16_MAX)
        return fail(error, "token %d's text is past the limit of %d bytes", token, UINT16_MAX);
    return append(writer, &entry, sizeof entry, error) &&
           append(writer, text.bytes, text.length, error);
}

static bool add_text(struct dump_writer *writer, int32_t token, struct error *error) {
    if (token == NO_TOKEN || writer->has_text[token / 64] >> token % 64 & 1)
        return true;
    struct stored_text stored = writer->text_of(writer->shape.vocab, token);
    if (!stored.text.bytes)
        return true;
    writer->has_text[token / 64] |= UINT64_C(1) << token % 64;
    return add_entry(writer, token, ENTRY_TEXT, stored.text, error) &&
           (stored.opening.bytes == stored.text.bytes ||
            add_entry(writer, token, ENTRY_OPENING, stored.opening, error)) &&
           (!stored.is_opener || add_entry(writer, token, ENTRY_OPENER, (struct piece){0}, error));
}

static bool add_row_texts(struct dump_writer *writer, const struct row *row, struct error *error) {
    bool ok = true;
    if (row->list) {
        for (uint32_t i = 0; ok && i < row->list->count; i++)
            ok = add_text(writer, row->list->ids[i], error);
        return ok;
    }
    /* Any token of a whole row may be drawn, unless the row is bad. */
    for (uint32_t token = 0; token < row->size; token++)
        if (!(row_logit(row, token) < INFINITY))
            return add_text(writer, (int32_t)token, error);
    for (uint32_t token = 0; ok && token < row->size; token++)
        ok = row_logit(row, token) == -INFINITY || add_text(writer, (int32_t)token, error);
    return ok;
}

/* One record with the new texts of `token` and of the row's tokens, or nothing. */
static bool add_texts(struct dump_writer *writer, const struct row *row, int32_t token,
                      struct error *error) {
    struct record_start record = {.flags = RECORD_TEXTS};
    size_t start = writer->out.count;
    if (!writer->shape.texts)
        return true;
    if (!writer->has_text &&
        !(writer->has_text = calloc(writer->shape.vocab_size / 64 + 1, sizeof(uint64_t))))
        return fail_memory(error);
    if (!extend(writer, sizeof record, error) || !add_text(writer, token, error) ||
        !add_row_texts(writer, row, error))
        return false;
    size_t count = writer->out.count - start - sizeof record;
    record.count = (uint32_t)count;
    memcpy(writer->out.at + start, &record, sizeof record);
    if (!count)
        writer->out.count = start;
    return count <= MAX_HEADER_BYTES ||
           fail(error, "the texts of one row are past the limit of 64 MiB");
}

bool dump_add_prompt(struct dump_writer *writer, const struct ids *prompt, struct error *error) {
    struct top_list tokens = {.count = (uint32_t)prompt->count, .ids = prompt->at};
    return add_texts(writer, &(struct row){.list = &tokens}, NO_TOKEN, error);
}

static bool add_values(struct dump_writer *writer, const struct row *row, struct error *error) {
    const struct header *shape = &writer->shape;
    size_t width = dtype_size(shape->dtype), count = row->size * width;
    unsigned char *at = extend(writer, count, error), *converted = NULL;
    bool ok =
        at && (row->dtype == shape->dtype || (((converted = malloc(count)) || fail_memory(error)) &&
                                              row_convert(converted, shape->dtype, row, error)));
    const unsigned char *values = converted ? converted : row->logits;
    if (ok && shape->planes)
        planes_split(at, values, row->size, width);
    else if (ok)
        memcpy(at, values, count);
    free(converted);
    return ok;
}

static bool add_list(struct dump_writer *writer, const struct top_list *list, struct error *error) {
    struct row values = {.logits = list->logits, .dtype = DTYPE_F32, .size = list->count};
    if (!add_values(writer, &values, error))
        return false;
    if (!writer->shape.planes)
        return append(writer, list->ids, list->count * sizeof *list->ids, error);
    unsigned char *at = extend(writer, (size_t)list->count * ID_PLANES, error);
    if (at)
        planes_split_ids(at, list->ids, list->count);
    return at;
}

static struct row_head head_of(const struct row *row, int32_t token) {
    const struct top_list *list = row->list;
    if (!list)
        return (struct row_head){.start = {row->size, RECORD_WHOLE}, .token = token};
    uint32_t flags = (list->shifted ? RECORD_SHIFTED : 0) | (list->overfull ? RECORD_OVERFULL : 0) |
                     (list->after_chain ? RECORD_AFTER_CHAIN : 0);
    return (struct row_head){.start = {list->count, flags},
                             .token = token,
                             .token_logit = token == row->recorded ? list->recorded_logit : NAN,
                             .rest_low = list->rest_low,
                             .rest_high = list->rest_high,
                             .missing_mass = list->missing_mass};
}

bool dump_add_row(struct dump_writer *writer, const struct row *row, int32_t token,
                  struct error *error) {
    if (!writer->shape.top)
        return add_values(writer, row, error) &&
               (!writer->shape.tokens || append(writer, &token, sizeof token, error));
    struct row_head head = head_of(row, token);
    head.start.flags += RECORD_MASKED * row->masked_by;
    if (!add_texts(writer, row, token, error) || !append(writer, &head, sizeof head, error))
        return false;
    return head.start.count == 0 ||
           (row->list ? add_list(writer, row->list, error) : add_values(writer, row, error));
}
