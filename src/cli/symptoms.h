/* The symptoms of a bad text, for list, the transcript and sweeps. sample-list(1) defines them. */
#ifndef CLI_SYMPTOMS_H
#define CLI_SYMPTOMS_H

#include "cli/inspect.h"

/* What the stages that edit logits do to a token, against a rival. */
struct demotion {
    double loss;         /* in nats; it may be infinite, and is negative if the token gains */
    bool is_behind;      /* it ends below the rival */
    enum param flag;     /* that costs it most, or PARAM_COUNT */
    struct phrase cause; /* that flag with its value */
};

/* A loss that leaves a token no real chance, whatever the stages after it are. */
#define HEAVY_LOSS 4.0

/* For the row that the sampler sees next. It needs only the two logits, so a short list will do. */
struct demotion demotion_of(const struct sample_sampler *sampler, const struct row *row,
                            int32_t token, int32_t rival);

/* The flag with which such a stage edits or masks the token. */
enum param editing_flag(const struct settings *settings, enum stage stage, int32_t token);

/* Shards store these numbers. */
enum symptom_kind {
    SYMPTOM_LOOP,
    SYMPTOM_STOP_SUPPRESSED,
    SYMPTOM_OVERRIDDEN,
    SYMPTOM_FORCED,
    SYMPTOM_UNLIKELY,
    SYMPTOM_BAD_ROW,
    SYMPTOM_KINDS
};

extern const char *const symptom_names[SYMPTOM_KINDS];

struct symptom {
    enum symptom_kind kind;
    uint64_t row;
    int32_t wanted;        /* the token that the model was kept from, or NO_TOKEN */
    double p;              /* the model's for that token */
    size_t period, length; /* of a loop: the tokens of one copy, and of all the repeats */
    struct phrase cause;   /* the setting to blame; empty if none is known */
};

#define UNLIKELY_P 0.001

/* Of one text. Set the first two fields, and zero the others. */
struct symptoms {
    double unlikely;
    bool only_kinds; /* keep no list */

    unsigned kinds; /* a bit for each that was found */
    struct symptom *at;
    size_t count, capacity;
};

/* The row as the model gave it, before any grammar. */
static inline const struct row *models_row(const struct row *row) {
    return row->unmasked ? row->unmasked : row;
}

/* Before the sampler accepts the row's `token`. `raw` is the ranking of models_row, if that is
 * full. */
void symptoms_add_row(struct symptoms *symptoms, const struct sample_sampler *sampler,
                      const struct row *row, struct ranking *raw, int32_t token);
void symptoms_add_bad_row(struct symptoms *symptoms, uint64_t row, const char *problem);

/* After the last row: finds the loops from place `from` of the text on, and sorts all by row. */
void symptoms_add_loops(struct symptoms *symptoms, const struct sample_sampler *sampler,
                        const struct ids *tokens, size_t from, uint64_t first_row);

/* The member `symptoms`. */
void json_symptoms(struct json_writer *json, const struct symptom *symptoms, size_t count);

/* An upper bound on the model's probability for a token, which is that p itself if it is known. */
double most_raw_p(const struct row *row, struct ranking *raw, int32_t token);

#endif
