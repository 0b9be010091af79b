/* info.h: the text of info commands.
 *
 *   request   NAME \n ...             NAME may go on as NAME:KEY=VALUE;KEY=VALUE or NAME/PATH
 *   reply     NAME \t VALUE \n ...    with the whole command as NAME */
#pragma once

#include "gateway/base/text.h"

/* The value of `key` among "KEY=VALUE;..."; its data is NULL if there is none. */
static inline kvg_bytes kvg_as_info_argument(kvg_bytes arguments, const char *key)
{
    while (arguments.size > 0) {
        kvg_bytes pair = kvg_text_cut(&arguments, ';');
        if (kvg_bytes_equal(kvg_text_cut(&pair, '='), kvg_text(key)))
            return pair;
    }
    return (kvg_bytes){0};
}
