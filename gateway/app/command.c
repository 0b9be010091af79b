#include "gateway/app/command.h"

#include <inttypes.h>

#include "gateway/app/caller.h"
#include "gateway/base/text.h"

const char *kvg_argument(const kvg_arguments *given, const char *option)
{
    for (size_t i = given->option_count; i-- > 0;) {
        if (strcmp(given->options[i].name, option) == 0)
            return given->options[i].value;
    }
    return NULL;
}

bool kvg_argument_number(const kvg_arguments *given, const char *option, uint64_t least,
                         uint64_t most, uint64_t *out, kvg_error *err)
{
    const char *text = kvg_argument(given, option);
    return text == NULL ||
           (kvg_text_read_number(kvg_text(text), out) && *out >= least && *out <= most) ||
           kvg_fail(err, KVG_INVALID, "--%s takes a number from %" PRIu64 " to %" PRIu64, option,
                    least, most);
}

const kvg_option *kvg_command_option(const kvg_command *command, size_t position)
{
    const kvg_option *lists[] = {command->options,
                                 command->calls_gateway ? kvg_caller_options : NULL};
    for (size_t i = 0; i < KVG_COUNT(lists); i++) {
        for (const kvg_option *option = lists[i]; option != NULL && option->name != NULL; option++)
            if (position-- == 0)
                return option;
    }
    return NULL;
}
