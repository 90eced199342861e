/* llama.cpp's calls that load models and give them tokens. */
#include "preload/preload.h"

#include <stdlib.h>

static struct {
    struct model *at;
    size_t count, capacity;
} models;

static _Thread_local const void *in_use;

static struct {
    const void *context; /* NULL if the tokens are not known */
    struct ids tokens;
} decoded;

static struct model *find(const void *handle) {
    for (size_t i = 0; i < models.count; i++)
        if (models.at[i].handle == handle)
            return &models.at[i];
    return NULL;
}

const struct model *model_in_use(void) {
    return find(in_use);
}

struct model *model_with_vocab(const void *vocab) {
    for (size_t i = 0; i < models.count; i++)
        if (models.at[i].vocab == vocab)
            return &models.at[i];
    return NULL;
}

void model_use(const void *handle) {
    in_use = handle;
}

/* llama.cpp drafts with a second model, from its ten leading tokens and with no other truncation.
 */
bool model_drafts(const struct members *members) {
    const struct model *model = model_in_use();
    return model && model != models.at && members->count >= 2 && members->count <= 3 &&
           members->at[0].kind == KIND_TOP_K && members->at[0].value[0] == 10;
}

static void note_model(const void *handle, const char *path) {
    struct error ignored;
    if (!array_grow(&models, 1, &ignored))
        return;
    const void *vocab = real()->model_get_vocab(handle);
    struct model model = {handle, vocab, realpath(path, NULL),
                          .vocab_size = (uint32_t)real()->vocab_n_tokens(vocab)};
    for (int32_t token = 0; (uint32_t)token < model.vocab_size; token++)
        if (real()->vocab_is_eog(vocab, token))
            ids_push(&model.stop, token, &ignored);
    models.at[models.count++] = model;
}

void *llama_model_load_from_file(const char *path, struct model_params params) {
    void *handle = real()->model_load_from_file(path, params);
    if (handle && real()->vocab_is_eog && chains_enter()) {
        note_model(handle, path);
        chains_leave();
    }
    return handle;
}

/* Every caller asks this for the size of the row that it is about to sample. */
const void *llama_model_get_vocab(const void *handle) {
    model_use(handle);
    return real()->model_get_vocab(handle);
}

void llama_model_free(void *handle) {
    const struct llama *llama = real();
    if (chains_enter()) {
        struct model *model = find(handle);
        if (model) {
            free(model->path);
            free(model->prefixes);
            sample_config_free(model->texts);
            ids_free(&model->stop);
            memmove(model, model + 1, (size_t)(models.at + --models.count - model) * sizeof *model);
        }
        chains_leave();
    }
    llama->model_free(handle);
}

/* Only a batch that gives positions, all in sequence 0, says where its tokens stand. */
static void note_input(const void *context, const struct batch *batch) {
    struct error ignored;
    bool known = batch->tokens && batch->positions && batch->count > 0 &&
                 (batch->positions[0] == 0 || context == decoded.context);
    for (int32_t i = 0; known && i < batch->count; i++) {
        known = (size_t)batch->positions[i] <= decoded.tokens.count &&
                (!batch->sequences || batch->sequences[i][0] == 0);
        decoded.tokens.count = known ? (size_t)batch->positions[i] : 0;
        known = known && ids_push(&decoded.tokens, batch->tokens[i], &ignored);
    }
    decoded.context = known ? context : NULL;
}

int32_t llama_decode(void *context, struct batch batch) {
    int32_t status = real()->decode(context, batch);
    if (status == 0 && process_records() && chains_enter()) {
        note_input(context, &batch);
        chains_leave();
    }
    return status;
}

const struct ids *model_input(const void *context) {
    return context == decoded.context ? &decoded.tokens : NULL;
}

static bool fill_texts(const struct model *model, sample_config *config) {
    char text[1024];
    for (int32_t token = 0; (uint32_t)token < model->vocab_size; token++) {
        int32_t length = real()->token_to_piece(model->vocab, token, text, sizeof text, 0, true);
        if (length < 0 || sample_config_set_text(config, token, text, (size_t)length, NULL))
            return false;
    }
    return true;
}

bool model_give_texts(const struct model *model, sample_config *config) {
    sample_config **texts = &find(model->handle)->texts;
    if (!*texts &&
        (sample_config_new(texts, model->vocab_size, NULL) || !fill_texts(model, *texts))) {
        sample_config_free(*texts);
        *texts = NULL;
    }
    return *texts && !sample_config_share_texts(config, *texts, NULL);
}
