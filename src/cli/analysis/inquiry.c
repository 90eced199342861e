#include "cli/analysis/inquiry.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "cli/report.h"
#include "format/vocab.h"

#include <unistd.h>

bool inquiry_open(struct inquiry *inquiry, const struct flags *flags, char *const *files,
                  size_t file_count, bool announce, struct error *error) {
    struct session *session = &inquiry->session;
    int format = 0;
    if (!flags_choice(flags, "format", INQUIRY_FORMATS, &format, error) ||
        !session_open(session, flags, files, file_count, announce, error))
        return false;
    inquiry->json = format == 1;
    inquiry->page = (struct page){.texts = session->vocab ? vocab_pieces(session->vocab) : NULL,
                                  .terminal = isatty(STDOUT_FILENO),
                                  .colour = use_colour(stdout)};
    if (!flags_get(flags, "timings"))
        session->timings.style = TIMINGS_NONE;
    if (session->header->partial)
        session_warn(session, "these rows list only their leading tokens, so every probability "
                              "is a share of the mass that is listed");
    return true;
}

bool inquiry_start(struct inquiry *inquiry, struct error *error) {
    return (inquiry->sampler = session_sampler(&inquiry->session, error));
}

bool inquiry_bad_row(struct inquiry *inquiry, const struct slot *slot, struct error *error) {
    session_blame(slot, error);
    if (!inquiry->session.keep_going)
        return false;
    inquiry->bad_rows++;
    report("%s", error->text);
    return true;
}

bool inquiry_rows(struct inquiry *inquiry,
                  bool (*visit)(void *context, const struct slot *slot, struct error *error),
                  void *context, struct error *error) {
    struct session *session = &inquiry->session;
    struct slot slot = {0};
    enum input_status status = INPUT_ERROR;
    bool ok = session_seek(session, &inquiry->sampler, 1, error);
    for (uint64_t asked = clock_ns();
         ok && (status = session_next(session, &slot, error)) == INPUT_ROW;) {
        slot_fetch(&slot);
        uint64_t arrived = clock_ns();
        bool good = visit(context, &slot, error);
        ok = slot_intact(&slot, error) && (good || inquiry_bad_row(inquiry, &slot, error)) &&
             stdout_ok(error);
        uint64_t done = clock_ns();
        timings_add_row(&session->timings, arrived - asked, done - arrived);
        asked = done;
    }
    slot_free(&slot);
    return ok && status == INPUT_END;
}

void pass_bad_row(struct sampler *sampler, const struct row *row) {
    struct choice unused;
    struct error known;
    sampler->ops->next(sampler, row, false, &unused, &known);
}

enum status inquiry_close(struct inquiry *inquiry, enum status status, struct error *error) {
    fflush(stdout);
    if (status != STATUS_ERROR && !stdout_ok(error))
        status = STATUS_ERROR;
    if (status == STATUS_ERROR && !interrupt_signal)
        report("%s", error->text);
    *error->text = 0;
    if (inquiry->sampler)
        timings_print(&inquiry->session.timings);
    sampler_free(inquiry->sampler);
    session_close(&inquiry->session);
    return inquiry->bad_rows ? STATUS_ERROR : status;
}
