#include "gateway/config/syntax_error.h"

/* The first hint that fits is given. */
static const struct {
    const char *in_complaint; /* Of libyaml's problem or context. */
    const char *in_line;
    const char *advice;
} HINTS[] = {
    {"scanning an alias", "", KVG_STAR_HINT},
    {"found a tab", "", "YAML does not indent with tabs; use spaces"},
    {"cannot start any token", "\t", "YAML does not indent with tabs; use spaces"},
    {"cannot start any token", "```", "remove the lines of ```, which are Markdown's"},
    {"cannot start any token", "", "put quotes around a value that starts with @, ` or %"},
    {"parsing a flow", "${", "inside { } or [ ], put quotes around a value that has ${NAME}"},
    {"", "]:", "put quotes around an IPv6 address: \"[::1]:3301\""},
    {"parsing a quoted scalar", "\\", "inside double quotes a backslash escapes; use single ones"},
    {"scanning a quoted scalar", "", "its closing quote is missing"},
    {"mapping values are not allowed", "",
     "check the indentation, and that each key has a colon and a space; put quotes around a value "
     "that has \": \""},
    {"could not find expected ':'", "", "a key needs a colon and a space after it"},
    {"parsing a block", "",
     "check the indentation: the members of a map or list start in one column"},
};

static bool contains(kvg_bytes text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

/* Lines count from 0, as libyaml's do. */
static kvg_bytes line_at(kvg_bytes text, size_t line)
{
    for (;; line--) {
        const uint8_t *end = memchr(text.data, '\n', text.size);
        if (end == NULL)
            return text;
        if (line == 0)
            return kvg_bytes_of(text.data, (size_t)(end - text.data));
        text = kvg_bytes_after(text, (size_t)(end + 1 - text.data));
    }
}

bool kvg_syntax_check_lookalikes(const kvg_setting *at, kvg_bytes text, kvg_error *err)
{
    static const struct {
        const char *character, *name;
    } LOOKALIKES[] = {
        {"\u00a0", "no-break space"},   {"\u202f", "no-break space"}, {"\u3000", "wide space"},
        {"\u200b", "zero-width space"}, {"\u2018", "curly quote"},    {"\u201c", "curly quote"},
        {"\u201d", "curly quote"},      {"\u201e", "curly quote"},
    };
    for (size_t i = 0; i < KVG_COUNT(LOOKALIKES); i++) {
        if (contains(text, LOOKALIKES[i].character))
            return kvg_setting_fail(at, err,
                                    "this has a %s, which YAML reads as a letter; type a plain "
                                    "one, or put plain quotes around the value if it is meant",
                                    LOOKALIKES[i].name);
    }
    return true;
}

/* Such a character makes a key run on into the lines below, where libyaml then fails. */
static bool check_lines_for_lookalikes(const char *file, kvg_bytes text, size_t last_line,
                                       kvg_error *err)
{
    kvg_setting place = {.file = file, .line = 1, .column = 1};
    for (; place.line <= last_line && text.size > 0; place.line++) {
        const kvg_bytes line = line_at(text, 0);
        size_t bare = 0; /* Up to any quote or comment. */
        while (bare < line.size && strchr("'\"#", line.data[bare]) == NULL)
            bare++;
        if (!kvg_syntax_check_lookalikes(&place, kvg_bytes_of(line.data, bare), err))
            return false;
        text = kvg_bytes_after(text, KVG_MIN(line.size + 1, text.size));
    }
    return true;
}

/* For a byte that is not text, libyaml knows only the offset. */
static kvg_setting place_of_offset(const char *file, kvg_bytes text, size_t offset)
{
    kvg_setting place = {.file = file, .line = 1, .column = 1};
    for (size_t i = 0; i < KVG_MIN(offset, text.size); i++) {
        place.line += text.data[i] == '\n';
        place.column = text.data[i] == '\n' ? 1 : place.column + 1;
    }
    return place;
}

void kvg_syntax_error(const yaml_parser_t *parser, const char *file, kvg_bytes text, kvg_error *err)
{
    if (parser->error == YAML_MEMORY_ERROR) {
        (void)kvg_fail_memory(err);
        return;
    }
    if (parser->error == YAML_READER_ERROR) {
        const kvg_setting place = place_of_offset(file, text, parser->problem_offset);
        kvg_setting_error(&place, err, "%s; save the file as plain text, in UTF-8",
                          parser->problem);
        return;
    }

    const kvg_setting place = {.file = file,
                               .line = (uint32_t)parser->problem_mark.line + 1,
                               .column = (uint32_t)parser->problem_mark.column + 1};
    if (!check_lines_for_lookalikes(file, text, place.line, err))
        return;
    kvg_setting_error(&place, err, "%s", parser->problem);
    const char *context = parser->context != NULL ? parser->context : "";
    if (parser->context != NULL && parser->context_mark.line != parser->problem_mark.line)
        kvg_error_set(err, KVG_INVALID, 0, 0, "%s (%s, from line %zu)", err->message, context,
                      parser->context_mark.line + 1);

    const kvg_bytes line = line_at(text, parser->problem_mark.line);
    for (size_t i = 0; i < KVG_COUNT(HINTS); i++) {
        if ((strstr(parser->problem, HINTS[i].in_complaint) != NULL ||
             strstr(context, HINTS[i].in_complaint) != NULL) &&
            contains(line, HINTS[i].in_line)) {
            kvg_error_set(err, KVG_INVALID, 0, 0, "%s; %s", err->message, HINTS[i].advice);
            return;
        }
    }
}
