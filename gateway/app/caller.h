/* caller.h: how a command calls a running gateway's /api. Every call blocks.
 *
 * The address, the login and TLS come from the options below, or from the environment. A refusal
 * by the gateway becomes the kvg_error that its handler had. */
#pragma once

#include <jansson.h>

#include "gateway/app/command.h"
#include "gateway/base/buffer.h"

extern const kvg_option kvg_caller_options[];

typedef struct {
    const char *path;         /* "/api/migrations/{}/abort" */
    const char *name;         /* Stands, escaped, for the {} in `path`. */
    const char *const *query; /* Optional, from KVG_QUERY. */
    bool post;
    const json_t *body; /* Optional, with `post`. */
} kvg_call;

/* Names and values in turn. A name whose value is NULL is left out. */
#define KVG_QUERY(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The caller ends *out with json_decref. */
bool kvg_call_json(const kvg_arguments *given, const kvg_call *call, json_t **out, kvg_error *err);

/* Makes the call, and prints its reply: as JSON under --json, and otherwise with `show`. */
bool kvg_call_and_show(const kvg_arguments *given, const kvg_call *call,
                       void (*show)(const json_t *reply), kvg_error *err);

/* Hands a reply of any type to `take` as it comes. Fails if it was cut short, or `take` fails. */
typedef bool kvg_call_sink(void *context, kvg_bytes piece, kvg_error *err);
bool kvg_call_stream(const kvg_arguments *given, const kvg_call *call, kvg_call_sink *take,
                     void *context, kvg_error *err);
