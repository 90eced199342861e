/* Records what one chain does from one reset to the next. All need the lock. A failure stops the
 * recording, and is not the caller's concern. */
#ifndef PRELOAD_SEQUENCE_H
#define PRELOAD_SEQUENCE_H

#include "cli/top.h"
#include "preload/floats.h"

struct watched_chain;

/* Zeroed, it is at its start. It must not be moved. */
struct sequence {
    struct ids history;   /* the tokens accepted */
    bool seed_settled;    /* see members_settle_seed */
    const char *disorder; /* why the chain's state cannot be known from its flags, or NULL */

    /* A clone shares the dump, and may be behind it. */
    struct dump_writer *recording;
    struct sequence *next_sharer;
    uint64_t rows;
    int64_t size;
    struct sample_sampler *replay; /* for --top auto */

    /* The last row, which waits for its token. */
    struct floats row;
    bool waiting;
    int32_t drawn;
};

/* Optional, before a row: the chain is about to sample from this llama_context. */
void sequence_prepare(struct sequence *sequence, struct watched_chain *chain, const void *context);

/* The chain is about to be applied to this row, or to one that cannot be recorded. The
 * sequence may take the row's memory, and leave other memory in its place. */
void sequence_row(struct sequence *sequence, struct watched_chain *chain, struct floats *row);
void sequence_miss(struct sequence *sequence);

void sequence_drew(struct sequence *sequence, int32_t token);
void sequence_accept(struct sequence *sequence, int32_t token);

/* Ends the dump. Any later rows go to a new one, which cannot be replayed for this reason. */
void sequence_interrupt(struct sequence *sequence, const char *reason);

void sequence_copy(struct sequence *to, const struct sequence *from);

/* Ends the dump, and starts afresh. */
void sequence_end(struct sequence *sequence);

#endif
