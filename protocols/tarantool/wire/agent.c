#include "protocols/tarantool/wire/agent.h"

#include <pthread.h>
#include <stdio.h>
#include <xxhash.h>

enum { AGENT_PATIENCE_US = 10 * 1000 * 1000 };

static const unsigned char AGENT[] = {
#include <embedded/tarantool_agent.lua.h>
};

/* (its name, verb, argument[, its text]) -> whether it is there, the result */
static const char CALL[] = "local name, verb, argument, text = ...\n"
                           "local agent = package.loaded[name]\n"
                           "if agent == nil and text == nil then return false end\n"
                           "agent = agent or assert(loadstring(text, '=kvgate'))()\n"
                           "package.loaded[name] = agent\n"
                           "return true, agent[verb](argument)";

typedef struct {
    kvg_execution base;
    kvg_arena *arena;
    kvg_tnt_packet *reply;
} question;

static bool take_reply(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    const question *self = (question *)execution;
    return kvg_arena_copy(self->arena, frame, &frame, err) &&
           kvg_tnt_read_packet(frame, self->reply, err);
}

static bool ask(kvg_store *store, const kvg_buffer *request, question self, kvg_error *err)
{
    self.base.take = take_reply;
    return kvg_buffer_finish(request, &self.base.request, err) &&
           store->upstream->execute(store, &self.base, self.arena, err);
}

bool kvg_tnt_ask(kvg_store *store, const kvg_buffer *request, kvg_arena *arena,
                 kvg_tnt_packet *reply, kvg_error *err)
{
    return ask(store, request, (question){{.reads_only = true}, arena, reply}, err);
}

/* Another release of the gateway may have left its own there. */
static char agent_name[40];

static void name_agent(void)
{
    snprintf(agent_name, sizeof agent_name, "kvgate.agent.%016llx",
             (unsigned long long)XXH3_64bits(AGENT, sizeof AGENT));
}

bool kvg_tnt_ask_agent(kvg_store *store, const char *verb, const kvg_buffer *argument,
                       kvg_arena *arena, kvg_bytes *result, kvg_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, name_agent);
    bool is_there = false;
    for (int with_text = 0; with_text < 2 && !is_there; with_text++) {
        kvg_buffer arguments = kvg_buffer_in(arena), request = kvg_buffer_in(arena);
        kvg_mp_put_array(&arguments, 3 + with_text);
        kvg_mp_put_str(&arguments, kvg_text(agent_name));
        kvg_mp_put_str(&arguments, kvg_text(verb));
        kvg_buffer_put(&arguments,
                       argument->size > 0 ? kvg_buffer_bytes(argument) : KVG_LITERAL("\xc0"));
        if (with_text)
            kvg_mp_put_str(&arguments, kvg_bytes_of(AGENT, sizeof AGENT));
        kvg_tnt_put_eval(&request, 0, kvg_text(CALL), kvg_buffer_bytes(&arguments));
        request.failed |= argument->failed || arguments.failed;
        kvg_tnt_packet reply;
        if (!ask(store, &request, (question){{.patience_us = AGENT_PATIENCE_US}, arena, &reply},
                 err))
            return false;
        if (!kvg_tnt_read_data(&reply, result, err))
            return kvg_fail(err, err->code, "the Tarantool server: %s%s", err->message,
                            err->protocol_code == KVG_TNT_ER_ACCESS_DENIED
                                ? "; a migration needs the store's `user` to have the role super"
                                : "");
        kvg_mp_read_array(result, &(uint32_t){0});
        kvg_mp_read_bool(result, &is_there);
    }
    return true;
}
