/* Bounds and estimates, in float. A part of loops.h. */

/* A Chebyshev fit of 2^r for |r| <= 1/2, within 4e-6, around the nearest whole number. */
INLINE floats rough_weight(floats depth, floats rate) {
    static const float terms[] = {0x1.3cbf6p-7F, 0x1.ca1ce2p-5F, 0x1.ebfa4cp-3F, 0x1.62e0c2p-1F, 1};
    const floats shifter = splat(0x1.8p23F);
    floats whole = fused_floats(depth, rate, shifter);
    floats r = fused_floats(depth, rate, shifter - whole);
    floats power = splat(terms[0]);
    UNROLL for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) {
        power = fused_floats(power, r, splat(terms[i]));
    }
    return shift_in_floats(power, whole, 23);
}

/* A number in fixed point, read as a float, follows its power of 2 in straight lines. Two such,
 * half a unit apart, add up to between 2.474 and 2.528 times the power. */
#define SKIM_GAIN 2.501

INLINE floats skimmed_weight(floats depth, floats rate) {
    /* The sum has the bias of an exponent, and 14 bits after its point. */
    floats fixed = fused_floats(depth, rate, splat(512 + 127));
    return shift_in_floats(splat(0), fixed, 9) +
           shift_in_floats(splat(float_from_bits(1 << 22)), fixed, 9);
}

INLINE doubles add_widened(doubles sum, floats vector) {
    float lanes[LANES];
    memcpy(lanes, &vector, sizeof lanes);
    UNROLL for (int i = 0; i < LANES; i += WIDE) {
        sum += widen(lanes + i);
    }
    return sum;
}

struct guess {
    floats top, rate, deepest;
    floats weight, moment;
};

enum aim { AIM_SKIM, AIM_WEIGHT, AIM_MOMENT };
enum filter { TAKE_ALL, TAKE_FROM_LOW, TAKE_BITS };

INLINE void guess_block(struct guess *guess, enum aim aim, const float *logits, enum filter filter,
                        float low, uint64_t bits) {
    UNROLL for (int i = 0; i < BLOCK; i += LANES) {
        floats values = load_at(logits, DTYPE_F32, i);
        if (filter == TAKE_FROM_LOW)
            values = from_low(values, splat(low));
        if (filter == TAKE_BITS)
            values = or_nothing(values, (unsigned)(bits >> i));
        floats depth = larger(values - guess->top, guess->deepest);
        floats weight =
            aim == AIM_SKIM ? skimmed_weight(depth, guess->rate) : rough_weight(depth, guess->rate);
        guess->weight += weight;
        if (aim == AIM_MOMENT)
            guess->moment = fused_floats(weight, depth, guess->moment);
    }
}

INLINE struct mass estimate_as(const struct selection *selection, struct scale scale,
                               enum aim aim) {
    struct walk walk;
    walk_start(&walk, selection->blocks, selection->span);
    struct guess guess = {.top = splat((float)scale.top),
                          .rate = splat((float)(scale.coldness * M_LOG2E)),
                          .deepest = splat((float)(-ROUGH_DEPTH / scale.coldness))};
    doubles weights = splat_wide(0), moments = splat_wide(0);
    for (uint32_t first = 0; first < selection->count; first += LANES) {
        guess.weight = guess.moment = splat(0);
        for (uint32_t n = first; n < first + LANES && n < selection->count; n++) {
            uint32_t block = selection->list[n];
            if (selection->span.after || block == walk.last.block ||
                walk.blocks.flags[block] & BLOCK_MASKED) {
                uint64_t bits = walk_to(&walk, block);
                guess_block(&guess, aim, walk.logits, TAKE_BITS, 0, bits);
                continue;
            }
            const float *logits = block_logits(&walk.blocks, block, walk.room);
            if (selection->span.last == RANK_LAST)
                guess_block(&guess, aim, logits, TAKE_ALL, 0, 0);
            else
                guess_block(&guess, aim, logits, TAKE_FROM_LOW,
                            block < walk.last.block ? walk.last.logit : walk.last.above, 0);
        }
        weights = add_widened(weights, guess.weight);
        if (aim == AIM_MOMENT)
            moments = add_widened(moments, guess.moment);
    }
    return (struct mass){.weight = lane_sum(weights), .moment = lane_sum(moments)};
}

static struct mass estimate(const struct selection *selection, struct scale scale, bool moment) {
    return moment ? estimate_as(selection, scale, AIM_MOMENT)
                  : estimate_as(selection, scale, AIM_WEIGHT);
}

static double skim(const struct selection *selection, struct scale scale) {
    return estimate_as(selection, scale, AIM_SKIM).weight / SKIM_GAIN;
}

/* The first arrival is at least (1 - u) / 64, and the bits of a float, read as an integer, bound
 * its log2 from below. Plain loops of a fixed length, which compilers turn into vectors. */
static void prospects(const float *restrict maxima, uint32_t total, struct scale scale,
                      uint64_t key, float *restrict result) {
    for (size_t first = 0; first < (size_t)total * BLOCK; first += BLOCK) {
        int32_t waits[BLOCK]; /* 1 - u, in units of 2^-31, rounded down */
        for (int i = 0; i < BLOCK; i++)
            waits[i] = (int32_t)(~draw_mix(key += HASH_STEP) >> 33);
        for (int i = 0; i < BLOCK; i++) {
            int32_t log2_wait = (int32_t)float_bits((float)waits[i]) - ((127 + 31 + 6) << 23);
            result[first + i] = (float)((maxima[first + i] - scale.top) * scale.coldness) -
                                (float)log2_wait * (float)(M_LN2 * 0x1p-23);
        }
    }
}
