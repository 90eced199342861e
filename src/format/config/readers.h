/* One reader for each kind of file. Each sets the config's kind, and adds to its settings. Their
 * `text` has lines that end in LF, and they may change it. */
#ifndef FORMAT_CONFIG_READERS_H
#define FORMAT_CONFIG_READERS_H

#include "format/config/config.h"

/* A generation_config.json, a request or an answer. */
bool config_read_json(struct config_file *config, struct source *source, struct error *error);

/* A Modelfile, or what `ollama show --parameters` prints. */
bool is_modelfile(const char *text);
bool config_read_modelfile(struct config_file *config, char *text, struct error *error);

bool is_llama_log(const char *text);
bool config_read_llama_log(struct config_file *config, char *text, struct error *error);

/* `*found` says whether the text has a command of llama.cpp at all. */
bool config_read_llama_command(struct config_file *config, const char *text, bool *found,
                               struct error *error);

#endif
