#include "cli/write.h"

#include <strings.h>

bool top_read_flags(struct top_options *top, const struct flags *flags, struct error *error) {
    const char *text = flags_get(flags, "top");
    uint64_t count = 0;
    *top = (struct top_options){.automatic = text && strcasecmp(text, "auto") == 0,
                                .note = flags_get(flags, "note")};
    if (text && !top->automatic && !parse_unsigned(text, 1, MAX_VOCAB_SIZE, &count, error))
        return fail(error, "--top: '%s' is not auto or a whole number from 1 to %u", text,
                    MAX_VOCAB_SIZE);
    top->recorder.count = (uint32_t)count;
    return true;
}

bool top_start(struct top_options *top, struct session *session,
               const struct sample_sampler *sampler, bool repeatable, struct header *header,
               struct error *error) {
    header->top = header->partial |= top->recorder.count || top->automatic;
    header->vocab = header->top ? session->vocab : NULL;
    header->texts = header->vocab != NULL;
    if (top->note)
        header->note = *top->note ? (char *)top->note : NULL;
    if (!top->automatic)
        return true;
    if (!sampler)
        return fail(error, "--top auto needs a sampler chain, and the input records none that can "
                           "be run; give the chain's flags and seed, or --top N");
    top->recorder.any_seed = !repeatable;
    return (top->recorder.workspace = session_workspace(session, error)) &&
           (top->recorder.replay = sampler_clone(sampler, error));
}

const struct row_buffer *top_row(struct top_options *top, const struct row_buffer *buffer,
                                 int32_t token, struct error *error) {
    top->result = *buffer;
    return top_shorten(&top->recorder, &top->result.row, token, error) ? &top->result : NULL;
}

void top_free(struct top_options *top) {
    sampler_free(top->recorder.replay);
    top_n_recorder_free(&top->recorder);
}
