/* A runner for `sample --exec`: any GGUF that libllama loads. It writes a row of logits to stdout,
 * reads the chosen id from stdin, and so on until its input ends or the context is full. It can
 * also go back, take a new prompt, evaluate several texts in a batch, or score a text. Where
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
    "      --system TEXT      a system message, which comes first; implies --chat\n"
    "      --messages FILE    a JSON file of messages; implies --chat\n"
    "      --score FILE       write a dump of this text file's tokens\n"
    "  -c, --ctx-size N       tokens of context (default: the model's)\n"
    "  -t, --threads N        (default: 4, or the processors if they are fewer)\n"
    "      --gpu-layers N     (default: all)\n"
    "      --flash-attn MODE  on, off or auto (the default)\n"
    "  -v, --verbose          show libllama's whole log\n";

struct options {
    const char *model, *score;
    char *prompt, *system;
    cJSON *messages; /* or NULL */
    bool prompt_is_ids, escape, chat, verbose;
    struct llama_model_params model_params;
    struct llama_context_params context_params;
};

struct tokens {
    llama_token *ids;
    int32_t count;
};

/* One of the texts of a batch. Its tokens begin with its prompt. */
struct sequence {
    struct tokens tokens;
    int32_t prompt_count;
};

/* A token to evaluate. */
struct entry {
    llama_token id;
    llama_seq_id sequence;
    llama_pos position;
    bool has_row;
};

enum { MOST_SEQUENCES = 256 };

struct runner {
    const struct options *options;
    struct llama_model *model;
    const struct llama_vocab *vocab;
    int32_t vocab_size;
    struct llama_context *context;
    int32_t context_size; /* of one text */
    struct tokens suppressed, prompt;
    struct tokens sent; /* after the prompt; it has room for a whole context */

    struct sequence sequences[MOST_SEQUENCES];
    int32_t sequence_count; /* 0 without batches */
    llama_seq_id prompted;  /* the sequence that gets the next prompt */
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

static char *read_file(const char *path) {
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (!file || ferror(file))
        err(EXIT_FAILURE, "%s", path);
    fclose(file);
    if (length <= 0 || text[length - 1] == '\0')
        errx(EXIT_FAILURE, "%s: the file is empty, or not UTF-8 text", path);
    return text;
}

/* Like llama-completion, drops one last newline. */
static char *read_prompt(const char *path) {
    char *text = read_file(path), *last = text + strlen(text) - 1;
    if (*last == '\n')
        *last = '\0';
    return text;
}

/* As Python reads a text: without a byte order mark, and with one kind of newline. */
static char *read_text(const char *path) {
    char *text = read_file(path), *out = text;
    for (const char *at = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0); *at; at++)
        if (*at != '\r')
            *out++ = *at;
        else if (at[1] != '\n')
            *out++ = '\n';
    *out = '\0';
    return text;
}

static const char *string_at(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

/* A list of messages, or a request that has one. `path` says where it is from. */
static cJSON *parse_messages(const char *text, const char *path) {
    cJSON *list = cJSON_ParseWithOpts(text, NULL, true), *root = list;
    if (!root)
        errx(EXIT_FAILURE, "%s is not JSON", path);
    if (cJSON_IsObject(root)) {
        list = cJSON_DetachItemFromObjectCaseSensitive(root, "messages");
        cJSON_Delete(root);
    }
    const cJSON *message = cJSON_GetArrayItem(list, 0);
    while (string_at(message, "role") && string_at(message, "content"))
        message = message->next;
    if (!cJSON_IsArray(list) || message)
        errx(EXIT_FAILURE,
             "%s must hold a list of messages, each with \"role\" and \"content\" texts", path);
    return list;
}

static cJSON *read_messages(const char *path) {
    char *text = read_text(path);
    cJSON *list = parse_messages(text, path);
    free(text);
    return list;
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
        {"m", required_argument, NULL, 'm'}, /* else --messages would make it ambiguous */
        {"prompt", required_argument, NULL, 'p'},
        {"file", required_argument, NULL, 'f'},
        {"prompt-ids", required_argument, NULL, 'I'},
        {"no-escape", no_argument, NULL, 'E'},
        {"chat", no_argument, NULL, 'C'},
        {"system", required_argument, NULL, 'S'},
        {"messages", required_argument, NULL, 'M'},
        {"score", required_argument, NULL, 'R'},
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
        case 'S':
            options.system = optarg;
            break;
        case 'M':
            cJSON_Delete(options.messages);
            options.messages = read_messages(optarg);
            break;
        case 'R':
            options.score = optarg;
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
    options.chat |= options.system || options.messages;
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

static void add_messages(struct llama_chat_message *messages, size_t *count, const cJSON *list) {
    for (const cJSON *item = cJSON_GetArrayItem(list, 0); item; item = item->next)
        messages[(*count)++] =
            (struct llama_chat_message){string_at(item, "role"), string_at(item, "content")};
}

/* `later` is more messages, or NULL. */
static char *as_chat(const struct runner *runner, const cJSON *later, const char *text) {
    const struct options *options = runner->options;
    size_t earlier =
               (size_t)cJSON_GetArraySize(options->messages) + (size_t)cJSON_GetArraySize(later),
           count = 0;
    struct llama_chat_message *messages = allocated(calloc(earlier + 2, sizeof *messages));
    if (options->system)
        messages[count++] = (struct llama_chat_message){"system", options->system};
    add_messages(messages, &count, options->messages);
    add_messages(messages, &count, later);
    if (*text || !earlier)
        messages[count++] = (struct llama_chat_message){"user", text};
    const char *form = llama_model_chat_template(runner->model, NULL);
    int32_t length = form ? llama_chat_apply_template(form, messages, count, true, NULL, 0) : -1;
    if (length < 0)
        errx(EXIT_FAILURE, "--chat: the model has no chat template that libllama knows");
    char *chat = allocated(calloc((size_t)length + 1, 1));
    llama_chat_apply_template(form, messages, count, true, chat, length);
    free(messages);
    return chat;
}

static struct tokens tokenize(const struct llama_vocab *vocab, const char *text, bool add_bos) {
    int32_t length = (int32_t)strlen(text);
    int32_t count = -llama_tokenize(vocab, text, length, NULL, 0, add_bos, true);
    struct tokens tokens = {allocated(calloc((size_t)count + 1, sizeof *tokens.ids)), count};
    llama_tokenize(vocab, text, length, tokens.ids, count, add_bos, true);
    return tokens;
}

static struct tokens encode_prompt(const struct runner *runner, char *text) {
    if (runner->options->escape)
        unescape(text);
    char *chat = runner->options->chat ? as_chat(runner, NULL, text) : NULL;
    struct tokens prompt = tokenize(runner->vocab, chat ? chat : text, true);
    free(chat);
    if (prompt.count == 0)
        errx(EXIT_FAILURE, "this model needs a prompt: give -p");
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
        return sigma_sorts ? "llama.cpp@2026-05" : "llama.cpp@2026-07";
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

static int32_t max_rows(const struct runner *runner) {
    return runner->context_size - runner->prompt.count;
}

/* `scored` is the number of rows that follow with their tokens, or 0 for the protocol. */
static void write_header(const struct runner *runner, int32_t scored) {
    static const char *const requests[] = {"back", "prompt", "text", "messages", "batch"};
    const char *path = runner->options->model, *slash = strrchr(path, '/');
    struct tokens prompt = runner->prompt;
    cJSON *header = allocated(cJSON_CreateObject());
    cJSON_AddNumberToObject(header, "vocab_size", runner->vocab_size);
    if (prompt.count)
        cJSON_AddItemToObject(header, "prompt",
                              allocated(cJSON_CreateIntArray(prompt.ids, prompt.count)));
    cJSON *stop = allocated(cJSON_AddArrayToObject(header, "stop"));
    for (llama_token token = 0; token < runner->vocab_size; token++)
        if (llama_vocab_is_eog(runner->vocab, token))
            cJSON_AddItemToArray(stop, allocated(cJSON_CreateNumber(token)));
    if (scored) {
        cJSON_AddTrueToObject(header, "tokens");
        cJSON_AddNumberToObject(header, "rows", scored);
    } else {
        add_sampling_flags(allocated(cJSON_AddArrayToObject(header, "args")), runner->model);
        cJSON_AddItemToObject(
            header, "requests",
            allocated(cJSON_CreateStringArray(requests, runner->sequence_count ? 5 : 4)));
        cJSON_AddNumberToObject(header, "max_rows", max_rows(runner));
        cJSON_AddStringToObject(header, "vocab_path", path);
    }
    cJSON *meta = allocated(cJSON_AddObjectToObject(header, "meta"));
    cJSON_AddStringToObject(meta, "model", slash ? slash + 1 : path);
    cJSON_AddStringToObject(meta, "engine", engine_name());
    char *line = allocated(cJSON_PrintUnformatted(header));
    printf("LOGITS/1 %s\n", line);
    fflush(stdout); /* now, so that the prompt's time is not taken for loading */
    cJSON_free(line);
    cJSON_Delete(header);
}

/* llama.h has no version number. This one rose with the release that deprecated llama_decode. */
#if LLAMA_SESSION_VERSION >= 11
static bool evaluate(struct llama_context *context, const struct entry *entries, int32_t count) {
    struct llama_batch_ext *batch = allocated(llama_batch_ext_init(context));
    bool ok = true;
    for (int32_t i = 0; ok && i < count; i++) {
        llama_pos position = entries[i].position;
        ok = llama_batch_ext_add_token(batch, entries[i].sequence, entries[i].id) == i &&
             llama_batch_ext_set_pos(batch, i, &position) &&
             llama_batch_ext_set_output_logits(batch, i, entries[i].has_row);
    }
    ok = ok && llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
    llama_batch_ext_free(batch);
    return ok;
}
#else
static bool evaluate(struct llama_context *context, const struct entry *entries, int32_t count) {
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    for (int32_t i = 0; i < count; i++) {
        batch.token[i] = entries[i].id;
        batch.pos[i] = entries[i].position;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = entries[i].sequence;
        batch.logits[i] = (int8_t)entries[i].has_row;
    }
    batch.n_tokens = count;
    bool ok = llama_decode(context, batch) == 0;
    llama_batch_free(batch);
    return ok;
}
#endif

/* Appends tokens to a sequence. */
static void feed(struct llama_context *context, llama_seq_id sequence, const llama_token *ids,
                 int32_t count) {
    llama_pos position = llama_memory_seq_pos_max(llama_get_memory(context), sequence) + 1;
    int32_t most = (int32_t)llama_n_batch(context);
    struct entry *entries = allocated(calloc((size_t)most, sizeof *entries));
    for (int32_t size; count > 0; ids += size, count -= size) {
        size = count < most ? count : most;
        for (int32_t i = 0; i < size; i++)
            entries[i] = (struct entry){ids[i], sequence, position++, i + 1 == size};
        if (!evaluate(context, entries, size))
            errx(EXIT_FAILURE, "libllama could not evaluate a token");
    }
    free(entries);
}

/* The sequences of a batch share one cache, in which a copy costs nothing. */

static void make_context(struct runner *runner, uint32_t size) {
    struct llama_context_params params = runner->options->context_params;
    params.n_ctx = size;
    if (runner->sequence_count) {
        params.n_seq_max = (uint32_t)runner->sequence_count;
        params.kv_unified = params.swa_full = true;
    }
    if (!(runner->context = llama_init_from_model(runner->model, params)))
        errx(EXIT_FAILURE, "cannot make the context; a smaller --ctx-size may fit");
}

/* The cache starts with room for one whole text. If the texts outgrow it together, they are
 * evaluated again in a larger one. */
static void make_room(struct runner *runner, int64_t needed) {
    for (int32_t i = 0; i < runner->sequence_count; i++)
        needed += runner->sequences[i].tokens.count;
    if (needed <= llama_n_ctx(runner->context))
        return;
    llama_free(runner->context);
    make_context(runner, (uint32_t)(2 * needed));
    for (int32_t i = 0; i < runner->sequence_count; i++)
        feed(runner->context, i, runner->sequences[i].tokens.ids,
             runner->sequences[i].tokens.count);
}

static void cut_sequence(struct runner *runner, llama_seq_id number, int32_t count) {
    struct tokens *tokens = &runner->sequences[number].tokens;
    if (count < tokens->count)
        llama_memory_seq_rm(llama_get_memory(runner->context), number, count, -1);
    tokens->count = count;
}

static void add_tokens(struct tokens *tokens, const llama_token *ids, int32_t count) {
    tokens->ids = allocated(realloc(tokens->ids, (size_t)(tokens->count + count) * sizeof *ids));
    memcpy(tokens->ids + tokens->count, ids, (size_t)count * sizeof *ids);
    tokens->count += count;
}

/* Takes the ids. */
static void set_prompt(struct runner *runner, struct tokens prompt) {
    free(runner->prompt.ids);
    runner->prompt = prompt;
    if (max_rows(runner) <= 0)
        errx(EXIT_FAILURE, "the prompt has %d tokens, but the context holds %d; see --ctx-size",
             prompt.count, runner->context_size);
}

static void evaluate_prompt(struct runner *runner) {
    struct sequence *sequence = &runner->sequences[runner->prompted];
    if (runner->sequence_count) {
        cut_sequence(runner, runner->prompted, 0);
        make_room(runner, runner->prompt.count);
        add_tokens(&sequence->tokens, runner->prompt.ids, runner->prompt.count);
        sequence->prompt_count = runner->prompt.count;
    } else {
        llama_memory_clear(llama_get_memory(runner->context), false);
    }
    feed(runner->context, runner->prompted, runner->prompt.ids, runner->prompt.count);
    runner->sent.count = 0;
}

static void evaluate_token(struct runner *runner, llama_token token) {
    runner->sent.ids[runner->sent.count++] = token;
    feed(runner->context, 0, &token, 1);
}

static bool has_state(const struct llama_model *model) {
    return llama_model_is_recurrent(model) || llama_model_is_hybrid(model);
}

/* A recurrent state cannot be cut, and a sliding window forgets what it has passed. Those are
 * filled again a token at a time, since one batch would round otherwise than a fresh run. */
static void go_back(struct runner *runner, int32_t kept) {
    const struct llama_model *model = runner->model;
    int32_t window = llama_model_n_swa(model), start = runner->prompt.count;
    bool can_cut = !has_state(model) && (window == 0 || start + runner->sent.count <= window);
    if (can_cut && llama_memory_seq_rm(llama_get_memory(runner->context), 0, start + kept, -1))
        runner->sent.count = kept;
    else
        evaluate_prompt(runner);
    while (runner->sent.count < kept)
        evaluate_token(runner, runner->sent.ids[runner->sent.count]);
}

/* `entry` is its place in the last batch, or -1 for the last. `token` is the one to record with the
 * row, or NULL. */
static void write_row(const struct runner *runner, int32_t entry, const llama_token *token) {
    float *logits = llama_get_logits_ith(runner->context, entry);
    for (int32_t i = 0; i < runner->suppressed.count; i++)
        logits[runner->suppressed.ids[i]] = -INFINITY;
    fwrite(logits, sizeof(float), (size_t)runner->vocab_size, stdout);
    if (token)
        fwrite(token, sizeof *token, 1, stdout);
    if (fflush(stdout) != 0 || ferror(stdout))
        err(EXIT_FAILURE, "cannot write a row");
}

static void answer_prompt(struct runner *runner, struct tokens prompt) {
    set_prompt(runner, prompt);
    write_header(runner, 0);
    evaluate_prompt(runner);
    write_row(runner, -1, NULL);
}

static void answer_text(struct runner *runner, const char *json) {
    cJSON *text = cJSON_Parse(json);
    if (!cJSON_IsString(text))
        errx(EXIT_FAILURE, "the text of a prompt must be a JSON string");
    answer_prompt(runner, encode_prompt(runner, text->valuestring));
    cJSON_Delete(text);
}

static void answer_messages(struct runner *runner, const char *json) {
    cJSON *messages = parse_messages(json, "the request");
    char *chat = as_chat(runner, messages, "");
    answer_prompt(runner, tokenize(runner->vocab, chat, true));
    free(chat);
    cJSON_Delete(messages);
}

/* For the lines `ID` and `back N ID`. False if the context is full. */
static bool answer_token(struct runner *runner, char *line) {
    int32_t kept = runner->sent.count;
    char *space = strncmp(line, "back ", 5) == 0 ? strchr(line + 5, ' ') : NULL;
    if (!runner->prompt.count || runner->sequence_count)
        errx(EXIT_FAILURE, "'%.40s' gives no prompt", line);
    if (space) {
        *space = '\0';
        kept = parse_number(line + 5, 0, kept, "a count of tokens");
    }
    llama_token token = parse_number(space ? space + 1 : line, 0, runner->vocab_size - 1, "an id");
    if (kept + 1 >= max_rows(runner)) {
        warnx("the context of %u tokens is full", llama_n_ctx(runner->context));
        return false;
    }
    if (kept < runner->sent.count)
        go_back(runner, kept);
    evaluate_token(runner, token);
    write_row(runner, -1, NULL);
    return true;
}

static int32_t next_number(char **item, long high, const char *what) {
    return parse_number(*item ? strsep(item, ",") : "", 0, high, what);
}

/* For the item SEQUENCE,SOURCE,KEPT,ID. Its token is not added yet. */
static struct entry place_item(struct runner *runner, char *item) {
    llama_seq_id number = next_number(&item, runner->sequence_count - 1, "a sequence");
    llama_seq_id from = next_number(&item, runner->sequence_count - 1, "a sequence");
    const struct sequence *source = &runner->sequences[from];
    int32_t held = source->tokens.count < runner->context_size ? source->tokens.count
                                                               : runner->context_size - 1;
    int32_t length =
        source->prompt_count +
        next_number(&item, held ? held - source->prompt_count : -1, "a count of tokens");
    cut_sequence(runner, number, number == from ? length : 0);
    if (number != from) {
        llama_memory_seq_cp(llama_get_memory(runner->context), from, number, 0, length);
        add_tokens(&runner->sequences[number].tokens, source->tokens.ids, length);
        runner->sequences[number].prompt_count = source->prompt_count;
    }
    return (struct entry){next_number(&item, runner->vocab_size - 1, "an id"), number, length,
                          true};
}

static void answer_batch(struct runner *runner, char *items) {
    struct entry entries[MOST_SEQUENCES];
    bool goes_on[MOST_SEQUENCES] = {false};
    int32_t count = 0;
    while (items) {
        struct entry entry = place_item(runner, strsep(&items, " "));
        if (goes_on[entry.sequence])
            errx(EXIT_FAILURE, "a batch names sequence %d twice", entry.sequence);
        goes_on[entry.sequence] = true;
        entries[count++] = entry;
    }
    for (int32_t i = 0; i < runner->sequence_count; i++)
        if (!goes_on[i])
            cut_sequence(runner, i, 0);
    make_room(runner, count);
    if (!evaluate(runner->context, entries, count))
        errx(EXIT_FAILURE, "libllama could not evaluate a batch");
    for (int32_t i = 0; i < count; i++) {
        add_tokens(&runner->sequences[entries[i].sequence].tokens, &entries[i].id, 1);
        write_row(runner, i, NULL);
    }
}

/* False if the context is full. */
static bool answer(struct runner *runner, char *line) {
    bool is_batch = runner->sequence_count && strncmp(line, "batch ", 6) == 0;
    line += is_batch ? 6 : 0;
    bool has_items = is_batch && line[strspn(line, "0123456789")] != ' ';
    runner->prompted =
        is_batch && !has_items
            ? parse_number(strsep(&line, " "), 0, runner->sequence_count - 1, "a sequence")
            : 0;
    if (has_items)
        answer_batch(runner, line);
    else if (strncmp(line, "prompt ", 7) == 0)
        answer_prompt(runner, parse_ids(runner->vocab, line + 7));
    else if (strncmp(line, "text ", 5) == 0)
        answer_text(runner, line + 5);
    else if (strncmp(line, "messages ", 9) == 0)
        answer_messages(runner, line + 9);
    else
        return answer_token(runner, line);
    return true;
}

static struct tokens own_prompt(const struct runner *runner) {
    const struct options *options = runner->options;
    return options->prompt_is_ids ? parse_ids(runner->vocab, options->prompt)
                                  : encode_prompt(runner, options->prompt);
}

static void serve(struct runner *runner) {
    const char *first = getenv("SAMPLE_FIRST_REQUEST");
    if (first && (strcmp(first, "prompt") == 0 || strcmp(first, "text") == 0))
        write_header(runner, 0);
    else
        answer_prompt(runner, own_prompt(runner));
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        line[strcspn(line, "\r\n")] = '\0';
        if (!answer(runner, line))
            break;
    }
    free(line);
}

/* Without a prompt, the text's first token is the prompt. */
static void score(struct runner *runner) {
    const struct options *options = runner->options;
    bool has_prompt = *options->prompt || options->chat;
    char *text = read_text(options->score);
    struct tokens tokens = tokenize(runner->vocab, text, !has_prompt);
    free(text);
    int32_t first = has_prompt ? 0 : 1, count = tokens.count - first;
    if (count <= 0)
        errx(EXIT_FAILURE, "%s has no token to score", options->score);
    if (has_prompt) {
        set_prompt(runner, own_prompt(runner));
    } else {
        set_prompt(runner, (struct tokens){allocated(malloc(sizeof *tokens.ids)), 1});
        runner->prompt.ids[0] = tokens.ids[0];
    }
    if (count > max_rows(runner))
        errx(EXIT_FAILURE, "the text has %d tokens to score, but the context has room for %d",
             count, max_rows(runner));
    write_header(runner, count);
    evaluate_prompt(runner);
    for (int32_t i = first; i < tokens.count; i++) {
        write_row(runner, -1, &tokens.ids[i]);
        if (i + 1 < tokens.count)
            evaluate_token(runner, tokens.ids[i]);
    }
    free(tokens.ids);
}

int main(int argc, char **argv) {
    struct options options = parse_options(argc, argv);
    if (isatty(STDOUT_FILENO))
        errx(EXIT_FAILURE, "the output is binary: run this through sample --exec");
    if (options.escape && options.system)
        unescape(options.system);
    if (!options.verbose)
        llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct runner runner = {.options = &options};
    if (!(runner.model = llama_model_load_from_file(options.model, options.model_params)))
        errx(EXIT_FAILURE, "cannot load %s", options.model);
    if (llama_model_has_encoder(runner.model))
        errx(EXIT_FAILURE, "%s has an encoder; run_transformers.py runs those", options.model);
    const char *parallel = getenv("SAMPLE_PARALLEL");
    if (parallel && !options.score && !has_state(runner.model))
        runner.sequence_count = parse_number(parallel, 1, MOST_SEQUENCES, "a count of sequences");
    make_context(&runner, options.context_params.n_ctx);
    runner.context_size = (int32_t)llama_n_ctx(runner.context);
    runner.vocab = llama_model_get_vocab(runner.model);
    runner.vocab_size = llama_vocab_n_tokens(runner.vocab);
    runner.suppressed = read_suppressed(options.model, runner.vocab_size);
    runner.sent.ids = allocated(calloc(llama_n_ctx(runner.context), sizeof *runner.sent.ids));

    (options.score ? score : serve)(&runner);

    for (int32_t i = 0; i < runner.sequence_count; i++)
        free(runner.sequences[i].tokens.ids);
    free(runner.sent.ids);
    free(runner.suppressed.ids);
    free(runner.prompt.ids);
    free(options.prompt);
    cJSON_Delete(options.messages);
    llama_free(runner.context);
    llama_model_free(runner.model);
    llama_backend_free();
    return EXIT_SUCCESS;
}
