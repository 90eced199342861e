/* Prints tokens from llama_sampler_sample, while it changes the penalties' history in unusual ways.
 */
#include <llama.h>
#include <stdio.h>

static void draw(struct llama_sampler *chain, struct llama_context *context) {
    for (int i = 0; i < 100; i++)
        printf("%d\n", llama_sampler_sample(chain, context, -1));
}

int main(int argc, char **argv) {
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(
        llama_model_load_from_file(argv[argc - 1], llama_model_default_params()), params);
    llama_decode(context, llama_batch_get_one((llama_token[]){1, 297}, 2));

    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_penalties(4, 1.5F, 0.5F, 0.5F));
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(20));
    llama_sampler_chain_add(chain, llama_sampler_init_dist(1));
    draw(chain, context);
    draw(llama_sampler_clone(chain), context);

    llama_sampler_accept(llama_sampler_chain_get(chain, 0), 297);
    draw(chain, context);
    return 0;
}
