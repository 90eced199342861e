/* The library that `sample wrap` loads into llama.cpp. It never exits: after a failure of ours, the
 * engine goes on by itself. Unless a comment says otherwise, a call needs the lock. */
#ifndef PRELOAD_PRELOAD_H
#define PRELOAD_PRELOAD_H

#include "dump/dump.h"
#include "preload/llama.h"
#include "preload/shared.h"
#include "sample.h"

/* The state of the library in one process of the engine. */
extern struct process {
    struct tally *tally; /* a private one if the shared one is gone */
    char *folder;        /* --record, or NULL */
    uint32_t top;        /* --top N, or 0 */
    bool top_auto, fast;
    bool shows_members;  /* with --fast: a chain applies its members through us */
    const char *version; /* of --as llama.cpp; NULL if none gives the library's tokens */
} process;

/* Reads the options, the first time. It needs no lock. */
void process_start(void);

static inline bool process_records(void) {
    return process.folder && !process.tally->stopped;
}

/* Takes the lock, and the "C" locale for numbers. False, with neither, while the engine clones a
 * sampler: the calls that it makes then are not noted. False too in a signal handler that
 * interrupted us. */
bool chains_enter(void);
void chains_leave(void);

/* stages.c: the members of the engine's chains, as their constructors were called. */

enum kind {
    KIND_UNKNOWN,
    KIND_BIAS,
    KIND_PENALTIES,
    KIND_DRY,
    KIND_TOP_N_SIGMA,
    KIND_TOP_K,
    KIND_TYPICAL,
    KIND_TOP_P,
    KIND_MIN_P,
    KIND_XTC,
    KIND_TEMPERATURE,
    /* These select the token. */
    KIND_GREEDY,
    KIND_DIST,
    KIND_MIROSTAT,
    KIND_ADAPTIVE,
};

/* Flags of `sample`: "--NAME" and its value in turn, each ending in a zero byte. */
struct arg_list {
    char *at;
    size_t count, capacity;
    bool failed; /* memory ran out */
};

struct member {
    sampler_p sampler;
    enum kind kind;
    bool idle; /* its settings turn it off */
    float value[3];
    size_t min_keep;
    size_t window;                      /* of the penalties or DRY */
    const struct prefix_tree *prefixes; /* only for a grammar that grammar_apply can take */
    uint32_t seed;
    bool hides_seed;       /* it chose one at random, and llama_sampler_get_seed does not give it */
    struct arg_list flags; /* without --min-keep and --seed */
    bool followed; /* of an unknown kind, but on this row it has only masked, and added `flags` */
};

/* Reads the --logit-bias at `*offset`, and moves past it. False at the end. */
bool flags_next_bias(const struct arg_list *flags, size_t *offset, struct logit_bias *bias);

/* Sets `followed` from what the member has made of the logits `before`, which this changes. With
 * `learns`, it first takes the differences as the member's biases. */
void member_follow(struct member *member, float *before, const struct token_array *after,
                   bool learns);

#define UNKNOWN_STAGE "the chain has a stage that is not known, and does more than bias or mask"

struct members {
    struct member *at;
    size_t count, capacity;
};

/* The flags with which `version` does what these members do. With `ends`, they must end by
 * selecting a token. The error says what `sample` cannot express. */
bool members_flags(const struct member *members, size_t count, const char *version, bool ends,
                   struct arg_list *flags, struct error *error);

/* The caller frees the config, even after a failure. */
bool config_of_flags(sample_config **config, const struct arg_list *flags, uint32_t vocab_size,
                     struct error *error);

/* The sampler of members_flags, or NULL. The caller frees the config in either case. */
sample_sampler *sampler_of_members(const struct member *members, size_t count, const char *version,
                                   bool ends, uint32_t vocab_size, sample_config **config);

/* XTC and adaptive-p hide a seed that they chose at random. This gives them one that is known: that
 * of the draw, as a fixed seed would. Call it before the first draw after each reset. */
bool members_settle_seed(struct members *members, struct error *error);

/* A row of logits, taken out of llama.cpp's array of candidates. */

struct floats {
    float *at;
    size_t count, capacity;
};

/* False unless the array holds every id from 0 up, in order, and does not count as sorted. */
bool row_of_array(const struct token_array *array, struct floats *logits);

static inline struct row row_of_floats(const struct floats *logits, int32_t token) {
    return (struct row){.logits = logits->at,
                        .dtype = DTYPE_F32,
                        .size = (uint32_t)logits->count,
                        .recorded = token};
}

/* models.c: the models that the engine has loaded, and the text that it has given them. */

struct model {
    const void *handle, *vocab;
    char *path; /* absolute, or NULL */
    uint32_t vocab_size;
    struct ids stop;
    struct prefix_tree *prefixes; /* made for its first grammar */
    sample_config *texts;         /* made for its first DRY */
};

/* The one whose logits this thread last asked about; NULL if we did not see it being loaded. */
const struct model *model_in_use(void);
void model_use(const void *handle);
struct model *model_with_vocab(const void *vocab);

/* Whether this chain only drafts tokens for speculative decoding. */
bool model_drafts(const struct members *members);

/* The tokens that this context was last given, from the start of its only sequence; or NULL. */
const struct ids *model_input(const void *context);

/* Gives the config the texts of all tokens, which DRY needs. */
bool model_give_texts(const struct model *model, sample_config *config);

/* record.c: records what one chain does from one reset to the next. A failure stops the recording,
 * and is not the caller's concern. */

/* Zeroed, it is at its start. It must not be moved. */
struct sequence {
    struct ids history;   /* the tokens accepted */
    size_t unseen;        /* so many of the first are a prompt that the chain was not given */
    bool seed_settled;    /* see members_settle_seed */
    const char *disorder; /* why the chain's state cannot be known from its flags, or NULL */

    /* A clone shares the dump, and may be behind it. */
    struct dump *dump;
    struct sequence *next_sharer;
    uint64_t rows;
    int64_t size;
    struct sample_sampler *replay; /* for --top auto */
    uint64_t whole_rows, retries;  /* that it has needed */

    /* The last row, which waits for its token. */
    struct floats row, unmasked;
    struct floats before; /* as a member of an unknown kind got it */
    enum masked_by masked_by;
    bool drawing, waiting;
    int32_t drawn, refused;
};

struct watched_chain;

/* Optional, before a row: the chain is about to sample from this llama_context. */
void sequence_prepare(struct watched_chain *chain, const void *context);

/* The chain is about to be applied to this row, or to one that cannot be recorded. The
 * sequence may take the row's memory, and leave other memory in its place. `unbudgeted` is the
 * model's own row if a reasoning budget has masked it, and else empty. */
void sequence_row(struct watched_chain *chain, struct floats *row, const struct floats *unbudgeted);
void sequence_miss(struct sequence *sequence);

/* Before and after a member is applied. The second is called only if the first returns true. */
bool sequence_watches(struct watched_chain *chain, sampler_p member,
                      const struct token_array *array);
void sequence_follow(struct watched_chain *chain, sampler_p member,
                     const struct token_array *array);

/* The chain has been applied. */
void sequence_drawn(struct watched_chain *chain, int32_t token);

void sequence_accept(struct sequence *sequence, int32_t token);

/* Unless `ok`, ends the recording in every process, with one message. */
void stop_unless(bool ok, const struct error *error);

/* Ends the dump. Any later rows go to a new one, which cannot be replayed for this reason. */
void sequence_interrupt(struct sequence *sequence, const char *reason);
#define PAUSED "the recording had paused"

void sequence_copy(struct sequence *to, const struct sequence *from);

/* Ends the dump, and starts afresh. */
void sequence_end(struct sequence *sequence);

/* handover.c: the engine's call that samples a row. None of this needs the lock. */

extern _Thread_local struct call {
    sampler_p chain; /* NULL outside such a call, and if its members would not come to us */
    enum { CALL_STARTED, CALL_OFFERED, CALL_STAND_IN, CALL_WHOLE } step;

    bool is_open; /* within common_sampler_sample, where only samplers change the array */
    const float
        *untouched; /* for --record: the array's row until they do, which is faster to copy */

    /* While the engine's array is a stand-in. */
    float *logits;
    uint32_t size;
    struct token_data *room; /* for the whole row */
} call;

struct token_array array_of_row(const float *logits, size_t size, struct token_data *room);

/* If the array is a stand-in, makes it the whole row. */
void stand_in_expand(struct token_array *array);

/* A reasoning budget either does nothing, or bans all tokens but one. */
enum budget { NO_BUDGET, BUDGET_PASSES, BUDGET_FORCES } budget_of(sampler_p sampler);

/* draw_state.c: the state of the engine's plain draw or mirostat. */

struct draw_state;

/* Offsets in the sampler's context. A plain draw has no mu, and 0 for it. */
struct draw_layout {
    size_t generator, mu;
};

/* NULL for another member, or if the state cannot be found. */
const struct draw_layout *draw_layout(const struct member *member);

void draw_state_read(sampler_p sampler, const struct draw_layout *layout, struct draw_state *state);
void draw_state_write(sampler_p sampler, const struct draw_layout *layout,
                      const struct draw_state *state);
bool draw_state_is(sampler_p sampler, const struct draw_layout *layout,
                   const struct draw_state *state);

/* grammar.c: applies a grammar, or returns false to leave that to the engine. Call it without the
 * lock. */
bool grammar_apply(sampler_p grammar, const struct prefix_tree *tree, struct token_array *array);

/* fast.c: the members that work on the whole row take nearly all of a chain's time. The last of
 * them, its first truncation or else its draw, is the core of a run that we do in libsample. We
 * leave the engine the array and the state that it would have made, so any row can be left to it.
 */

/* On fewer tokens, the engine is fast at everything. */
enum { LEAST_SIZE = 256 };

struct token_list {
    struct token_data *at;
    size_t count, capacity;
};

/* Start it zeroed. */
struct shortcut {
    bool planned, may_draw;
    size_t first, core, end; /* of the run, among the members; `end` is 0 if there is none */
    uint64_t hash;           /* of its settings */
    bool edits_are_known;    /* before it come only a bias, penalties and DRY */
    struct {
        struct logit_bias *at;
        size_t count, capacity;
    } biases;
    sample_config *config;
    sample_sampler *sampler;
    size_t vocab_size;
    const struct draw_layout *layout; /* if the run ends with the draw */

    /* For the row in hand. */
    bool taken, done; /* `done`: the array is as the members up to `end` leave it */
    enum left left;
    struct floats drawn_from;
};

/* What --fast keeps when the chain is changed. */
struct kept {
    struct ids recent;        /* the last tokens accepted, as many as any member looks at */
    struct ids inherited;     /* those that it had when it was made as a copy */
    struct token_list array;  /* only its room is used; the engine's array may point into it */
    bool candidates_are_read; /* by the program, after a draw */
};

/* Whether the chain should get a stand-in for a row of this size. `kept.array` then has room. */
bool shortcut_wants_row(struct watched_chain *chain, size_t size);

/* Before the chain is applied. */
void shortcut_start(struct watched_chain *chain);

/* Whether this member's work is done, so that it must not be applied. */
bool shortcut_stage(struct watched_chain *chain, sampler_p sampler, struct token_array *array);

/* The program is about to read the array. If we drew the token, this puts all candidates in it. */
void shortcut_show_candidates(struct watched_chain *chain, struct token_array *array);

void shortcut_accept(struct watched_chain *chain, int32_t token);
void shortcut_copy(struct watched_chain *to, const struct watched_chain *from);
void shortcut_free(struct shortcut *shortcut);

/* Unless `same`, ends --fast in every process, with one message. It needs no lock. */
void step_aside_unless(bool same);

/* calls.c: the engine's chains, as we have seen them being built. */

struct watched_chain {
    sampler_p sampler;
    struct members members;
    bool incomplete; /* memory ran out, so `members` may lack some */
    struct sequence sequence;
    struct shortcut shortcut;
    struct kept kept;
    struct watched_chain *next;
};

/* Keeps a member, and its flags, until a chain takes it. */
void chains_note_member(struct member member);

/* Takes the lock as chains_enter does, but only for a chain that is not itself a member. */
struct watched_chain *chain_enter(sampler_p sampler);

/* version.c: sets `process.version`, once. Call it without the lock. */
void version_find(void);

/* Whether this thread is in version_find, whose chains are not the engine's. */
extern _Thread_local bool version_probing;

#endif
