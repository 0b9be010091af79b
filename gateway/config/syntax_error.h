/* syntax_error.h: libyaml's failures, with a hint for the mistakes that people often make. */
#pragma once

#include <yaml.h>

#include "gateway/base/setting.h"

#define KVG_STAR_HINT "YAML reads an unquoted * as an alias, so put a pattern in quotes: \"*\""

/* Fails if the unquoted `text`, written at `at`, has a character that only looks like YAML's space
 * or quote. Web pages and word processors put them in, and they would become part of the value. */
bool kvg_syntax_check_lookalikes(const kvg_setting *at, kvg_bytes text, kvg_error *err);

/* Fills *err for `parser`, which has just failed on `text`. */
void kvg_syntax_error(const yaml_parser_t *parser, const char *file, kvg_bytes text,
                      kvg_error *err);
