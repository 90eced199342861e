/* What each engine reads and what its server answers. Its versions, and its sampler's defaults in
 * each, are the struct engine of the same name in libsample. */
#ifndef INPUT_ENGINE_FACTS_H
#define INPUT_ENGINE_FACTS_H

#include <stdbool.h>

/* Where settings stand. */
enum place {
    IN_NATIVE = 1 << 0, /* a request to the engine's own endpoint */
    IN_CHAT = 1 << 1,   /* and to these four under /v1 */
    IN_COMPLETIONS = 1 << 2,
    IN_RESPONSES = 1 << 3,
    IN_MESSAGES = 1 << 4,
    IN_REQUEST = (1 << 5) - 1,
    IN_SERVER_COMMAND = 1 << 5,
    IN_COMMAND = 1 << 6, /* of a program that generates one text */
    IN_ENVIRONMENT = 1 << 7,
    IN_MODEL_SETTINGS = 1 << 8, /* a Modelfile, or an ini file of presets */
    IN_GENERATION_CONFIG = 1 << 9,
    IN_ANSWER = 1 << 10,
    IN_LOG = 1 << 11,
};

/* Every list here is a string of patterns for fnmatch, with spaces between. */

struct engine_keys {
    unsigned places;
    const char *keys;
    const char *prefix;   /* before each key, or NULL */
    const char *defaults; /* KEY=VALUE, which replace what the model and the command have set */
    const char *not_in;   /* versions that lack these keys */
    bool any_case;
    bool skips_model; /* the model's generation_config does not count here */
};

enum logprobs_kind {
    LOGPROBS_RAW,
    LOGPROBS_AFTER_PENALTIES, /* and the biases */
    LOGPROBS_AFTER_TEMPERATURE,
    LOGPROBS_AFTER_CHAIN
};

struct engine_facts {
    const char *name;  /* the bare name of --as, unless libsample lacks the engine */
    const char *title; /* in messages */

    /* How its files are recognised. A program is "WORD BEFORE+NAME", and a NAME that came with a
     * folder starts with a slash. */
    const char *servers, *programs, *urls;
    const char
        *states_version; /* a regular expression; the last group that matches is the version */
    const char *request_signs; /* keys of a request that only it has */
    const char *native_signs;  /* more such keys, which also tell its own endpoint from /v1 */

    struct engine_keys reads[7];       /* it reads the keys of every row that has the place */
    const char *preset_flags, *preset; /* flags that stand for these KEY=VALUE */
    const char *skips_model;           /* the FLAG=VALUE that does what `skips_model` says */
    const char *runs;                  /* the engine that it hands requests on to */
    bool takes_quoted_numbers;
    bool seed_per_choice; /* choice i of a request's n has the seed + i */

    const char *answer_signs; /* KEY, or system_fingerprint=VALUE */
    enum logprobs_kind logprobs;
    const char *logprobs_unless; /* when they are raw after all */
    bool hides_token; /* a row with a list has its first entry in place of the drawn token */
};

/* Ended by one without a name. */
extern const struct engine_facts engine_facts[];

/* Takes a version's name too. NULL if the table lacks it, and for NULL. */
const struct engine_facts *engine_facts_named(const char *name);

/* The engine that has this among its `answer_signs`, or NULL. */
const struct engine_facts *engine_of_answer(const char *sign);

/* Whether one of the patterns, which may be NULL, matches the name; or any of the names. */
bool name_in(const char *patterns, const char *name);
bool names_meet(const char *patterns, const char *names);

/* Copies the next name of a list, and moves past it. False at the end, and for NULL. */
enum { NAME_SIZE = 96 };
bool name_next(const char **names, char name[NAME_SIZE]);

#endif
