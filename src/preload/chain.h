/* The engine's chains, as we have seen them being built. */
#ifndef PRELOAD_CHAIN_H
#define PRELOAD_CHAIN_H

#include "preload/fast.h"
#include "preload/sequence.h"

struct watched_chain {
    sampler_p sampler;
    struct members members;
    bool incomplete; /* memory ran out, so `members` may lack some */
    struct sequence sequence;
    struct shortcut shortcut;
    struct watched_chain *next;
};

/* Takes the lock, and the "C" locale for numbers. False, with neither, while the engine clones a
 * sampler: the calls that it makes then are not noted. False too in a signal handler that
 * interrupted us. */
bool chains_enter(void);
void chains_leave(void);

/* The rest need the lock. */

/* Keeps a member, and its flags, until a chain takes it. */
void chains_note_member(struct member member);

/* NULL unless the sampler is a chain that is not itself a member. */
struct watched_chain *chain_of(sampler_p sampler);

#endif
