#include "sampler/workspace.h"

#include "sampler/inspect.h"
#include "sampler/sorted.h"

#include <stdlib.h>
#include <strings.h>

struct sample_workspace *workspace_new(uint32_t vocab_size, const char *kernel,
                                       struct error *error) {
    struct sample_workspace *workspace = calloc(1, sizeof *workspace);
    if (workspace ? !(workspace->ranking = ranking_new(vocab_size, kernel, error))
                  : !fail_memory(error)) {
        free(workspace);
        return NULL;
    }
    workspace->size = vocab_size;
    workspace->reference_only = kernel && strcasecmp(kernel, "reference") == 0;
    return workspace;
}

bool workspace_sorted(struct sample_workspace *workspace, struct error *error) {
    return workspace->sorted || (workspace->sorted = sorted_new(workspace->size)) ||
           fail_memory(error);
}

struct ranking *workspace_spare(struct sample_workspace *workspace, struct error *error) {
    if (!workspace->spare)
        workspace->spare =
            ranking_new(workspace->size, ranking_kernel(workspace->ranking)->name, error);
    return workspace->spare;
}

void workspace_free(struct sample_workspace *workspace) {
    if (!workspace)
        return;
    ranking_free(workspace->ranking);
    ranking_free(workspace->spare);
    free(workspace->sorted);
    free(workspace->engine_scratch);
    free(workspace);
}
