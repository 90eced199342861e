#include "cli/timings.h"

#include "base/clock.h"
#include "report/json.h"

#include <inttypes.h>
#include <stdio.h>

bool timings_start(struct timings *timings, const struct flags *flags, struct error *error) {
    *timings = (struct timings){.start = clock_ns()};
    int style = flags_get(flags, "quiet") ? TIMINGS_NONE : TIMINGS_LLAMA;
    bool ok = flags_choice(flags, "timings", "llama|json|none", &style, error);
    timings->style = style;
    return ok;
}

void timings_add_row(struct timings *timings, uint64_t read, uint64_t sample) {
    *(timings->rows++ ? &timings->eval : &timings->prompt_eval) += read;
    timings->sample += sample;
}

void timings_add_fallbacks(struct timings *timings, uint64_t rows) {
    timings->counts_fallbacks = true;
    timings->fallbacks += rows;
}

void timings_stop(struct timings *timings) {
    timings->total = clock_ns() - timings->start;
}

static double ms(uint64_t nanoseconds) {
    return (double)nanoseconds / 1e6;
}

static void print_rate(const char *name, uint64_t time, uint64_t count, const char *unit) {
    fprintf(stderr,
            "llama_print_timings: %11s time = %10.2f ms / %5" PRIu64
            " %-6s (%8.2f ms per token, %8.2f tokens per second)\n",
            name, ms(time), count, unit, count ? ms(time) / (double)count : 0,
            time ? 1e3 * (double)count / ms(time) : 0);
}

void timings_print(const struct timings *timings) {
    uint64_t total = timings->total ? timings->total : clock_ns() - timings->start;
    uint64_t prompt = timings->prompt_tokens ? timings->prompt_tokens : 1;
    uint64_t runs = timings->rows ? timings->rows - 1 : 0;
    if (timings->style == TIMINGS_JSON) {
        struct json_writer json = json_begin(stderr, NULL);
        json_decimals(&json, "load_ms", ms(timings->load), 6);
        json_decimals(&json, "sample_ms", ms(timings->sample), 6);
        json_uint(&json, "sample_runs", timings->rows);
        json_decimals(&json, "prompt_eval_ms", ms(timings->prompt_eval), 6);
        json_uint(&json, "prompt_tokens", prompt);
        json_decimals(&json, "eval_ms", ms(timings->eval), 6);
        json_uint(&json, "eval_runs", runs);
        json_decimals(&json, "total_ms", ms(total), 6);
        json_uint(&json, "total_tokens", prompt + runs);
        if (timings->counts_fallbacks)
            json_uint(&json, "fallback_rows", timings->fallbacks);
        json_end(&json);
    }
    if (timings->style != TIMINGS_LLAMA)
        return;
    fprintf(stderr, "llama_print_timings:        load time = %10.2f ms\n", ms(timings->load));
    print_rate("sample", timings->sample, timings->rows, "runs");
    print_rate("prompt eval", timings->prompt_eval, prompt, "tokens");
    print_rate("eval", timings->eval, runs, "runs");
    fprintf(stderr, "llama_print_timings:       total time = %10.2f ms / %5" PRIu64 " tokens\n",
            ms(total), prompt + runs);
}
