/* sample explain --transcript: the recorded text, with its doubtful tokens marked. */
#ifndef CLI_EXPLAIN_TRANSCRIPT_H
#define CLI_EXPLAIN_TRANSCRIPT_H

#include "cli/analysis.h"

enum status run_transcript(const struct arguments *arguments, struct error *error);

#endif
