/* A runner for `sample --exec`: any GGUF that libllama loads. It writes a row of logits to stdout,
 * reads the chosen id from stdin, and so on until its input ends or the context is full. Where
 * llama-completion has a default, this has the same. See sample-runners(7). */
#include <cjson/cJSON.h>
#include <err.h>
#include <getopt.h>
#include <gguf.h>
#include <llama.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: run_llama -m MODEL.gguf [OPTION]...   (through sample --exec)\n"
    "  -p, --prompt TEXT      the text to continue\n"
    "  -f, --file FILE        a file that holds the prompt\n"
    "      --prompt-ids IDS   the prompt as ids, such as 1,2,3\n"
    "      --no-escape        leave \\n, \\t and the like in the prompt as they are\n"
    "      --chat             send the prompt as a user's message\n"
    "  -c, --ctx-size N       tokens of context (default: the model's)\n"
    "  -t, --threads N        (default: 4, or the processors if they are fewer)\n"
    "      --gpu-layers N     (default: all)\n"
    "      --flash-attn MODE  on, off or auto (the default)\n"
    "  -v, --verbose          show libllama's whole log\n";

struct options {
    const char *model;
    char *prompt;
    bool prompt_is_ids, escape, chat, verbose;
    struct llama_model_params model_params;
    struct llama_context_params context_params;
};

struct tokens {
    llama_token *ids;
    int32_t count;
};

static void *allocated(void *memory) {
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

static int32_t parse_number(const char *text, long low, long high, const char *what) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < low || value > high)
        errx(EXIT_FAILURE, "'%s' is not %s from %ld to %ld", text, what, low, high);
    return (int32_t)value;
}

static enum llama_flash_attn_type parse_flash_attention(const char *mode) {
    if (strcmp(mode, "on") == 0)
        return LLAMA_FLASH_ATTN_TYPE_ENABLED;
    if (strcmp(mode, "off") == 0)
        return LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (strcmp(mode, "auto") != 0)
        errx(EXIT_FAILURE, "--flash-attn takes on, off or auto, not '%s'", mode);
    return LLAMA_FLASH_ATTN_TYPE_AUTO;
}

/* Like llama-completion, drops one last newline. */
static char *read_prompt(const char *path) {
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (!file || ferror(file))
        err(EXIT_FAILURE, "%s", path);
    fclose(file);
    if (length <= 0 || text[length - 1] == '\0')
        errx(EXIT_FAILURE, "%s: the prompt is empty, or not UTF-8 text", path);
    if (text[length - 1] == '\n')
        text[length - 1] = '\0';
    return text;
}

static struct options default_options(void) {
    struct options options = {
        .prompt = allocated(strdup("")),
        .escape = true,
        .model_params = llama_model_default_params(),
        .context_params = llama_context_default_params(),
    };
    struct llama_context_params *context = &options.context_params;
    long processors = sysconf(_SC_NPROCESSORS_ONLN);
    if (processors > 0 && processors < context->n_threads)
        context->n_threads = (int32_t)processors;
    context->n_ctx = 0;
    context->swa_full = false;
    return options;
}

static struct options parse_options(int argc, char **argv) {
    static const struct option names[] = {
        {"model", required_argument, NULL, 'm'},
        {"prompt", required_argument, NULL, 'p'},
        {"file", required_argument, NULL, 'f'},
        {"prompt-ids", required_argument, NULL, 'I'},
        {"no-escape", no_argument, NULL, 'E'},
        {"chat", no_argument, NULL, 'C'},
        {"ctx-size", required_argument, NULL, 'c'},
        {"threads", required_argument, NULL, 't'},
        {"gpu-layers", required_argument, NULL, 'G'},
        {"flash-attn", required_argument, NULL, 'A'},
        {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = default_options();
    struct llama_context_params *context = &options.context_params;
    for (int option; (option = getopt_long(argc, argv, "m:p:f:c:t:vh", names, NULL)) != -1;) {
        switch (option) {
        case 'm':
            options.model = optarg;
            break;
        case 'p':
        case 'f':
        case 'I':
            options.prompt_is_ids = option == 'I';
            free(options.prompt);
            options.prompt = option == 'f' ? read_prompt(optarg) : allocated(strdup(optarg));
            break;
        case 'E':
            options.escape = false;
            break;
        case 'C':
            options.chat = true;
            break;
        case 'c':
            context->n_ctx = (uint32_t)parse_number(optarg, 0, INT32_MAX, "a context size");
            break;
        case 't':
            context->n_threads = parse_number(optarg, 1, GGML_MAX_N_THREADS, "a thread count");
            break;
        case 'G':
            options.model_params.n_gpu_layers =
                parse_number(optarg, -1, INT32_MAX, "a layer count");
            break;
        case 'A':
            context->flash_attn_type = parse_flash_attention(optarg);
            break;
        case 'v':
            options.verbose = true;
            break;
        default:
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? EXIT_SUCCESS : EXIT_FAILURE);
        }
    }
    if (optind < argc)
        errx(EXIT_FAILURE, "unexpected '%s': a prompt needs -p, and quotes", argv[optind]);
    if (!options.model)
        errx(EXIT_FAILURE, "no model: give -m MODEL.gguf");
    if (options.chat && options.prompt_is_ids)
        errx(EXIT_FAILURE, "--chat needs text: --prompt-ids are used as they are");
    context->n_threads_batch = context->n_threads;
    return options;
}

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

static void unescape(char *text) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    char *out = text;
    for (; *text; text++) {
        const char *letter = *text == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        if (letter) {
            *out++ = meanings[letter - letters];
            text++;
        } else if (strncmp(text, "\\x", 2) == 0 && strspn(text + 2, "0123456789abcdefABCDEF") > 1) {
            char digits[] = {text[2], text[3], '\0'};
            *out++ = (char)strtol(digits, NULL, 16);
            text += 3;
        } else {
            *out++ = *text;
        }
    }
    *out = '\0';
}

static char *as_chat(const struct llama_model *model, const char *text) {
    const char *form = llama_model_chat_template(model, NULL);
    struct llama_chat_message message = {"user", text};
    int32_t length = form ? llama_chat_apply_template(form, &message, 1, true, NULL, 0) : -1;
    if (length < 0)
        errx(EXIT_FAILURE, "--chat: the model has no chat template that libllama knows");
    char *chat = allocated(calloc((size_t)length + 1, 1));
    llama_chat_apply_template(form, &message, 1, true, chat, length);
    return chat;
}

static struct tokens tokenize(const struct llama_vocab *vocab, const char *text) {
    int32_t length = (int32_t)strlen(text);
    int32_t count = -llama_tokenize(vocab, text, length, NULL, 0, true, true);
    if (count <= 0)
        errx(EXIT_FAILURE, "this model needs a prompt: give -p");
    struct tokens prompt = {allocated(calloc((size_t)count, sizeof *prompt.ids)), count};
    llama_tokenize(vocab, text, length, prompt.ids, count, true, true);
    return prompt;
}

static struct tokens parse_ids(const struct llama_vocab *vocab, char *text) {
    static const char separators[] = ", \t\r\n[]";
    struct tokens prompt = {allocated(calloc(strlen(text) + 1, sizeof *prompt.ids)), 0};
    for (char *word = strtok(text, separators); word; word = strtok(NULL, separators))
        prompt.ids[prompt.count++] =
            parse_number(word, 0, llama_vocab_n_tokens(vocab) - 1, "an id");
    if (prompt.count == 0)
        errx(EXIT_FAILURE, "--prompt-ids needs a list of ids, such as 1,2,3");
    return prompt;
}

/* The ids that the GGUF bans. They are read from the file, since b9222 has no function for them. */
static struct tokens read_suppressed(const char *path, int32_t vocab_size) {
    static const char name[] = "tokenizer.ggml.suppress_tokens";
    struct gguf_context *file =
        gguf_init_from_file(path, (struct gguf_init_params){.no_alloc = true});
    if (!file)
        errx(EXIT_FAILURE, "cannot load %s", path);
    int64_t key = gguf_find_key(file, name);
    if (key >= 0 && (gguf_get_kv_type(file, key) != GGUF_TYPE_ARRAY ||
                     gguf_get_arr_type(file, key) != GGUF_TYPE_INT32))
        errx(EXIT_FAILURE, "%s: %s is not a list of int32", path, name);
    size_t count = key < 0 ? 0 : gguf_get_arr_n(file, key);
    const int32_t *ids = count ? gguf_get_arr_data(file, key) : NULL;
    struct tokens suppressed = {allocated(calloc(count + 1, sizeof *suppressed.ids)), 0};
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= 0 && ids[i] < vocab_size)
            suppressed.ids[suppressed.count++] = ids[i];
    gguf_free(file);
    return suppressed;
}

/* Applies a sampler to `count` equal logits, at most 4. */
static llama_token_data_array try_sampler(struct llama_sampler *sampler, size_t count) {
    static llama_token_data equal[4];
    llama_token_data_array array = {equal, count, -1, false};
    llama_sampler_apply(sampler, &array);
    return array;
}

/* The name for --as that samples as this llama.cpp does. libllama does not tell its build, so its
 * samplers are tried for the changes that sample-engines(7) lists. */
static const char *engine_name(void) {
    struct llama_sampler *sigma = llama_sampler_init_top_n_sigma(1);
    struct llama_sampler *used = llama_sampler_init_dist(0), *fresh = llama_sampler_init_dist(0);
    try_sampler(used, 1);
    bool draws_alone = try_sampler(used, 4).selected != try_sampler(fresh, 4).selected;
    bool sigma_sorts = try_sampler(sigma, 2).sorted;
    llama_sampler_free(sigma);
    llama_sampler_free(used);
    llama_sampler_free(fresh);
    if (!draws_alone)
        return sigma_sorts ? "llama.cpp" : "llama.cpp@2026-07";
#ifdef LLAMA_DRY_MAX_SEQ_BREAKERS
    return "llama.cpp@2026-12";
#else
    return "llama.cpp@2026-10";
#endif
}

/* The model's own sampling defaults, as the flags that set them. */
static void add_sampling_flags(cJSON *args, const struct llama_model *model) {
    static const char *const flags[] = {
        [LLAMA_MODEL_META_KEY_SAMPLING_SEQUENCE] = "--samplers",
        [LLAMA_MODEL_META_KEY_SAMPLING_TOP_K] = "--top-k",
        [LLAMA_MODEL_META_KEY_SAMPLING_TOP_P] = "--top-p",
        [LLAMA_MODEL_META_KEY_SAMPLING_MIN_P] = "--min-p",
        [LLAMA_MODEL_META_KEY_SAMPLING_XTC_PROBABILITY] = "--xtc-probability",
        [LLAMA_MODEL_META_KEY_SAMPLING_XTC_THRESHOLD] = "--xtc-threshold",
        [LLAMA_MODEL_META_KEY_SAMPLING_TEMP] = "--temp",
        [LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_LAST_N] = "--repeat-last-n",
        [LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_REPEAT] = "--repeat-penalty",
        [LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT] = "--mirostat",
        [LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_TAU] = "--mirostat-ent",
        [LLAMA_MODEL_META_KEY_SAMPLING_MIROSTAT_ETA] = "--mirostat-lr",
    };
    for (size_t key = 0; key < sizeof flags / sizeof *flags; key++) {
        const char *name = llama_model_meta_key_str((enum llama_model_meta_key)key);
        char value[512];
        if (llama_model_meta_val_str(model, name, value, sizeof value) > 0) {
            cJSON_AddItemToArray(args, allocated(cJSON_CreateString(flags[key])));
            cJSON_AddItemToArray(args, allocated(cJSON_CreateString(value)));
        }
    }
}

static void write_header(const struct llama_model *model, const char *path, struct tokens prompt) {
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    cJSON *header = allocated(cJSON_CreateObject());
    cJSON_AddNumberToObject(header, "vocab_size", llama_vocab_n_tokens(vocab));
    cJSON_AddItemToObject(header, "prompt",
                          allocated(cJSON_CreateIntArray(prompt.ids, prompt.count)));
    cJSON *stop = allocated(cJSON_AddArrayToObject(header, "stop"));
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++)
        if (llama_vocab_is_eog(vocab, token))
            cJSON_AddItemToArray(stop, allocated(cJSON_CreateNumber(token)));
    add_sampling_flags(allocated(cJSON_AddArrayToObject(header, "args")), model);
    const char *slash = strrchr(path, '/');
    cJSON *meta = allocated(cJSON_AddObjectToObject(header, "meta"));
    cJSON_AddStringToObject(meta, "model", slash ? slash + 1 : path);
    cJSON_AddStringToObject(meta, "engine", engine_name());
    char *line = allocated(cJSON_PrintUnformatted(header));
    printf("LOGITS/1 %s\n", line);
    cJSON_free(line);
    cJSON_Delete(header);
}

/* llama.h has no version number. This one rose with the release that deprecated llama_decode. */
#if LLAMA_SESSION_VERSION >= 11
static bool evaluate(struct llama_context *context, llama_token *ids, int32_t count) {
    struct llama_batch_ext *batch = allocated(llama_batch_ext_init(context));
    llama_pos position = llama_memory_seq_pos_max(llama_get_memory(context), 0) + 1;
    bool ok = true;
    for (int32_t i = 0; ok && i < count; i++, position++)
        ok = llama_batch_ext_add_token(batch, 0, ids[i]) == i &&
             llama_batch_ext_set_pos(batch, i, &position);
    ok = ok && llama_batch_ext_set_output_logits(batch, count - 1, true) &&
         llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
    llama_batch_ext_free(batch);
    return ok;
}
#else
static bool evaluate(struct llama_context *context, llama_token *ids, int32_t count) {
    return llama_decode(context, llama_batch_get_one(ids, count)) == 0;
}
#endif

static void feed(struct llama_context *context, llama_token *ids, int32_t count) {
    int32_t batch = (int32_t)llama_n_batch(context);
    for (; count > batch; ids += batch, count -= batch)
        if (!evaluate(context, ids, batch))
            errx(EXIT_FAILURE, "libllama could not evaluate the prompt");
    if (!evaluate(context, ids, count))
        errx(EXIT_FAILURE, "libllama could not evaluate a token");
}

static void generate(struct llama_context *context, int32_t vocab_size, uint32_t used,
                     struct tokens suppressed) {
    for (;; used++) {
        float *logits = llama_get_logits_ith(context, -1);
        for (int32_t i = 0; i < suppressed.count; i++)
            logits[suppressed.ids[i]] = -INFINITY;
        fwrite(logits, sizeof(float), (size_t)vocab_size, stdout);
        if (fflush(stdout) != 0 || ferror(stdout))
            err(EXIT_FAILURE, "cannot write a row");
        char line[64];
        if (!fgets(line, sizeof line, stdin))
            return;
        line[strcspn(line, "\r\n")] = '\0';
        llama_token token = parse_number(line, 0, vocab_size - 1, "an id");
        if (used + 1 >= llama_n_ctx(context)) {
            warnx("the context of %u tokens is full", llama_n_ctx(context));
            return;
        }
        feed(context, &token, 1);
    }
}

int main(int argc, char **argv) {
    struct options options = parse_options(argc, argv);
    if (isatty(STDOUT_FILENO))
        errx(EXIT_FAILURE, "the output is binary: run this through sample --exec");
    if (!options.verbose)
        llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(options.model, options.model_params);
    if (!model)
        errx(EXIT_FAILURE, "cannot load %s", options.model);
    if (llama_model_has_encoder(model))
        errx(EXIT_FAILURE, "%s has an encoder; run_transformers.py runs those", options.model);
    struct llama_context *context = llama_init_from_model(model, options.context_params);
    if (!context)
        errx(EXIT_FAILURE, "cannot make the context; a smaller --ctx-size may fit");

    if (options.escape)
        unescape(options.prompt);
    char *chat = options.chat ? as_chat(model, options.prompt) : NULL;
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    struct tokens prompt = options.prompt_is_ids ? parse_ids(vocab, options.prompt)
                                                 : tokenize(vocab, chat ? chat : options.prompt);
    if ((uint32_t)prompt.count >= llama_n_ctx(context))
        errx(EXIT_FAILURE, "the prompt has %d tokens, but the context holds %u; see --ctx-size",
             prompt.count, llama_n_ctx(context));

    struct tokens suppressed = read_suppressed(options.model, llama_vocab_n_tokens(vocab));
    write_header(model, options.model, prompt);
    fflush(stdout); /* now, so that the prompt's time is not taken for loading */
    feed(context, prompt.ids, prompt.count);
    generate(context, llama_vocab_n_tokens(vocab), (uint32_t)prompt.count, suppressed);

    free(suppressed.ids);
    free(prompt.ids);
    free(chat);
    free(options.prompt);
    llama_free(context);
    llama_model_free(model);
    llama_backend_free();
    return EXIT_SUCCESS;
}
