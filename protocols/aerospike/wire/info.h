/* info.h: the text of info commands.
 *
 *   request   NAME \n ...             NAME may go on as NAME:KEY=VALUE;KEY=VALUE or NAME/PATH
 *   reply     NAME \t VALUE \n ...    with the whole command as NAME */
#pragma once

#include "gateway/base/text.h"

/* The value of `key` among pairs KEY=VALUE; its data is NULL if there is none. */
kvg_bytes kvg_as_info_value(kvg_bytes pairs, char separator, const char *key);
/* The same as a number; 0 if it is none. */
uint64_t kvg_as_info_number(kvg_bytes pairs, char separator, const char *key);

static inline kvg_bytes kvg_as_info_argument(kvg_bytes arguments, const char *key)
{
    return kvg_as_info_value(arguments, ';', key);
}

static inline bool kvg_as_info_mentions(kvg_bytes text, const char *part)
{
    return text.size > 0 && memmem(text.data, text.size, part, strlen(part)) != NULL;
}

/* Returns a command's name, and leaves what follows its colon or slash. */
kvg_bytes kvg_as_info_cut_name(kvg_bytes *command);

/* The frame that asks for `command`, or that gives its `answer` unless that is NULL. */
bool kvg_as_info_frame(kvg_bytes command, const kvg_bytes *answer, kvg_arena *arena, kvg_bytes *out,
                       kvg_error *err);
/* Takes the first line of a reply, and returns its answer. */
kvg_bytes kvg_as_info_next_answer(kvg_bytes *reply);
/* Fails with KVG_PROTOCOL, and the server's result and words, if the answer is a refusal. */
bool kvg_as_info_check(kvg_bytes answer, kvg_error *err);
