/* sample probe: http.c asks the server, texts.c judges the texts of its answers, lists.c judges
 * their logprobs, and command.c reports. sample-probe(1) says why each verdict is sure. */
#ifndef PROBE_PROBE_H
#define PROBE_PROBE_H

#include "cli/print.h"
#include "input/server.h"

#include <sys/types.h>

enum key {
    KEY_TEMPERATURE,
    KEY_TOP_P,
    KEY_TOP_K,
    KEY_MIN_P,
    KEY_PRESENCE,
    KEY_FREQUENCY,
    KEY_REPETITION,
    KEY_REPEAT, /* llama.cpp's name for the same */
    KEY_BIAS,
    KEY_N,
    KEY_COUNT
};

/* Values are JSON, and each list ends with NULL. */
extern const struct key_info {
    const char *name, *flag;
    const char *off[3], *extreme[5]; /* the first that the server takes is used */
    const char *usual[6];            /* as a default */
} key_infos[KEY_COUNT];

struct request {
    const char *prompt;
    const char *value[KEY_COUNT]; /* NULL leaves the key out */
    int64_t seed;                 /* 0 leaves it out */
    int tokens, list_length;
    bool others_off; /* it turns off the samplers that have no key here */
};

enum { LONGEST_LIST = 20 };

/* One token's list of log-probabilities, in falling order. */
struct listing {
    size_t count, drawn; /* `drawn` is `count` if that token is not listed */
    double value[LONGEST_LIST];
    bool came_before[LONGEST_LIST]; /* so a penalty may have lowered it */
    double mass;
};

struct reply {
    struct request request;
    char *body;
    pid_t curl; /* while it runs */
    int output;

    bool refused;
    struct error problem; /* empty if the server answered */
    struct chars text;    /* of the first choice; its reasoning comes first */
    size_t content;       /* where the reasoning ends */
    int choices;
    struct chars spelled; /* the texts of the tokens that have logprobs */
    struct {
        struct listing *at;
        size_t count, capacity;
    } rows;
};

/* The text report leaves out a finding that cannot be tried. */
enum mark { MARK_OK, MARK_FAIL, MARK_UNDECIDED, MARK_NOTE, MARK_UNTRIED };

extern struct probe {
    const char *url, *model, *key_variable, *record, *extra, *prompt;
    int64_t max_requests, timeout, tokens, seed;

    int64_t sent;
    const char *finding;          /* the one at hand */
    enum key key;                 /* its setting */
    const struct reply *shown[2]; /* its requests for a bug report: the latest, unless it says */
    const struct engine_facts *engine;

    /* What is known so far. */
    const char *length_key;
    struct request open; /* all is off, and the answers vary */
    bool takes_seed, honoured[KEY_COUNT], judged_idle[KEY_COUNT];
    enum { ORDER_UNKNOWN, ORDER_TEMPERATURE_FIRST, ORDER_TOP_P_FIRST } order;
    bool hidden_penalty; /* greedy tokens are not the likeliest, although all is off */
    const char *defaults[KEY_COUNT];
    const char *bias; /* one that has an effect, or NULL */
} probe;

/* Each ends the finding at hand, from any depth. */
_Noreturn void conclude(enum mark mark, const char *verdict, const char *format, ...)
    PRINTF_LIKE(3, 4);
#define undecided(...) conclude(MARK_UNDECIDED, "undecided", __VA_ARGS__)

/* http.c. Replies last until the command ends. */

/* Checks the options, and completes `probe.url`. */
void http_open(const char *url);

/* Requests that are started before one is finished run side by side. */
struct reply *http_start(struct request request);
void http_finish(struct reply *reply);

/* Each tries again after a failure. With `ask`, a problem leaves the finding undecided. */
const struct reply *offer(struct request request);
const struct reply *ask(struct request request);

char *curl_command(const struct reply *reply);

/* texts.c. Each find_ function concludes. */

struct request with(struct request request, enum key key, const char *value);

/* With a seed that no request has had, if the server takes seeds. */
struct request fresh(struct request request);

/* The same, with a prompt that no cache holds. */
struct request unseen(struct request request);

/* With each truncation that the server takes at its extreme. */
struct request narrowed(struct request request);
const char *story_prompt(size_t number);

void prepare_requests(void);
void prepare_samples(void);
void find_greedy(void);
void find_greedy_beside(void);
void find_seed(void);
void find_narrowing(void);
void find_penalty(void);
void find_bias(void);
void find_choices(void);
void find_defaults(void);

/* lists.c */

void read_lists(struct reply *reply, const char *answer);

/* Whether two answers to one request show that the logits do not repeat. */
bool logits_vary(struct request request);

/* Whether lists show that the answer has no token far down its row, as under a clamped setting. */
bool stays_near_top(struct request request);

/* Whether an answer has only top tokens, which its lists and temperature all but rule out. */
bool is_surely_greedy(struct request request);

void find_logprobs(void);
void find_list_kind(void);
void find_list_tokens(void);
void find_hidden_penalty(void);
void find_scale(void);
void find_order(void);

#endif
