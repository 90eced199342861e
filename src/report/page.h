/* Reports for people, on stdout: paragraphs, numbers in words and, at a terminal, colour. */
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H

#include "base/error.h"
#include "base/pieces.h"

#include <stdio.h>

enum tone { TONE_PLAIN, TONE_STRONG, TONE_FAINT, TONE_GOOD, TONE_BAD, TONE_BAR };

struct page {
    const struct pieces *texts; /* of the tokens, or NULL */
    bool terminal, colour;
    bool started; /* a paragraph has been begun */
};

/* Leaves an empty line, unless this is the first paragraph. */
void page_paragraph(struct page *page);
void page_set_tone(const struct page *page, enum tone from, enum tone to);
void page_say(const struct page *page, enum tone tone, const char *format, ...) PRINTF_LIKE(3, 4);

/* Starts a line of the verdict: "ok" or "FAIL", in six columns. */
void page_mark(const struct page *page, bool failed);

/* The id, and its text in quotes if there is a vocabulary. */
void page_token(const struct page *page, int32_t token);

/* Only the text, after a space. Returns the columns taken; `out` may be NULL. */
size_t page_token_text(FILE *out, const struct page *page, int32_t token);

struct phrase {
    char text[80];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* "1 row", "2 rows". */
struct phrase counted(uint64_t count, const char *noun);

/* Never 0% or 100% unless the share is exactly that. NaN gives "?". */
struct phrase percent(double share);

#endif
