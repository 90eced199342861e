/* Whether rows hold logits, log-probabilities or probabilities: --values. */
#ifndef FORMAT_VALUES_H
#define FORMAT_VALUES_H

#include "format/reader.h"

/* Once a file is open: sets `reader->values`. */
void values_start(struct reader *reader);

/* Makes the buffer's row one of logits or log-probabilities, or refuses it. */
bool values_take(struct reader *reader, struct row_buffer *buffer, struct error *error);

#endif
