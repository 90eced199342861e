/* What other commands use of `sample check`. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include "cli/cli.h"
#include "cli/inspect.h"

/* An audit tests whether recorded tokens came from a chain: is each one possible, do they follow
 * its distribution, and does its seed give them? */

struct audit;

/* The inspector holds the chain, and must outlive the audit. `infers` is --infer. */
struct audit *audit_new(const struct cursor *cursor, struct inspector *inspector, bool infers);
void audit_free(struct audit *audit); /* NULL too */

enum judgement { ROW_BAD, ROW_UNJUDGED, ROW_JUDGED };

/* Adds the inspector's row, and moves the sampler to the next, even after a bad one, whose error is
 * in `failure`. The fate in `removal` is TOKEN_KEPT unless the recorded token is impossible. */
enum judgement audit_row(struct audit *audit, struct removal *removal);

/* After the last row. Returns false if the lists of partial rows are not the model's own, which
 * voids every finding. */
bool audit_finish(struct audit *audit);

/* Warns if the tokens end in a run that looks like the padding after a text. */
void audit_warn_of_padding(const struct audit *audit, const struct cursor *cursor);

/* Whether the chain looks back at earlier tokens and the prompt is not known; and a warning if so.
 */
bool lacks_prompt(const struct cursor *cursor, const struct sample_sampler *sampler);
void warn_of_prompt(const struct cursor *cursor, const struct sample_sampler *sampler);

/* The search for another version of an engine, whose seed gives the recorded tokens. The versions
 * run side by side, so the rows are read only once. A NULL search is one that tries nothing. */

struct versions;

/* Whether the engine comes from --replay of a server's answer, which names no version. */
bool lacks_version(const struct cursor *cursor);

/* NULL unless the sequence's settings have an engine with other versions, and a seed. */
struct versions *versions_new(const struct cursor *cursor, bool infers);

/* For each sequence in turn: a search if it lacks a version, which starts from what the `earlier`
 * one has found. That is freed or returned. */
struct versions *versions_go_on(struct versions *earlier, const struct cursor *cursor);

/* cursor_seek_samplers for `sampler` and for those of the search. */
void versions_seek(struct versions *versions, struct cursor *cursor,
                   struct sample_sampler *sampler);

/* A bad row counts neither for a version nor against it. */
void versions_add_row(struct versions *versions, const struct row *row);

/* The newest version that did better than the given one and never surely gave another token, or
 * NULL. */
const struct engine *versions_found(const struct versions *versions);

/* The version that fits the command's input, which it reads ahead. NULL unless the input lacks a
 * version and is in files that can be read twice. */
const struct engine *version_of_answer(void);

#endif
