/* llama-server's "generation_settings" as the flags that repeat them. */
#ifndef FORMAT_SERVER_FLAGS_H
#define FORMAT_SERVER_FLAGS_H

#include "format/input.h"
#include "format/json.h"

/* Sets the header's args, unless a grammar or the like took part, which no flag can repeat. */
bool server_flags(const cJSON *settings, struct header *header, struct error *error);

/* Whether the tokens depend on a seed that the server chose and did not report. */
bool server_drew_seed(const cJSON *settings);

#endif
