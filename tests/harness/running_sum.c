/* Checks dense_running_sum, bit for bit, against the loop that it stands for. */
#include "lib/engines/engines.h"
#include "lib/rules.h"

#include <stdio.h>

enum { ROWS = 1000, MAX_SIZE = 20000 };

static double uniform(uint64_t *state) {
    return draw_unit(draw_split(0, (*state)++));
}

static struct running_sum plain_sum(const float *logits, uint32_t count, float top, float divisor,
                                    float limit) {
    struct running_sum result = {0, 0};
    for (; result.token < count; result.token++) {
        result.sum += expf(logits[result.token] - top) / divisor;
        if (result.sum > limit)
            break;
    }
    return result;
}

/* Flat to steep, with masked tokens, and sometimes in steps of ln 2, whose terms fall on halves. */
static float fill(float *logits, uint32_t count, uint64_t *state) {
    double spread = exp(uniform(state) * 7 - 3);
    double offset = uniform(state) < 0.5 ? 0 : (uniform(state) - 0.5) * 400;
    bool stepped = uniform(state) < 0.3;
    float top = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        double level = -log(uniform(state)) * spread;
        bool masked = i > 0 && uniform(state) < 0.05;
        logits[i] = masked ? -INFINITY : (float)(offset + (stepped ? floor(level) * M_LN2 : level));
        top = fmaxf(top, logits[i]);
    }
    return top;
}

int main(void) {
    static float logits[MAX_SIZE];
    uint64_t state = 0;
    int agreed = 0;
    for (int row = 0; row < ROWS; row++) {
        uint32_t count = (uint32_t)pow(MAX_SIZE, sqrt(uniform(&state)));
        float top = fill(logits, count, &state);
        float divisor = 1;
        float limit = INFINITY;
        for (int pass = 0; pass < 2; pass++, agreed++) {
            struct running_sum want = plain_sum(logits, count, top, divisor, limit);
            for (size_t k = 0; kernel_at(k); k++) {
                struct running_sum got =
                    dense_running_sum(kernel_at(k), logits, count, top, divisor, limit);
                if (got.sum != want.sum || got.token != want.token) {
                    printf("row %d, %s: %a at %u, not %a at %u\n", row, kernel_at(k)->name, got.sum,
                           got.token, want.sum, want.token);
                    return 1;
                }
            }
            divisor = want.sum;
            limit = (float)uniform(&state);
        }
    }
    printf("%d sums agree\n", agreed);
    return 0;
}
