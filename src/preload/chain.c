/* llama.cpp's calls that build, copy and free chains. */
#include "preload/chain.h"

#include "base/array.h"
#include "preload/process.h"
#include "preload/version.h"

#include <locale.h>
#include <stdlib.h>

static struct watched_chain *chains;
static struct members loose; /* in no chain yet */
static locale_t plain, callers;
static _Thread_local bool cloning, entered;

bool chains_enter(void) {
    if (cloning || entered)
        return false;
    entered = true;
    process_lock();
    plain = plain ? plain : newlocale(LC_ALL_MASK, "C", (locale_t)0);
    callers = uselocale(plain);
    return true;
}

void chains_leave(void) {
    uselocale(callers);
    process_unlock();
    entered = false;
}

struct watched_chain *chain_of(sampler_p sampler) {
    struct watched_chain *chain = chains;
    while (chain && chain->sampler != sampler)
        chain = chain->next;
    return chain;
}

static struct member take_member(struct members *members, size_t index) {
    struct member member = members->at[index];
    memmove(&members->at[index], &members->at[index + 1],
            (--members->count - index) * sizeof member);
    return member;
}

/* The caller owns the flags. A sampler that we did not see being made is of an unknown kind. */
static struct member take_loose(sampler_p sampler) {
    for (size_t i = 0; i < loose.count; i++)
        if (loose.at[i].sampler == sampler)
            return take_member(&loose, i);
    return (struct member){.sampler = sampler};
}

static bool append(struct members *members, struct member member) {
    struct error ignored;
    bool ok = array_grow(members, 1, &ignored);
    if (ok)
        members->at[members->count++] = member;
    else
        words_free(&member.flags);
    return ok;
}

void chains_note_member(struct member member) {
    append(&loose, member);
}

static struct watched_chain *watch(sampler_p sampler) {
    struct watched_chain *chain = sampler ? calloc(1, sizeof *chain) : NULL;
    if (chain) {
        *chain = (struct watched_chain){.sampler = sampler, .next = chains};
        chains = chain;
    }
    return chain;
}

static void forget(sampler_p sampler) {
    struct watched_chain **link = &chains;
    while (*link && (*link)->sampler != sampler)
        link = &(*link)->next;
    struct watched_chain *chain = *link;
    if (!chain)
        return;
    *link = chain->next;
    sequence_end(&chain->sequence);
    shortcut_free(&chain->shortcut);
    members_free(&chain->members);
    free(chain);
}

static void note_change(struct watched_chain *chain) {
    sequence_interrupt(&chain->sequence, "the chain was changed while it was in use");
    shortcut_free(&chain->shortcut);
}

sampler_p llama_sampler_chain_init(intptr_t params) {
    sampler_p sampler = real()->sampler_chain_init(params);
    if (!cloning && !entered)
        version_find();
    if (chains_enter()) {
        watch(sampler);
        chains_leave();
    }
    return sampler;
}

void llama_sampler_chain_add(sampler_p sampler, sampler_p added) {
    real()->sampler_chain_add(sampler, added);
    if (!chains_enter())
        return;
    forget(added);
    struct watched_chain *chain = chain_of(sampler);
    struct member member = take_loose(added);
    if (chain) {
        note_change(chain);
        chain->incomplete |= !append(&chain->members, member);
    } else {
        words_free(&member.flags);
    }
    chains_leave();
}

sampler_p llama_sampler_chain_remove(sampler_p sampler, int32_t index) {
    sampler_p removed = real()->sampler_chain_remove(sampler, index);
    if (!removed || !chains_enter())
        return removed;
    struct watched_chain *chain = chain_of(sampler);
    if (chain && (size_t)index < chain->members.count) {
        note_change(chain);
        /* It has a state by now, so in another chain it will be of an unknown kind. */
        struct member member = take_member(&chain->members, (size_t)index);
        words_free(&member.flags);
    }
    chains_leave();
    return removed;
}

void llama_sampler_free(sampler_p sampler) {
    const struct llama *llama = real();
    if (sampler && chains_enter()) {
        struct member member = take_loose(sampler);
        words_free(&member.flags);
        forget(sampler);
        chains_leave();
    }
    llama->sampler_free(sampler);
}

static void copy_chain(struct watched_chain *to, const struct watched_chain *from) {
    struct error ignored;
    members_free(&to->members);
    shortcut_free(&to->shortcut);
    to->incomplete = from->incomplete;
    for (size_t i = 0; i < from->members.count; i++) {
        struct member member;
        to->incomplete |= !member_copy(&member, &from->members.at[i], &ignored);
        member.sampler = real()->sampler_chain_get(to->sampler, (int32_t)i);
        to->incomplete |= !append(&to->members, member);
    }
    sequence_copy(&to->sequence, &from->sequence);
    shortcut_share(&to->shortcut, &from->shortcut);
}

sampler_p llama_sampler_clone(sampler_p sampler) {
    bool nested = cloning;
    cloning = true;
    sampler_p clone = real()->sampler_clone(sampler);
    cloning = nested;
    if (chains_enter()) {
        const struct watched_chain *from = chain_of(sampler);
        struct watched_chain *to = from ? watch(clone) : NULL;
        if (to)
            copy_chain(to, from);
        chains_leave();
    }
    return clone;
}

void llama_sampler_copy(sampler_p source, sampler_p target) {
    bool nested = cloning;
    cloning = true;
    real()->sampler_copy(source, target);
    cloning = nested;
    if (source && source != target && chains_enter()) {
        struct watched_chain *from = chain_of(source), *to = chain_of(target);
        if (from && to)
            copy_chain(to, from);
        else
            forget(target);
        chains_leave();
    }
}
