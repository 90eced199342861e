/* Which keys of the files are in force: those that the engine reads, with the meaning that it gives
 * them. The others are named. */
#include "input/config.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

/* Keys. */

void key_without_prefix(const char *name, char key[NAME_SIZE]) {
    bool is_variable = strncmp(name, "LLAMA_ARG_", 10) == 0;
    const char *dot = strrchr(name, '.');
    snprintf(key, NAME_SIZE, "%s", is_variable ? name + 10 : dot ? dot + 1 : name);
    for (; is_variable && *key; key++)
        *key = (char)tolower((unsigned char)*key);
}

/* Whether so many changed, swapped, added or dropped letters make one word of the other. */
static bool is_within(const char *a, const char *b, int slips) {
    struct {
        const char *a, *b;
        int slips;
    } open[16] = {{a, b, slips}};
    for (size_t count = 1; count--;) {
        a = open[count].a, b = open[count].b, slips = open[count].slips;
        while (*(a += strspn(a, "_- ")) && tolower((unsigned char)*a) == *(b += strspn(b, "_")))
            a++, b++;
        if (!*a && !*b)
            return true;
        bool swapped = *a && *b && a[0] == b[1] && a[1] == b[0];
        const int steps[][2] = {{*a != 0, 0}, {0, *b != 0}, {*a != 0, *b != 0}, {2, 2}};
        for (size_t i = 0; slips && i < COUNT_OF(steps) - !swapped; i++, count++) {
            open[count].a = a + steps[i][0];
            open[count].b = b + steps[i][1];
            open[count].slips = slips - 1;
        }
    }
    return false;
}

bool key_resembles(const char *names, const char *key) {
    for (char name[NAME_SIZE]; name_next(&names, name);)
        if (is_within(key, name, (strlen(name) > 6) + (strlen(name) > 10)))
            return true;
    return false;
}

bool key_set(cJSON *keys, const char *key, cJSON *value, struct error *error) {
    enum { MOST_KEYS = 256 };
    cJSON_DeleteItemFromObjectCaseSensitive(keys, key);
    bool fits = cJSON_GetArraySize(keys) < MOST_KEYS;
    if (fits && cJSON_AddItemToObject(keys, key, value))
        return true;
    cJSON_Delete(value);
    return fits ? fail_memory(error) : fail(error, "it has more than %d settings", MOST_KEYS);
}

double key_number(const cJSON *item) {
    struct error unreported;
    double value;
    if (!item || !item->valuestring)
        return cJSON_GetNumberValue(item);
    return parse_real(item->valuestring, &value, &unreported) ? value : NAN;
}

const cJSON *config_find(const struct config_keys *keys, const char *names) {
    const cJSON *found = NULL;
    for (const cJSON *item = keys->values->child; item; item = item->next)
        found = name_in(names, item->string) ? item : found;
    return found;
}

bool config_blame(const struct config_keys *keys, const cJSON *item) {
    return fail_in(keys->error, "%s", json_text(keys->origins, item->string));
}

void config_warn(const struct config_keys *keys, const cJSON *item, const char *format, ...) {
    struct error warning;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warning.text, sizeof warning.text, format, arguments);
    va_end(arguments);
    if (item)
        error_prefix(&warning, "%s", json_text(keys->origins, item->string));
    if (keys->target->warn)
        keys->target->warn(keys->target->context, warning.text);
}

/* Takes over `value`. */
static bool put(struct config_keys *keys, const char *file, const char *name, const char *key,
                cJSON *value) {
    struct error origin;
    error_set(&origin, "%s: %s", file, name);
    return key_set(keys->values, key, value, keys->error) &&
           key_set(keys->origins, key, cJSON_CreateString(origin.text), keys->error);
}

static bool put_number(struct config_keys *keys, const char *whose, const char *key, double value) {
    return put(keys, whose, key, key, cJSON_CreateNumber(value));
}

/* A list of KEY=VALUE. */
static bool put_all(struct config_keys *keys, const char *whose, const char *settings) {
    for (char key[NAME_SIZE]; name_next(&settings, key);) {
        char *value = strchr(key, '=');
        *value++ = 0;
        if (keys->target->engine && strcmp(key, "samplers") == 0)
            continue; /* --as has chosen another order */
        if (!put(keys, whose, key, key,
                 strchr(value, ';') ? cJSON_CreateStringArray((const char *[]){value}, 1)
                                    : cJSON_CreateString(value)))
            return false;
    }
    return true;
}

static void drop(struct config_keys *keys, const char *key) {
    cJSON_DeleteItemFromObjectCaseSensitive(keys->values, key);
}

/* Whose a file is, and where its keys stand. */

bool config_is_request(const struct config_file *file) {
    bool is_request = names_meet("prompt messages input contents", file->members);
    for (const struct engine_facts *engine = engine_facts; engine->name; engine++)
        is_request |= names_meet(engine->native_signs, file->members);
    return is_request || file->was_sent;
}

static const struct engine_facts *suggested_by(const struct config_file *file) {
    enum place place = file->parts[PART_BODY].place;
    for (const struct engine_facts *engine = engine_facts; engine->name; engine++)
        if (place & IN_REQUEST &&
            (names_meet(engine->request_signs, file->members) ||
             (place & IN_NATIVE && names_meet(engine->native_signs, file->members))))
            return engine;
    return NULL;
}

const struct engine_facts *config_reader(const struct config_file *files, size_t count,
                                         const struct engine_facts *asked) {
    const struct engine_facts *sure = NULL, *suggested = NULL, *model = NULL;
    for (const struct config_file *file = files; file < files + count; file++) {
        for (const struct config_part *part = file->parts; part < file->parts + PART_COUNT; part++)
            sure = part->keys && part->engine ? part->engine : sure;
        suggested = suggested_by(file) ? suggested_by(file) : suggested;
        if (file->parts[PART_BODY].place == IN_GENERATION_CONFIG)
            model = engine_facts_named("transformers");
    }
    for (size_t i = 0; i < count; i++)
        model = config_is_request(&files[i]) ? NULL : model;
    return sure ? sure : asked ? asked : suggested ? suggested : model;
}

/* The engine's next row for the place, or NULL. A `row` of NULL gives the first. */
static const struct engine_keys *next_row(const struct engine_facts *engine, unsigned place,
                                          const struct engine_keys *row) {
    for (row = row ? row + 1 : engine->reads; row < engine->reads + COUNT_OF(engine->reads); row++)
        if (row->places & place)
            return row;
    return NULL;
}

/* One part of a file, as some engine reads it. */
struct reading {
    const struct config_file *file;
    const struct config_part *part;
    const struct engine_facts *engine; /* NULL for a request that any server may have got */
    enum place place;                  /* IN_REQUEST for a bare list of settings */
};

static struct reading reading_of(const struct config_keys *keys, const struct config_file *file,
                                 const struct config_part *part) {
    const struct engine_facts *reader = keys->target->reader;
    struct reading reading = {file, part, part->engine, part->place};
    if (!reading.engine)
        reading.engine = reader && next_row(reader, part->place, NULL) ? reader
                         : part->place & IN_REQUEST                    ? suggested_by(file)
                                                    : engine_facts_named("transformers");
    if (part->place == IN_REQUEST && config_is_request(file))
        reading.place = reading.engine && names_meet(reading.engine->native_signs, file->members)
                            ? IN_NATIVE
                        : names_meet("messages", file->members) ? IN_CHAT
                        : names_meet("input", file->members)    ? IN_RESPONSES
                                                                : IN_COMPLETIONS;
    return reading;
}

/* A bare list of settings may leave the prefix out. */
static bool engine_reads(const struct engine_facts *engine, unsigned place, const char *version,
                         const char *name) {
    for (const struct engine_keys *row = NULL; (row = next_row(engine, place, row));) {
        char key[NAME_SIZE];
        size_t length = row->prefix ? strlen(row->prefix) : 0;
        bool has_prefix = !length || strncmp(name, row->prefix, length) == 0;
        snprintf(key, sizeof key, "%s", has_prefix ? name + length : name);
        for (char *at = key; row->any_case && *at; at++)
            *at = (char)tolower((unsigned char)*at);
        if ((has_prefix || place == IN_REQUEST) && name_in(row->keys, key) &&
            !name_in(row->not_in, version))
            return true;
    }
    return false;
}

/* With no engine, a key counts if some engine has it. OpenAI's client moves the members of
 * extra_body to the top level. */
static bool is_read(const struct reading *reading, const char *version, const char *name,
                    const char *key) {
    if (reading->engine)
        return engine_reads(reading->engine, reading->place, version, name);
    bool in_place = name_in("text.format", name) || !strchr(name, '.') ||
                    (!reading->file->was_sent && name_in("extra_body.*", name));
    return key_is_known(key) &&
           (reading->place == IN_REQUEST ||
            (in_place && !name_in("temp typical top_nsigma dynatemp_exp mirostat_ent mirostat_lr "
                                  "sampl*_seq *_pen",
                                  key)) ||
            name_in("rep_pen", name));
}

static void name_unread(const struct config_keys *keys, const struct reading *reading,
                        const char *who, const char *name, const char *key) {
    const struct engine_facts *engine = reading->engine;
    char hint[2 * NAME_SIZE] = "";
    if (engine && reading->place & IN_REQUEST) {
        for (const struct engine_keys *row = NULL; (row = next_row(engine, reading->place, row));)
            if (name_in(row->keys, key) && strcmp(who, engine->title) == 0)
                snprintf(hint, sizeof hint, "; it reads %s%s", row->prefix ? row->prefix : "", key);
    }
    config_warn(keys, NULL, "%s: %s ignores %s, so it is left out%s", reading->file->name, who,
                name, hint);
}

static bool take_key(struct config_keys *keys, const struct reading *reading, const cJSON *item) {
    const struct engine_facts *engine = reading->engine;
    const struct engine *version = keys->target->engine;
    const char *file = reading->file->name, *name = item->string;
    char key[NAME_SIZE];
    key_without_prefix(name, key);
    if (engine && name_in(engine->preset_flags, name))
        return !cJSON_IsTrue(item) || put_all(keys, file, engine->preset);
    /* A list of settings that is for no engine may have them in any case, and with dashes. */
    for (char *at = key; !engine && reading->place == IN_REQUEST && *at; at++)
        *at = (char)(*at == '-' ? '_' : tolower((unsigned char)*at));
    bool read = is_read(reading, version ? version->name : "", name, key);
    for (char *at = key; read && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    /* An engine's older sampler may lack a setting that its server has always taken. */
    bool lacks = read && version && engine && engine == engine_facts_named(version->name) &&
                 engine->runs && key_flag(key) &&
                 !(version->params & PARAM_BIT(param_named(key_flag(key))));
    if (!read || lacks || !key_is_known(key)) {
        /* Other servers draw a stop id for ignore_eos and go on, which changes no token. */
        bool idle = key_is_off(key, item) || strcmp(name, "ignore_eos") == 0;
        if (!idle && reading->place != IN_ANSWER)
            name_unread(keys, reading,
                        lacks    ? version->name
                        : engine ? engine->title
                                 : "every server that sample knows",
                        name, key);
        return true;
    }
    if (cJSON_IsNull(item))
        return true;
    if (!put(keys, file, name, key, cJSON_Duplicate(item, true)))
        return false;
    return !engine || engine->takes_quoted_numbers || !(reading->place & IN_REQUEST) ||
           !cJSON_IsString(item) || !(key_flag(key) || name_in(SEED_KEYS, key)) ||
           config_fail(keys, config_find(keys, key), "%s takes no number in quotes", engine->title);
}

/* Rules that a list of keys cannot state. */

static bool reader_is(const struct reading *reading, const char *name) {
    return reading->engine && strcmp(reading->engine->name, name) == 0;
}

/* ollama's two kinds of endpoint take the same keys for the prompt, but have other defaults. */
static bool check_endpoint(const struct config_keys *keys, const struct reading *reading) {
    const struct config_file *file = reading->file;
    bool is_open = reader_is(reading, "ollama") && reading->part->place == IN_REQUEST &&
                   reading->place & (IN_CHAT | IN_COMPLETIONS) &&
                   !(reading->place == IN_CHAT && reading->part->keys->child) &&
                   !names_meet("max_tokens max_completion_tokens stream_options", file->members);
    return !is_open ||
           fail(keys->error,
                "%s: ollama samples this request in one way at /api and in another at /v1; give "
                "the curl command, or add \"options\": {} for /api or max_tokens for /v1",
                file->name);
}

/* Without do_sample transformers is greedy, and TGI unless a truncation or a temperature is set. */
static bool apply_do_sample(struct config_keys *keys, const struct reading *reading) {
    static const char sampling_keys[] =
        "temperature top_k top_p min_p typical_p top_h epsilon_cutoff eta_cutoff";
    const struct config_target *target = keys->target;
    const cJSON *item = config_find(keys, "do_sample"), *temp = config_find(keys, "temperature");
    bool is_tgi = reader_is(reading, "tgi") && reading->place == IN_NATIVE;
    bool as_transformers = reader_is(reading, "transformers"), samples = cJSON_IsTrue(item);
    if (item && !cJSON_IsBool(item))
        return config_fail(keys, item, "its value is not true or false");
    if (!item && !is_tgi && !as_transformers)
        return true;
    drop(keys, "do_sample");
    if (is_tgi)
        samples |= (temp && key_number(temp) != 1) || config_find(keys, "top_k top_p typical_p");
    if (samples) {
        drop(keys, "penalty_alpha");
        return !as_transformers || name_in(target->overridden, "temp") || key_number(temp) != 0 ||
               config_fail(keys, temp, "transformers refuses 0 with do_sample");
    }
    while (!name_in(target->others, "temp") && (item = config_find(keys, sampling_keys))) {
        config_warn(keys, item, "%s is greedy without \"do_sample\": true, so this is left out",
                    reading->engine ? reading->engine->title : "the server");
        drop(keys, item->string);
    }
    return put_number(keys, reading->file->name, "temperature", 0);
}

/* TGI's chat endpoint makes a repeat penalty of the presence penalty. */
static bool apply_tgi_penalties(struct config_keys *keys, const char *file) {
    const cJSON *frequency = config_find(keys, "frequency_penalty");
    double presence = key_number(config_find(keys, "presence_penalty"));
    if (frequency && key_number(frequency) != 0)
        return config_fail(keys, frequency,
                           "TGI divides this by the length of the text, which sample cannot do");
    if (isnan(presence))
        return true;
    drop(keys, "presence_penalty");
    return put_number(keys, file, "repetition_penalty", presence + 2);
}

/* mlx-lm has a window for each penalty. A window of 0 is the whole text, and a penalty of 0 is off.
 */
static bool apply_mlx_windows(struct config_keys *keys) {
    static const char *const names[][2] = {{"repetition_penalty", "repetition_context_size"},
                                           {"presence_penalty", "presence_context_size"},
                                           {"frequency_penalty", "frequency_context_size"}};
    struct settings own;
    engine_preset(engine_newest(mlx_lm_versions), &own);
    bool ok = true;
    double shared = own.value[PARAM_REPEAT_LAST_N];
    for (size_t i = 0; ok && i < COUNT_OF(names); i++) {
        const cJSON *item = config_find(keys, names[i][1]);
        double window = item ? key_number(item) : own.value[PARAM_REPEAT_LAST_N];
        if (key_number(config_find(keys, names[i][0])) == 0)
            drop(keys, names[i][0]);
        if (i > 0 && (window == shared || !config_find(keys, names[i][0])))
            drop(keys, names[i][1]);
        else if (item ? window == 0 : i > 0)
            ok = put_number(keys, "mlx-lm", names[i][1], window == 0 ? -1 : window);
        shared = i == 0 ? window : shared;
    }
    return ok;
}

static bool apply_last_rules(struct config_keys *keys, bool runs_llama_cpp) {
    const struct config_target *target = keys->target;
    const cJSON *presets = config_find(keys, "models_preset");
    if (presets && !(keys->places & IN_MODEL_SETTINGS))
        return config_fail(keys, presets,
                           "the settings are in that file; give it first, in another --config");
    if (config_find(keys, "min_new_tokens") || name_in(target->overridden, "min-tokens") ||
        key_number(config_find(keys, "min_length")) == 1)
        drop(keys, "min_length");
    if (keys->as_llama_cpp && key_number(config_find(keys, "dry_base")) < 1)
        drop(keys, "dry_base");
    if (target->for_header && key_number(config_find(keys, "top_k")) == 40)
        drop(keys, "top_k");
    /* Builds that take -1 look back over their whole context. Later ones need a number. */
    if (runs_llama_cpp && keys->defaults.value[PARAM_DRY_LAST_N] > 0 &&
        key_number(config_find(keys, "dry_penalty_last_n")) == -1 &&
        !put_number(keys, "llama.cpp", "dry_penalty_last_n", HISTORY_LIMIT))
        return false;
    const cJSON *window = config_find(keys, "repeat_last_n");
    if (!runs_llama_cpp || keys->places & (IN_COMMAND | IN_LOG) || key_number(window) != -1 ||
        name_in(target->overridden, "repeat-last-n"))
        return true;
    if (target->engine && name_in("ollama@2026-06", target->engine->name))
        return config_fail(keys, window,
                           "-1 turns the penalties off in ollama 0.24, and is the whole context "
                           "from 0.30 on; give --repeat-last-n");
    /* The server looks back over its whole context, where llama-completion turns them off. */
    return put_number(keys, "llama-server", "repeat_last_n", HISTORY_LIMIT);
}

/* An engine that hands requests on sends its own defaults with them. */
static bool put_defaults_of(struct config_keys *keys, const struct engine_facts *engine) {
    static const char *const names[] = {"temperature", "top_k", "top_p", "min_p", "repeat_penalty"};
    struct settings own;
    settings_init(&own);
    bool ok = settings_apply(&own, "as", engine->name, keys->error);
    for (size_t i = 0; ok && i < COUNT_OF(names); i++) {
        enum param param = param_named(key_flag(names[i]));
        ok = own.value[param] == keys->defaults.value[param] ||
             put_number(keys, engine->title, names[i], own.value[param]);
    }
    return ok;
}

static bool take_part(struct config_keys *keys, const struct reading *reading) {
    const char *file = reading->file->name;
    if (!check_endpoint(keys, reading))
        return false;
    keys->places |= reading->place;
    keys->as_llama_cpp |= reader_is(reading, "llama.cpp");
    keys->clamps |= keys->as_llama_cpp || reader_is(reading, "ollama");
    if (reading->engine && reading->place != IN_REQUEST) {
        for (const struct engine_keys *row = NULL;
             (row = next_row(reading->engine, reading->place, row));)
            if (!put_all(keys, reading->engine->title, row->defaults))
                return false;
    }
    for (const cJSON *item = reading->part->keys->child; item; item = item->next)
        if (!take_key(keys, reading, item))
            return false;
    return apply_do_sample(keys, reading) &&
           (!reader_is(reading, "tgi") || apply_tgi_penalties(keys, file));
}

/* Whether the server's command, or the request's endpoint, sets the model's defaults aside. */
static bool skips_model(const struct config_keys *keys, const struct config_file *files,
                        size_t count) {
    bool skips = false;
    for (const struct config_file *file = files; file < files + count; file++) {
        struct reading reading = reading_of(keys, file, &file->parts[PART_BODY]);
        skips |= file->skips_model;
        if (reading.engine && reading.place != IN_REQUEST) {
            for (const struct engine_keys *row = NULL;
                 (row = next_row(reading.engine, reading.place, row));)
                skips |= row->skips_model;
        }
    }
    return skips;
}

bool config_keys_merge(struct config_keys *keys, const struct config_file *files, size_t count) {
    const struct engine_facts *reader = keys->target->reader;
    const struct engine *engine = keys->target->engine;
    bool runs_llama_cpp =
        engine ? engine_runs_llama_cpp(engine) : reader == engine_facts_named("llama.cpp");
    keys->as_llama_cpp = runs_llama_cpp;
    engine_preset(engine, &keys->defaults);
    if (engine && reader && reader->runs && engine_is(engine, reader->runs) &&
        !put_defaults_of(keys, reader))
        return false;
    for (const struct config_file *file = files; file < files + count; file++) {
        if (*file->stray)
            config_warn(
                keys, NULL,
                "%s: the flag for %s is in no engine's command, so the flags there are left out",
                file->name, file->stray);
        for (int index = 0; index < PART_COUNT; index++) {
            if (!file->parts[index].keys)
                continue;
            struct reading reading = reading_of(keys, file, &file->parts[index]);
            bool is_model = index == PART_BODY && reading.place == IN_GENERATION_CONFIG;
            if (is_model && !reader && !name_in(keys->target->overridden, "as"))
                return fail(keys->error,
                            "%s: servers take different keys from it; name the server with --as",
                            file->name);
            if (is_model && skips_model(keys, files, count))
                config_warn(keys, NULL, "%s: %s does not use it here, so it is left out",
                            file->name, reading.engine->title);
            else if (!take_part(keys, &reading))
                return false;
        }
    }
    return (reader != engine_facts_named("mlx-lm") || apply_mlx_windows(keys)) &&
           apply_last_rules(keys, runs_llama_cpp);
}
