/* llama_pieces MODEL: what libllama says each token's bytes are, a line of hex each. */
#include <err.h>
#include <llama.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *model = argc == 2 ? llama_model_load_from_file(argv[1], params) : NULL;
    if (!model)
        errx(EXIT_FAILURE, "usage: llama_pieces MODEL");
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++) {
        char bytes[1024];
        int32_t length = llama_token_to_piece(vocab, token, bytes, sizeof bytes, 0, true);
        for (int32_t i = 0; i < length; i++)
            printf("%02x", (uint8_t)bytes[i]);
        putchar('\n');
    }
    llama_model_free(model);
    return EXIT_SUCCESS;
}
