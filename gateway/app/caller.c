#include "gateway/app/caller.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/app/print.h"
#include "gateway/base/text.h"
#include "gateway/config/document.h"
#include "gateway/config/environment.h"
#include "gateway/net/http_text.h"

enum { CONNECT_TIMEOUT_S = 10, MAX_REPLY_BYTES = 1024 * 1024 * 1024 };

const kvg_option kvg_caller_options[] = {
    {"json", NULL, "Print JSON"},
    {"admin", "ADDRESS", "The admin listener, or its URL ($KVGATE_ADMIN; 127.0.0.1:8080)"},
    {"config", "FILE", "Take the address from a gateway's configuration"},
    {"user", "NAME", "Log in ($KVGATE_USER), with $KVGATE_PASSWORD or at a prompt"},
    {"password-file", "FILE", "Read the password from a file"},
    {"ca", "FILE", "Use TLS, and trust this authority ($KVGATE_CA)"},
    {"certificate", "FILE", "Use TLS, and show this certificate ($KVGATE_CERTIFICATE)"},
    {"key", "FILE", "The certificate's key, if it is in another file ($KVGATE_KEY)"},
    {0},
};

static const char *option_or(const kvg_arguments *given, const char *option, const char *variable)
{
    const char *value = kvg_argument(given, option);
    if (value == NULL)
        value = getenv(variable);
    return value != NULL && *value != 0 ? value : NULL;
}

/* ---- Where to call ---- */

static bool read_address(const char *file, kvg_arena *arena, const char **address, bool *secure,
                         kvg_error *err)
{
    const kvg_setting *root;
    if (!kvg_document_read(file, arena, &root, err))
        return false;
    const kvg_setting *admin = kvg_setting_find(kvg_setting_find(root, "listen"), "admin");
    if (admin == NULL)
        return kvg_fail(err, KVG_INVALID, "%s names no admin listener", file);
    const kvg_setting *own = kvg_setting_find(admin, "tls");
    *secure = own != NULL || kvg_setting_find(root, "tls") != NULL;
    return (own == NULL || own->kind == KVG_SETTING_MAP || kvg_setting_bool(own, secure, err)) &&
           kvg_setting_text(admin->kind == KVG_SETTING_MAP ? kvg_setting_find(admin, "address")
                                                           : admin,
                            address, err);
}

static bool put_gateway(const kvg_arguments *given, kvg_buffer *url, kvg_error *err)
{
    const char *address = option_or(given, "admin", "KVGATE_ADMIN");
    const char *file = kvg_argument(given, "config");
    bool secure = option_or(given, "ca", "KVGATE_CA") != NULL ||
                  option_or(given, "certificate", "KVGATE_CERTIFICATE") != NULL;
    if (file != NULL && kvg_argument(given, "admin") == NULL &&
        !read_address(file, url->arena, &address, &secure, err))
        return false;
    kvg_bytes rest = kvg_text(address != NULL ? address : "8080");
    uint64_t port;
    if (memmem(rest.data, rest.size, "://", 3) == NULL)
        kvg_buffer_put(url, kvg_text(secure ? "https://" : "http://"));
    if (kvg_text_strip_prefix(&rest, "0.0.0.0:") || kvg_text_read_number(rest, &port))
        kvg_buffer_put(url, KVG_LITERAL("127.0.0.1:"));
    else if (kvg_text_strip_prefix(&rest, "[::]:"))
        kvg_buffer_put(url, KVG_LITERAL("[::1]:"));
    kvg_text_strip_suffix(&rest, "/");
    kvg_buffer_put(url, rest);
    return true;
}

static void put_target(const kvg_call *call, kvg_buffer *url)
{
    kvg_bytes rest = kvg_text(call->path);
    kvg_buffer_put(url, kvg_text_cut(&rest, '{'));
    if (kvg_text_strip_prefix(&rest, "}")) {
        kvg_http_put_escaped(url, kvg_text(call->name));
        kvg_buffer_put(url, rest);
    }
    char separator = '?';
    for (const char *const *pair = call->query; pair != NULL && pair[0] != NULL; pair += 2) {
        if (pair[1] == NULL)
            continue;
        kvg_buffer_printf(url, "%c%s=", separator, pair[0]);
        kvg_http_put_escaped(url, kvg_text(pair[1]));
        separator = '&';
    }
    kvg_buffer_put_byte(url, 0);
}

/* ---- Who calls ---- */

static bool set_login(CURL *curl, const kvg_arguments *given, kvg_arena *arena, kvg_error *err)
{
    static const char *typed; /* A command that calls many times asks once. */
    const char *user = option_or(given, "user", "KVGATE_USER");
    const char *file = kvg_argument(given, "password-file");
    const char *password = typed != NULL ? typed : getenv("KVGATE_PASSWORD");
    if (user == NULL)
        return true;
    if (file != NULL && !kvg_secret_read(file, arena, &password, err))
        return false;
    if (password == NULL && isatty(STDIN_FILENO))
        password = typed = getpass("Password: ");
    if (password == NULL)
        return kvg_fail(err, KVG_INVALID,
                        "%s needs a password: set KVGATE_PASSWORD, or give --password-file", user);
    curl_easy_setopt(curl, CURLOPT_USERNAME, user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, password);
    return true;
}

static void set_tls(CURL *curl, const kvg_arguments *given)
{
    const char *authority = option_or(given, "ca", "KVGATE_CA");
    if (authority != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, authority);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, option_or(given, "certificate", "KVGATE_CERTIFICATE"));
    curl_easy_setopt(curl, CURLOPT_SSLKEY, option_or(given, "key", "KVGATE_KEY"));
}

/* ---- The exchange ---- */

typedef struct {
    CURL *curl;
    kvg_call_sink *take;
    void *context;
    kvg_arena arena;
    kvg_buffer refusal;
    kvg_error *err;
} exchange;

static bool gather(void *buffer, kvg_bytes piece, kvg_error *err)
{
    kvg_buffer_put(buffer, piece);
    return kvg_buffer_finish(buffer, &piece, err) &&
           (piece.size <= MAX_REPLY_BYTES ||
            kvg_fail(err, KVG_TOO_LARGE, "the reply is over %d bytes", MAX_REPLY_BYTES));
}

static long status_of(const exchange *self)
{
    long status = 0;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_piece(char *data, size_t one, size_t size, void *argument)
{
    exchange *self = argument;
    const kvg_bytes piece = kvg_bytes_of(data, size);
    const bool taken = status_of(self) == 200 ? self->take(self->context, piece, self->err)
                                              : gather(&self->refusal, piece, self->err);
    return taken ? size : 0;
}

static bool fail_refused(const exchange *self, kvg_bytes gateway)
{
    json_t *reply = json_loadb((const char *)self->refusal.data, self->refusal.size, 0, NULL);
    const json_t *error = json_object_get(reply, "error");
    kvg_code code = KVG_OUTCOME_UNKNOWN;
    while (code > KVG_INVALID && strcmp(kvg_code_name(code), kvg_member_text(error, "code")) != 0)
        code--;
    if (json_is_object(error))
        kvg_fail(self->err, code, "%s%s", kvg_member_text(error, "message"),
                 status_of(self) == 401 ? "; log in with --user" : "");
    else
        kvg_fail(self->err, code,
                 "%.*s answers with status %ld; is it a kvgate's admin listener, by a name in its "
                 "admin.hosts?",
                 KVG_PRINT(gateway), status_of(self));
    json_decref(reply);
    return false;
}

static bool perform(exchange *self, const kvg_arguments *given, const kvg_call *call)
{
    CURL *curl = self->curl;
    kvg_buffer url = kvg_buffer_in(&self->arena);
    if (!put_gateway(given, &url, self->err) || !set_login(curl, given, &self->arena, self->err))
        return false;
    const size_t gateway_size = url.size;
    put_target(call, &url);
    char *body = json_dumps(call->body, JSON_COMPACT);
    if (call->post)
        curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, body != NULL ? body : "");
    const bool failed = url.failed || (call->body != NULL && body == NULL);
    free(body);
    if (failed)
        return kvg_fail_memory(self->err);

    char reason[CURL_ERROR_SIZE] = "";
    set_tls(curl, given);
    curl_easy_setopt(curl, CURLOPT_URL, url.data);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* The shell's proxy is not shown a password. */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_piece);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    const CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);

    const kvg_bytes gateway = kvg_bytes_of(url.data, gateway_size);
    if (result == CURLE_WRITE_ERROR)
        return false;
    if (result == CURLE_OK)
        return status_of(self) == 200 || fail_refused(self, gateway);
    const bool unanswered = result == CURLE_GOT_NOTHING || result == CURLE_RECV_ERROR;
    return kvg_fail(self->err, KVG_UNAVAILABLE, "%.*s: %s%s", KVG_PRINT(gateway),
                    *reason != 0 ? reason : curl_easy_strerror(result),
                    result == CURLE_COULDNT_CONNECT
                        ? ". Is the gateway running? Name its admin listener with --admin"
                    : unanswered && status_of(self) == 0 && url.data[4] == ':'
                        ? ". If the listener has TLS, write https:// or give --ca"
                        : "");
}

bool kvg_call_stream(const kvg_arguments *given, const kvg_call *call, kvg_call_sink *take,
                     void *context, kvg_error *err)
{
    exchange self = {curl_easy_init(), take, context, .err = err};
    const bool ok = self.curl != NULL ? perform(&self, given, call) : kvg_fail_memory(err);
    curl_easy_cleanup(self.curl);
    kvg_buffer_free(&self.refusal);
    kvg_arena_free(&self.arena);
    return ok;
}

bool kvg_call_json(const kvg_arguments *given, const kvg_call *call, json_t **out, kvg_error *err)
{
    kvg_buffer reply = {0};
    json_error_t syntax;
    const bool ok =
        kvg_call_stream(given, call, gather, &reply, err) &&
        ((*out = json_loadb((const char *)reply.data, reply.size, JSON_ALLOW_NUL, &syntax)) ||
         kvg_fail(err, KVG_INVALID, "the reply is not JSON; is that a kvgate's admin listener?"));
    kvg_buffer_free(&reply);
    return ok;
}

bool kvg_call_and_show(const kvg_arguments *given, const kvg_call *call,
                       void (*show)(const json_t *reply), kvg_error *err)
{
    json_t *reply;
    if (!kvg_call_json(given, call, &reply, err))
        return false;
    if (kvg_argument(given, "json") != NULL)
        kvg_print_json(reply);
    else
        show(reply);
    json_decref(reply);
    return true;
}
