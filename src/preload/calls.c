/* llama.cpp's chains, and its calls that draw and accept tokens. */
#include "preload/preload.h"

#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

struct process process;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t first_pid;

/* One lock guards all our state. It is never held while the engine's own chain runs. */
static void process_lock(void) {
    pthread_mutex_lock(&mutex);
}

static void process_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void read_options(void) {
    static struct tally own;
    const char *folder = getenv(ENV_RECORD), *top = getenv(ENV_TOP), *pid = getenv(ENV_PID);
    struct tally *shared = tally_map(getenv(ENV_TALLY));
    process = (struct process){.tally = shared ? shared : &own,
                               .folder = folder ? strdup(folder) : NULL,
                               .top = top ? (uint32_t)strtoul(top, NULL, 10) : 0,
                               .top_auto = top && strcmp(top, "auto") == 0,
                               .fast = getenv(ENV_FAST)};
    first_pid = shared && pid ? (pid_t)strtol(pid, NULL, 10) : 0;
    process.tally->loaded = true;
    tally_warn_if_static(process.tally, "/proc/self/exe");
    pthread_atfork(process_lock, process_unlock, process_unlock);
}

__attribute__((constructor)) void process_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_options);
}

/* If the engine ends in another way, the watcher in commands/wrap.c reports a moment later. */
__attribute__((destructor)) static void process_end(void) {
    if (getpid() == first_pid && fcntl(STDERR_FILENO, F_GETFD) >= 0)
        tally_report(process.tally);
}

/* llama.cpp's calls that build, copy and free chains. */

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

static struct watched_chain *chain_of(sampler_p sampler) {
    struct watched_chain *chain = chains;
    while (chain && chain->sampler != sampler)
        chain = chain->next;
    return chain;
}

struct watched_chain *chain_enter(sampler_p sampler) {
    if (!chains_enter())
        return NULL;
    struct watched_chain *chain = chain_of(sampler);
    if (!chain)
        chains_leave();
    return chain;
}

/* Of a chain, or loose. `owner` gets the chain, or NULL. */
static struct member *member_of(sampler_p sampler, struct watched_chain **owner) {
    for (*owner = chains;; *owner = (*owner)->next) {
        const struct members *members = *owner ? &(*owner)->members : &loose;
        for (size_t i = 0; i < members->count; i++)
            if (members->at[i].sampler == sampler)
                return &members->at[i];
        if (!*owner)
            return NULL;
    }
}

static const struct prefix_tree *prefixes_of(sampler_p sampler) {
    struct watched_chain *owner;
    const struct member *member = member_of(sampler, &owner);
    return member ? member->prefixes : NULL;
}

/* The caller owns the flags. A sampler that we did not see being made is of an unknown kind. */
static struct member take_member(struct members *members, sampler_p sampler) {
    struct member member = {.sampler = sampler};
    for (size_t i = 0; i < members->count; i++)
        if (members->at[i].sampler == sampler) {
            member = members->at[i];
            memmove(&members->at[i], &members->at[i + 1], (--members->count - i) * sizeof member);
            break;
        }
    return member;
}

static void members_free(struct members *members) {
    for (size_t i = 0; i < members->count; i++)
        free(members->at[i].flags.at);
    free(members->at);
    *members = (struct members){0};
}

static bool append(struct members *members, struct member member) {
    struct error ignored;
    bool ok = array_grow(members, 1, &ignored);
    if (ok)
        members->at[members->count++] = member;
    else
        free(member.flags.at);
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
    ids_free(&chain->kept.recent);
    ids_free(&chain->kept.inherited);
    free(chain->kept.array.at);
    free(chain);
}

static void note_change(struct watched_chain *chain) {
    sequence_interrupt(&chain->sequence, "the chain was changed while it was in use");
    shortcut_free(&chain->shortcut);
}

/* The program has changed a member's state by itself, so its flags no longer say what it does. */
static void disown(struct member *member, struct watched_chain *owner) {
    member->kind = KIND_UNKNOWN;
    member->idle = member->followed = false;
    if (owner)
        note_change(owner);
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
    struct member member = take_member(&loose, added);
    if (chain) {
        note_change(chain);
        chain->incomplete |= !append(&chain->members, member);
    } else {
        free(member.flags.at);
    }
    chains_leave();
}

sampler_p llama_sampler_chain_remove(sampler_p sampler, int32_t index) {
    sampler_p removed = real()->sampler_chain_remove(sampler, index);
    struct watched_chain *chain = removed ? chain_enter(sampler) : NULL;
    if (chain) {
        note_change(chain);
        /* It has a state by now, so in another chain it will be of an unknown kind. */
        free(take_member(&chain->members, removed).flags.at);
        chains_leave();
    }
    return removed;
}

void llama_sampler_free(sampler_p sampler) {
    const struct llama *llama = real();
    if (sampler && chains_enter()) {
        free(take_member(&loose, sampler).flags.at);
        forget(sampler);
        chains_leave();
    }
    llama->sampler_free(sampler);
}

static void copy_chain(struct watched_chain *to, const struct watched_chain *from) {
    struct error ignored;
    members_free(&to->members);
    to->incomplete = from->incomplete;
    for (size_t i = 0; i < from->members.count; i++) {
        struct member member = from->members.at[i];
        member.flags = (struct arg_list){0};
        to->incomplete |= !array_copy(&member.flags, &from->members.at[i].flags, &ignored);
        member.sampler = real()->sampler_chain_get(to->sampler, (int32_t)i);
        to->incomplete |= !append(&to->members, member);
    }
    sequence_copy(&to->sequence, &from->sequence);
    shortcut_copy(to, from);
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
        const struct prefix_tree *prefixes = prefixes_of(sampler);
        if (prefixes)
            chains_note_member((struct member){.sampler = clone, .prefixes = prefixes});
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
        struct member *member = member_of(target, &to);
        if (member) {
            member->prefixes = prefixes_of(source);
            disown(member, to);
        }
        chains_leave();
    }
}

/* llama.cpp's calls that draw and accept tokens. Nothing is held while a real one runs, since it
 * may throw an exception. */

/* The chain that this thread is applying, whose members come next. It is only ever looked up. */
static _Thread_local sampler_p applying;
static _Thread_local unsigned long chains_applied;

static struct floats row;
static _Thread_local struct floats unbudgeted; /* from a budget that forces, until the chain */

/* Whether the array is a whole row in the order of its ids, which is then copied. */
static bool take_row(const struct token_array *array, struct floats *copy) {
    const struct model *model = model_in_use();
    struct error ignored;
    copy->count = 0;
    if (call.step == CALL_STAND_IN)
        return array_copy(copy, (&(struct floats){call.logits, call.size, call.size}), &ignored);
    if (call.untouched && model && array->size == model->vocab_size)
        return array_copy(copy, (&(struct floats){(float *)call.untouched, array->size, 0}),
                          &ignored);
    return !(model && array->size < model->vocab_size) && row_of_array(array, copy);
}

static void apply_chain(struct watched_chain *chain, struct token_array *array) {
    struct sequence *sequence = &chain->sequence;
    const struct shortcut *shortcut = &chain->shortcut;
    if (chain->sampler != call.chain)
        stand_in_expand(array);
    /* A server's idle slots keep their dumps open, and the watcher deletes only closed ones. */
    for (struct watched_chain *each = chains; each && process.tally->over_size; each = each->next)
        if (each->sequence.dump && !each->sequence.waiting)
            sequence_interrupt(&each->sequence, PAUSED);
    bool records = process_records() && !model_drafts(&chain->members);
    if (records && take_row(array, &row))
        sequence_row(chain, &row, &unbudgeted);
    else if (records)
        sequence_miss(sequence);
    call.untouched = NULL;
    free(unbudgeted.at);
    unbudgeted = (struct floats){0};
    process.tally->tokens++;
    if (process.fast)
        shortcut_start(chain);
    sampler_p sampler = applying = chain->sampler;
    chains_applied++;
    chains_leave();
    real()->sampler_apply(sampler, array);
    applying = NULL;
    chains_enter();
    if (process.fast)
        ++*(shortcut->taken ? &process.tally->taken : &process.tally->left[shortcut->left]);
    bool drew = array->selected >= 0 && (size_t)array->selected < array->size;
    sequence_drawn(chain, drew ? array->data[array->selected].id : NO_TOKEN);
}

/* Of a sampler that is no chain. True if it would leave the row as it is. */
static bool pass_budget(sampler_p sampler, const struct token_array *array) {
    bool matters = !applying && (call.step == CALL_STAND_IN || process_records());
    enum budget budget = matters ? budget_of(sampler) : NO_BUDGET;
    if (budget == BUDGET_FORCES && process_records() && chains_enter()) {
        if (!take_row(array, &unbudgeted))
            unbudgeted.count = 0;
        chains_leave();
    }
    return budget == BUDGET_PASSES;
}

void llama_sampler_apply(sampler_p sampler, struct token_array *array) {
    const struct llama *llama = real();
    const struct prefix_tree *prefixes = NULL;
    sampler_p watcher = NULL;
    bool done = false;
    if (version_probing) {
        process.shows_members = process.fast; /* the probe calls the real function for its chains */
    } else if (sampler && chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        if ((done = chain != NULL)) {
            apply_chain(chain, array);
        } else if (applying && (chain = chain_of(applying))) {
            done = process.fast && shortcut_stage(chain, sampler, array);
            watcher = !done && sequence_watches(chain, sampler, array) ? applying : NULL;
        }
        if (!done && process.fast && (array->size >= LEAST_SIZE || call.step == CALL_STAND_IN))
            prefixes = prefixes_of(sampler);
        chains_leave();
    }
    if (done || (sampler && pass_budget(sampler, array)))
        return;
    if (sampler) {
        stand_in_expand(array);
        call.untouched = NULL;
    }
    if (!prefixes || !grammar_apply(sampler, prefixes, array))
        llama->sampler_apply(sampler, array);
    struct watched_chain *chain = watcher ? chain_enter(watcher) : NULL;
    if (chain) {
        sequence_follow(chain, sampler, array);
        chains_leave();
    }
}

void llama_sampler_accept(sampler_p sampler, int32_t token) {
    static _Thread_local bool in_chain;
    const struct llama *llama = real();
    bool was_in_chain = in_chain;
    if (sampler == call.chain)
        call.chain = NULL; /* now, since a grammar may throw */
    if (!version_probing && chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        struct member *member = chain || in_chain ? NULL : member_of(sampler, &chain);
        if (member && member->window && member->kind)
            disown(member, chain);
        else if (!member && chain && process.fast)
            shortcut_accept(chain, token);
        in_chain |= !member && chain;
        chains_leave();
    }
    llama->sampler_accept(sampler, token);
    in_chain = was_in_chain;
    struct watched_chain *chain = process.folder ? chain_enter(sampler) : NULL;
    if (chain) {
        sequence_accept(&chain->sequence, token);
        chains_leave();
    }
}

void llama_sampler_reset(sampler_p sampler) {
    real()->sampler_reset(sampler);
    struct watched_chain *chain = process.folder ? chain_enter(sampler) : NULL;
    if (chain) {
        sequence_end(&chain->sequence);
        chains_leave();
    }
}

static void record_afterwards(struct watched_chain *chain, const float *logits, size_t count,
                              int32_t token) {
    struct floats given = {(float *)logits, count, count};
    struct error error;
    row.count = 0;
    stop_unless(array_copy(&row, &given, &error), &error);
    if (!process_records())
        return;
    sequence_row(chain, &row, &(struct floats){0});
    sequence_drawn(chain, token);
    sequence_accept(&chain->sequence, token);
}

/* A compiler may have inlined the calls that this makes, and then we have to make up for them. */
int32_t llama_sampler_sample(sampler_p sampler, void *context, int32_t index) {
    const struct llama *llama = real();
    if (chains_enter()) {
        struct watched_chain *chain = chain_of(sampler);
        model_use(llama->get_model(context));
        if (chain && process_records())
            sequence_prepare(chain, context);
        chains_leave();
    }
    static atomic_bool shows_chain;
    struct call outer = call;
    call = (struct call){.chain = shows_chain && process.shows_members ? sampler : NULL};
    unsigned long before = chains_applied;
    int32_t token = llama->sampler_sample(sampler, context, index);
    call = outer;
    shows_chain = chains_applied != before;
    if (chains_applied != before ||
        (llama->get_sampled_token_ith && llama_get_sampled_token_ith(context, index) >= 0))
        return token;
    struct watched_chain *chain = chain_enter(sampler);
    if (!chain)
        return token;
    const struct model *model = model_in_use();
    process.tally->tokens++;
    process.tally->left[LEFT_INLINED]++;
    if (model && process_records())
        record_afterwards(chain, llama->get_logits_ith(context, index), model->vocab_size, token);
    chains_leave();
    return token;
}

int32_t llama_get_sampled_token_ith(void *context, int32_t index) {
    int32_t token = real()->get_sampled_token_ith(context, index);
    if (token >= 0 && !atomic_exchange(&process.tally->saw_backend, true))
        wrap_say("warning: tokens cannot be seen: " ON_BACKEND);
    return token;
}
