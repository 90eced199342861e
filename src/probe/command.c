/* sample probe: tells what an OpenAI-style endpoint does with each sampling setting. */
#include "lib/sampler.h"
#include "probe/probe.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

struct probe probe = {.max_requests = 200, .timeout = 120, .tokens = 32, .seed = 1};

enum { REPORT_TEXT, REPORT_JSONL };

static struct {
    int format;
    bool curl;
    struct page page;
    jmp_buf ended;
    enum mark mark;
    const char *verdict;
    struct error evidence;
} finding;

void conclude(enum mark mark, const char *verdict, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.evidence.text, sizeof finding.evidence.text, format, arguments);
    va_end(arguments);
    finding.mark = mark;
    finding.verdict = verdict;
    longjmp(finding.ended, 1);
}

static bool fits_findings(const struct engine *engine) {
    enum stage steps[STAGE_COUNT];
    struct settings settings;
    engine_preset(engine, &settings);
    settings.value[PARAM_TEMP] = settings.value[PARAM_TOP_P] = 0.5;
    size_t count = settings_steps(&settings, steps), first = 0;
    while (first + 1 < count && steps[first] != STAGE_TEMPERATURE && steps[first] != STAGE_TOP_P)
        first++;
    return engine_is(engine, probe.engine->name) &&
           (!probe.hidden_penalty || settings.value[PARAM_REPEAT_PENALTY] != 1) &&
           (!probe.order || (steps[first] == STAGE_TOP_P) == (probe.order == ORDER_TOP_P_FIRST));
}

/* The flags for a request with no settings. The engine is the one that signs the answers, in the
 * newest version that fits. */
static void find_flags(void) {
    static struct chars flags;
    const struct engine *engine, *found = NULL;
    struct settings settings;
    for (size_t i = 0; probe.engine && (engine = engine_at(i)); i++)
        found = fits_findings(engine) ? engine : found;
    engine_preset(found, &settings);
    const char *name = found && found != engine_newest(found) ? found->name
                       : found                                ? probe.engine->name
                                                              : NULL;
    if (name)
        must(chars_append(&flags, phrase_of(" --as %s", name).text, &failure));
    else if (probe.order == ORDER_TEMPERATURE_FIRST)
        must(chars_append(&flags, " --samplers 'penalties;temperature;top_k;top_p;min_p'",
                          &failure));
    for (enum key key = 0; key <= KEY_REPETITION; key++) {
        const char *value = probe.defaults[key], *flag = key_infos[key].flag;
        if (!value && probe.honoured[key])
            undecided("the default of %s is not known%s%s", key_infos[key].name,
                      name ? "; the answers are those of " : "", name ? name : "");
        if (value && fabs(fmax(strtod(value, NULL), 0) - settings.value[param_named(flag)]) > 1e-6)
            must(chars_append(&flags, phrase_of(" --%s %s", flag, value).text, &failure));
    }
    if (!found && (!probe.order || probe.hidden_penalty))
        undecided("the answers name no engine, and do not show the whole chain");
    conclude(MARK_NOTE, "found", "%s", flags.count ? flags.at + 1 : "--temp 1");
}

/* In the order in which they run. The first ones only prepare, and have no line in the report. */
enum { PREPARING = 2 };
static const struct step {
    const char *name;
    void (*run)(void);
    enum key key;
    bool is_setting; /* so the run cannot tell if this is undecided */
} steps[] = {
    {"start", .run = prepare_requests},
    {"samples", .run = prepare_samples},
    {"logprobs", .run = find_logprobs},
    {"logprobs_tokens", .run = find_list_tokens},
    {"greedy", .run = find_greedy},
    {"seed", find_seed, .is_setting = true},
    {"temperature", find_narrowing, KEY_TEMPERATURE, true},
    {"top_p", find_narrowing, KEY_TOP_P, true},
    {"top_k", find_narrowing, KEY_TOP_K, true},
    {"min_p", find_narrowing, KEY_MIN_P, true},
    {"presence_penalty", find_penalty, KEY_PRESENCE, true},
    {"frequency_penalty", find_penalty, KEY_FREQUENCY, true},
    {"repetition_penalty", find_penalty, KEY_REPETITION, true},
    {"logit_bias", find_bias, KEY_BIAS, true},
    {"n", find_choices, KEY_N, true},
    {"logprobs_kind", .run = find_list_kind},
    {"hidden_penalty", .run = find_hidden_penalty},
    {"temperature_scale", find_scale, .key = KEY_TEMPERATURE},
    {"top_p_scale", find_scale, .key = KEY_TOP_P},
    {"top_k_scale", find_scale, .key = KEY_TOP_K},
    {"min_p_scale", find_scale, .key = KEY_MIN_P},
    {"order", .run = find_order},
    {"defaults", .run = find_defaults},
    {"flags", .run = find_flags},
    /* Last, since a server that has batched requests may round in another way afterwards. */
    {"greedy_beside", .run = find_greedy_beside},
};

/* Returns whether the step has concluded. */
static bool run_step(const struct step *step) {
    probe.finding = step->name;
    probe.key = step->key;
    probe.shown[0] = probe.shown[1] = NULL;
    if (setjmp(finding.ended))
        return true;
    step->run();
    return false;
}

static void print_finding(void) {
    struct json_writer json = {0};
    if (finding.format == REPORT_JSONL) {
        json = json_begin(stdout, NULL);
        json_string(&json, "type", "finding");
        json_string(&json, "setting", probe.finding);
        json_string(&json, "verdict", finding.verdict);
        json_string(&json, "evidence", finding.evidence.text);
        json_array(&json, "curl");
    } else {
        if (finding.mark <= MARK_FAIL)
            page_mark(&finding.page, finding.mark == MARK_FAIL);
        else
            printf("%-6s", finding.mark == MARK_UNDECIDED ? "?" : "");
        printf("%-18s  %-9s  ", probe.finding, finding.verdict);
        text_visible(stdout, (struct piece){finding.evidence.text, strlen(finding.evidence.text)});
        putchar('\n');
    }
    for (size_t i = 0; i < COUNT_OF(probe.shown); i++) {
        char *command = probe.shown[i] ? curl_command(probe.shown[i]) : NULL;
        if (command && json.out)
            json_string(&json, NULL, command);
        else if (command && finding.curl)
            printf("        %s\n", command);
        free(command);
    }
    if (json.out) {
        json_end(&json);
        json_end(&json);
    }
    stdout_flush();
    must(stdout_ok(&failure));
}

static void print_summary(uint64_t faults, uint64_t open) {
    if (finding.format == REPORT_TEXT) {
        printf("\n%s and %s, in %s.\n", counted(faults, "fault").text,
               counted(open, "undecided setting").text,
               counted((uint64_t)probe.sent, "request").text);
        return;
    }
    struct json_writer json = json_begin(stdout, NULL);
    json_string(&json, "type", "summary");
    json_raw(&json, "ok", faults ? "false" : open ? "null" : "true");
    json_int(&json, "requests", probe.sent);
    json_end(&json);
}

static enum status run(void) {
    uint64_t faults = 0, open = 0;
    if (options.files.count != 1)
        die("probe takes one URL, such as http://localhost:8080");
    http_open(*options.files.at);
    finding.page = page_of(NULL);
    for (const struct step *step = steps; step < steps + COUNT_OF(steps); step++) {
        bool concluded = run_step(step);
        if (!options.quiet && isatty(STDERR_FILENO))
            fputs("\033[K", stderr), fflush(stderr);
        if (concluded && step == steps)
            die("%s: %s%s", probe.url, finding.evidence.text,
                !probe.model && strstr(finding.evidence.text, "model") ? "; give --model" : "");
        if (step < steps + PREPARING ||
            (finding.mark == MARK_UNTRIED && finding.format == REPORT_TEXT))
            continue;
        print_finding();
        faults += finding.mark == MARK_FAIL;
        open += finding.mark == MARK_UNDECIDED && step->is_setting;
    }
    print_summary(faults, open);
    if (open && !faults)
        die("cannot tell; the report says why");
    return faults ? STATUS_DIFFERENT : STATUS_OK;
}

static const struct option_info own_options[] = {
    {"model", 0, "NAME", "the model to ask for", .text = &probe.model},
    {"key-env", 0, "NAME", "the variable that holds the API key", .text = &probe.key_variable},
    {"extra", 0, "JSON", "more members for each request", .text = &probe.extra},
    {"prompt", 0, "TEXT", "use this prompt; it should allow many answers", .text = &probe.prompt},
    {"max-tokens", 0, "N", "the length of a usual answer (32)", .integer = &probe.tokens, 16, 1024},
    {"max-requests", 0, "N", "stop after this many requests (200)", .integer = &probe.max_requests,
     1, 10000},
    {"timeout", 0, "SECONDS", "the longest wait for an answer (120)", .integer = &probe.timeout, 1,
     86400},
    {"seed", 's', "N", "chooses the seeds of the requests (1)", .integer = &probe.seed, 0,
     INT64_MAX},
    {"record", 0, "DIR", "keep the requests and answers in a new folder", .text = &probe.record},
    {"curl", 0, NULL, "print curl commands under each finding", .on = &finding.curl},
    {"format", 0, "text|jsonl", "a report for people, or for programs", .choice = &finding.format},
    {0}};

const struct command command_probe = {.name = "probe",
                                      .usage = "[OPTION]... URL",
                                      .summary = "tell which sampling settings a server honours",
                                      .options = own_options,
                                      .run = run};
