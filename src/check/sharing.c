/* Sequences that share random numbers, as when every request has the same seed.
 *
 * The tests of evidence.c need a fresh number for each row. A number that is used a hundred times
 * turns its luck into what looks like a fault. So a row whose number may have been used is checked
 * for an impossible token and against its seed, and is not scored.
 *
 * Where the seeds are not known, sharing shows as a correlation: a token's range lies where the
 * ranges of earlier sequences lay at that position. Scoring pauses while that is so. A request that
 * is sent again shows sooner: it retraces an earlier sequence, and is not scored while it does.
 * Neither choice depends on the row's own token, so the tests stay valid for independent sequences.
 */
#include "check/readings.h"

/* Later positions go by what these have shown. */
enum { POSITIONS = 1024, MOST_PATHS = 1 << 20 };

/* In standard errors. Independent sequences lose about 2% of their rows to it. */
#define SHARED_Z 2.5
#define SURE_Z 5

/* A position counts all rows, or only those with a choice, for which alone some engines take a
 * number. A draw walks by rank or by id. */
enum { BY_ROW, BY_DRAW, COUNTINGS };
enum { BY_RANK, BY_ID, WALKS };

struct mean {
    double sum, count;
};

struct products {
    double sum, squares;
};

struct correlation {
    struct mean at[POSITIONS], all; /* of the ranges' middles, less 1/2 */
    struct products likely, sure;   /* about a share of the overall mean, and about all of it */
};

struct sharing {
    uint64_t position[COUNTINGS];

    struct token_table seeds; /* by a hash of each known seed, its longest sequence */
    uint64_t *longest;        /* of the seed at hand; NULL if that is not known */

    struct correlation correlations[COUNTINGS][WALKS];
    uint64_t reach;      /* the longest sequence with no known seed */
    struct scores first; /* of the first row of the latest such sequence */
    uint64_t unseeded;   /* how many those are */

    /* A path is a hash of a sequence's rows and tokens, up to a row but without its token. */
    struct token_table paths; /* for each, 1 + the token that was first drawn there */
    uint64_t path, *drawn;    /* of the row at hand; the second is its entry, or NULL */
    double retraced_p;        /* of this sequence's tokens that an earlier one drew too */
    bool seeds_differ;        /* two sequences drew different tokens from one first row */
    bool seeds_repeat;        /* one retraced another for longer than chance allows */
};

struct sharing *sharing_new(void) {
    return xcalloc(1, sizeof(struct sharing));
}

void sharing_start(struct sharing *sharing, const uint64_t *seed) {
    sharing->position[BY_ROW] = sharing->position[BY_DRAW] = 0;
    sharing->longest = NULL;
    sharing->path = 0;
    sharing->retraced_p = 1;
    sharing->unseeded += !seed;
    if (seed)
        must(sharing->longest = token_table_add(
                 &sharing->seeds, (int32_t)(draw_split(*seed, 0) & INT32_MAX), &failure));
}

static bool is_correlated(const struct sharing *sharing, bool surely) {
    bool correlated = false;
    for (int counting = 0; counting < COUNTINGS; counting++) {
        for (int walk = 0; walk < WALKS; walk++) {
            const struct correlation *seen = &sharing->correlations[counting][walk];
            struct products products = surely ? seen->sure : seen->likely;
            correlated |= products.sum > (surely ? SURE_Z : SHARED_Z) * sqrt(products.squares);
        }
    }
    return correlated;
}

double sharing_uses(const struct sharing *sharing, uint64_t scored) {
    return is_correlated(sharing, true) ? fmax((double)scored / (double)sharing->reach, 1) : 1;
}

/* It is coarse, since a server's logits differ a little between requests. */
static uint64_t mark_of(const struct row *row) {
    if (row->list)
        return row->list->count ? (uint64_t)row->list->ids[0] : 0;
    return float_bits(roundf(row_logit(row, row->size / 2)));
}

static bool retraces(struct sharing *sharing, const struct row *row) {
    sharing->path = draw_split(sharing->path, mark_of(row));
    sharing->drawn = NULL;
    if (sharing->paths.count < MOST_PATHS)
        must(sharing->drawn =
                 token_table_add(&sharing->paths, (int32_t)(sharing->path & INT32_MAX), &failure));
    return sharing->drawn && *sharing->drawn && (sharing->seeds_repeat || !sharing->seeds_differ);
}

bool sharing_repeats(struct sharing *sharing, const struct row *row) {
    uint64_t position = sharing->position[BY_ROW];
    if (sharing->longest)
        return position < *sharing->longest;
    return retraces(sharing, row) || (position < sharing->reach && is_correlated(sharing, false));
}

static void add_product(struct products *products, double a, double b) {
    products->sum += a * b;
    products->squares += a * b * a * b;
}

/* A fault moves all positions alike, so this share of the overall mean is taken off first. */
static void correlate(struct correlation *seen, uint64_t position, double middle, double share) {
    if (position >= POSITIONS)
        return;
    struct mean *here = &seen->at[position];
    if (here->count) {
        double centre = seen->all.sum / seen->all.count, before = here->sum / here->count;
        add_product(&seen->likely, middle - share * centre, before - share * centre);
        add_product(&seen->sure, middle - centre, before - centre);
    }
    *here = (struct mean){here->sum + middle, here->count + 1};
    seen->all = (struct mean){seen->all.sum + middle, seen->all.count + 1};
}

static double middle_of(struct cdf_range range) {
    return range.start + range.length / 2 - 0.5;
}

/* In very short sequences a fault cannot be told from a few shared numbers. So less of the mean is
 * taken off there, unless the seeds surely differ. */
static void add_unseeded(struct sharing *sharing, const struct scores *scores) {
    if (sharing->position[BY_DRAW] == 0 && scores->p > 0) {
        sharing->seeds_differ |= scores->means[TEST_TOP] == sharing->first.means[TEST_TOP] &&
                                 scores->by_rank.start != sharing->first.by_rank.start;
        sharing->first = *scores;
    }
    double reach = (double)sharing->reach, share = sharing->seeds_differ ? 1 : reach / (reach + 2);
    /* A token outside the sure ones of a partial row ranks after them. */
    double middles[WALKS] = {scores->p > 0 ? middle_of(scores->by_rank) : 0.5,
                             scores->p > 0 ? middle_of(scores->by_id) : 0};
    for (int counting = 0; counting < COUNTINGS; counting++)
        for (int walk = 0; walk < WALKS; walk++)
            correlate(&sharing->correlations[counting][walk], sharing->position[counting],
                      middles[walk], share);
}

static void extend_path(struct sharing *sharing, int32_t token, const struct scores *scores) {
    uint64_t drawn = (uint64_t)token + 1;
    double count = (double)sharing->unseeded;
    sharing->path = draw_split(sharing->path, drawn);
    if (sharing->drawn && !*sharing->drawn) {
        *sharing->drawn = drawn;
    } else if (sharing->drawn && *sharing->drawn == drawn && scores && scores->p > 0) {
        sharing->retraced_p *= scores->p;
        sharing->seeds_repeat |= sharing->retraced_p * count * count < 0.01;
    }
}

void sharing_add(struct sharing *sharing, int32_t token, const struct scores *scores) {
    if (!sharing->longest)
        extend_path(sharing, token, scores);
    bool has_choice = !scores || !scores->one_candidate;
    if (scores && has_choice && !sharing->longest)
        add_unseeded(sharing, scores);
    sharing->position[BY_DRAW] += has_choice;
    uint64_t *longest = sharing->longest ? sharing->longest : &sharing->reach;
    if (++sharing->position[BY_ROW] > *longest)
        *longest = sharing->position[BY_ROW];
}
