#include "protocols/fdb/client/tls.h"

#include <dlfcn.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { PIECE_BYTES = 16 * 1024 };

/* ---- OpenSSL ---- */

/* clang-format off */
#define CALLS(X)                                                                                   \
    X(BIO_ctrl) X(BIO_free) X(BIO_new) X(BIO_new_file) X(BIO_new_mem_buf) X(BIO_read)              \
    X(BIO_s_mem) X(BIO_write) X(ERR_clear_error) X(ERR_peek_error) X(ERR_reason_error_string)      \
    X(EVP_PKEY_free) X(PEM_read_bio_PrivateKey) X(PEM_read_bio_X509) X(SSL_CTX_ctrl)               \
    X(SSL_CTX_free) X(SSL_CTX_get_cert_store) X(SSL_CTX_new) X(SSL_CTX_set_default_verify_paths)   \
    X(SSL_CTX_use_PrivateKey) X(SSL_CTX_use_certificate) X(SSL_connect) X(SSL_free)                \
    X(SSL_get0_param) X(SSL_get_error) X(SSL_get_verify_mode) X(SSL_get_verify_result) X(SSL_new)  \
    X(SSL_read) X(SSL_set1_host) X(SSL_set_bio) X(SSL_set_verify) X(SSL_write)                     \
    X(TLS_client_method) X(X509_STORE_add_cert) X(X509_VERIFY_PARAM_set1_ip_asc) X(X509_free)      \
    X(X509_verify_cert_error_string)
/* clang-format on */

static struct {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses): a member. */
    CALLS(DECLARE)
    bool loaded;
} lib;

static void load_library(void)
{
    void *handle = dlopen("libssl.so.3", RTLD_NOW | RTLD_LOCAL);
    lib.loaded = handle != NULL;
#define FIND(name) lib.loaded = lib.loaded && (lib.name = dlsym(handle, #name)) != NULL;
    CALLS(FIND)
}

/* ---- Settings ---- */

typedef enum { AUTHORITY, CERTIFICATE, KEY, PASSWORD, VERIFY_PEERS, SETTINGS } setting;

/* Those that are replaced are never freed, as a dial may be reading them. */
static const char *_Atomic texts[SETTINGS], *_Atomic pems[SETTINGS];
static atomic_bool required;

bool kvg_fdb_tls_set_option(int option, kvg_bytes value, fdb_error_t *error)
{
    static const struct {
        int option;
        const char *_Atomic *kept;
    } OPTIONS[] = {
        {FDB_NET_OPTION_TLS_CA_PATH, &texts[AUTHORITY]},
        {FDB_NET_OPTION_TLS_CA_BYTES, &pems[AUTHORITY]},
        {FDB_NET_OPTION_TLS_CERT_PATH, &texts[CERTIFICATE]},
        {FDB_NET_OPTION_TLS_CERT_BYTES, &pems[CERTIFICATE]},
        {FDB_NET_OPTION_TLS_KEY_PATH, &texts[KEY]},
        {FDB_NET_OPTION_TLS_KEY_BYTES, &pems[KEY]},
        {FDB_NET_OPTION_TLS_PASSWORD, &texts[PASSWORD]},
        {FDB_NET_OPTION_TLS_VERIFY_PEERS, &texts[VERIFY_PEERS]},
    };
    *error = 0;
    if (option == FDB_NET_OPTION_TLS_DISABLE_PLAINTEXT_CONNECTION) {
        required = true;
        return true;
    }
    for (size_t i = 0; i < KVG_COUNT(OPTIONS); i++) {
        if (OPTIONS[i].option != option)
            continue;
        const char *copy =
            value.data != NULL ? strndup((const char *)value.data, value.size) : NULL;
        if (copy != NULL)
            *OPTIONS[i].kept = copy;
        else
            *error = value.data == NULL ? KVG_FDB_INVALID_OPTION_VALUE : KVG_FDB_NO_MEMORY;
        return true;
    }
    return false;
}

bool kvg_fdb_tls_is_required(void)
{
    return required;
}

static const char *text_of(setting which)
{
    static const char *const VARIABLES[SETTINGS] = {"FDB_TLS_CA_FILE", "FDB_TLS_CERTIFICATE_FILE",
                                                    "FDB_TLS_KEY_FILE", "FDB_TLS_PASSWORD",
                                                    "FDB_TLS_VERIFY_PEERS"};
    const char *text = texts[which] != NULL ? texts[which] : getenv(VARIABLES[which]);
    return text != NULL ? text : "";
}

static bool is_given(setting which)
{
    return pems[which] != NULL || *text_of(which) != 0;
}

static bool use_certificates(SSL_CTX *context, setting which, BIO *pem)
{
    size_t count = 0;
    bool ok = true;
    for (X509 *next; ok && (next = lib.PEM_read_bio_X509(pem, NULL, NULL, "")) != NULL; count++) {
        ok = which == AUTHORITY ? lib.X509_STORE_add_cert(lib.SSL_CTX_get_cert_store(context), next)
             : count == 0       ? lib.SSL_CTX_use_certificate(context, next)
                                : lib.SSL_CTX_ctrl(context, SSL_CTRL_CHAIN_CERT, 1, next);
        lib.X509_free(next);
    }
    return ok && count > 0;
}

static bool use_key(SSL_CTX *context, setting which, BIO *pem)
{
    EVP_PKEY *key = lib.PEM_read_bio_PrivateKey(pem, NULL, NULL, (void *)text_of(PASSWORD));
    const bool ok = key != NULL && lib.SSL_CTX_use_PrivateKey(context, key);
    lib.EVP_PKEY_free(key);
    return ok;
}

static bool load(SSL_CTX *context, setting which, bool (*use)(SSL_CTX *, setting, BIO *),
                 const char *as)
{
    const char *bytes = pems[which];
    BIO *pem =
        bytes != NULL ? lib.BIO_new_mem_buf(bytes, -1) : lib.BIO_new_file(text_of(which), "r");
    const char *why = pem == NULL ? strerror(errno) : "it is not that, in PEM";
    const bool ok = pem != NULL && use(context, which, pem);
    lib.BIO_free(pem);
    if (!ok)
        kvg_fdb_explain(0, "cannot use %s as %s: %s", bytes ? "the bytes given" : text_of(which),
                        as, why);
    return ok;
}

static SSL *new_session(void)
{
    SSL_CTX *context = lib.SSL_CTX_new(lib.TLS_client_method());
    const bool ok =
        context != NULL &&
        lib.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL) &&
        (is_given(AUTHORITY) ? load(context, AUTHORITY, use_certificates, "the authority")
                             : lib.SSL_CTX_set_default_verify_paths(context)) &&
        (!is_given(CERTIFICATE) || (load(context, CERTIFICATE, use_certificates, "a certificate") &&
                                    load(context, is_given(KEY) ? KEY : CERTIFICATE, use_key,
                                         "the certificate's key, with its password")));
    SSL *session = ok ? lib.SSL_new(context) : NULL;
    lib.SSL_CTX_free(context);
    return session;
}

/* With no rule the certificate must name the host. Rules are FoundationDB's, which looks at no
 * host. */
static fdb_error_t set_verification(SSL *session, const char *host)
{
    char rules[256];
    const bool fits =
        snprintf(rules, sizeof rules, "%s", text_of(VERIFY_PEERS)) < (int)sizeof rules;
    const char *name = *rules == 0 ? host : NULL;
    bool checks = true;
    for (char *rest = *rules != 0 ? rules : NULL, *rule; (rule = strsep(&rest, ",")) != NULL;) {
        const bool is_name = strncmp(rule, "S.CN=", 5) == 0 || strncmp(rule, "CN=", 3) == 0;
        if (is_name && fits && name == NULL && strpbrk(rule, "|\\") == NULL)
            name = strchr(rule, '=') + 1;
        else if (strcmp(rule, "Check.Valid=0") == 0)
            checks = false;
        else if (strcmp(rule, "Check.Valid=1") != 0)
            return kvg_fdb_unsupported("TLS peer rules other than Check.Valid and one S.CN");
    }
    lib.SSL_set_verify(session, checks || name != NULL ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    return name == NULL || lib.X509_VERIFY_PARAM_set1_ip_asc(lib.SSL_get0_param(session), name) ||
                   (*name != 0 && lib.SSL_set1_host(session, name))
               ? 0
               : kvg_fdb_explain(KVG_FDB_TLS_ERROR, "'%s' cannot be a TLS server's name", name);
}

/* ---- A session ---- */

struct kvg_fdb_tls {
    SSL *session;
    BIO *in, *out; /* The session's. */
    unsigned long failure;
};

void kvg_fdb_tls_close(kvg_fdb_tls *tls)
{
    if (tls != NULL)
        lib.SSL_free(tls->session);
    free(tls);
}

/* After a call that returned `result`. It leaves no error behind in the application's thread. */
static bool only_wants_input(kvg_fdb_tls *tls, int result)
{
    const int outcome = lib.SSL_get_error(tls->session, result);
    tls->failure = outcome == SSL_ERROR_SSL ? lib.ERR_peek_error() : 0;
    lib.ERR_clear_error();
    return outcome == SSL_ERROR_WANT_READ;
}

fdb_error_t kvg_fdb_tls_refusal(const kvg_fdb_tls *tls)
{
    if (tls->failure == 0)
        return 0;
    const long verdict = lib.SSL_get_verify_result(tls->session);
    if (verdict != X509_V_OK && lib.SSL_get_verify_mode(tls->session) != SSL_VERIFY_NONE)
        return kvg_fdb_explain(KVG_FDB_TLS_ERROR, "the gateway's certificate is not trusted: %s",
                               lib.X509_verify_cert_error_string(verdict));
    const char *reason = lib.ERR_reason_error_string(tls->failure);
    return kvg_fdb_explain(KVG_FDB_TLS_ERROR, "TLS with the gateway failed: %s",
                           reason != NULL ? reason : "unknown error");
}

bool kvg_fdb_tls_seal(kvg_fdb_tls *tls, kvg_bytes plain, kvg_buffer *out)
{
    do {
        const int size = (int)KVG_MIN(plain.size, (size_t)PIECE_BYTES);
        if (size > 0 && lib.SSL_write(tls->session, plain.data, size) != size) {
            lib.ERR_clear_error();
            return false;
        }
        plain = kvg_bytes_after(plain, (size_t)size);
        const int waiting = (int)lib.BIO_ctrl(tls->out, BIO_CTRL_PENDING, 0, NULL);
        uint8_t *room = kvg_buffer_extend(out, (size_t)waiting);
        if (room == NULL || (waiting > 0 && lib.BIO_read(tls->out, room, waiting) != waiting))
            return false;
    } while (plain.size > 0);
    return true;
}

bool kvg_fdb_tls_unseal(kvg_fdb_tls *tls, kvg_bytes sealed, kvg_buffer *out)
{
    lib.ERR_clear_error();
    if (lib.BIO_write(tls->in, sealed.data, (int)sealed.size) != (int)sealed.size)
        return false;
    for (uint8_t *room; (room = kvg_buffer_reserve(out, PIECE_BYTES)) != NULL;) {
        const int got = lib.SSL_read(tls->session, room, PIECE_BYTES);
        if (got <= 0)
            return only_wants_input(tls, got);
        out->size += (size_t)got;
    }
    return false;
}

static bool shake_hands(kvg_fdb_tls *tls, int fd)
{
    for (;;) {
        lib.ERR_clear_error();
        const int result = lib.SSL_connect(tls->session);
        const bool goes_on = result == 1 || only_wants_input(tls, result);
        kvg_buffer out = {0};
        const bool sent = kvg_fdb_tls_seal(tls, (kvg_bytes){0}, &out) &&
                          send(fd, out.data, out.size, MSG_NOSIGNAL) == (ssize_t)out.size;
        kvg_buffer_free(&out);
        if (!goes_on || !sent || result == 1)
            return goes_on && sent;
        uint8_t piece[PIECE_BYTES];
        const int got = (int)recv(fd, piece, sizeof piece, 0);
        if (got <= 0 || lib.BIO_write(tls->in, piece, got) != got)
            return false;
    }
}

kvg_fdb_tls *kvg_fdb_tls_connect(int fd, const char *host, fdb_error_t *refusal)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    *refusal = KVG_FDB_TLS_ERROR;
    if (!lib.loaded) {
        kvg_fdb_explain(0, "TLS needs OpenSSL 3, and libssl.so.3 cannot be loaded");
        return NULL;
    }
    SSL *session = new_session();
    if (session == NULL)
        return NULL;
    kvg_fdb_tls *tls = malloc(sizeof *tls);
    BIO *in = lib.BIO_new(lib.BIO_s_mem()), *out = lib.BIO_new(lib.BIO_s_mem());
    if (tls == NULL || in == NULL || out == NULL)
        kvg_fdb_out_of_memory();
    *tls = (kvg_fdb_tls){.session = session, .in = in, .out = out};
    lib.SSL_set_bio(session, in, out);
    if ((*refusal = set_verification(session, host)) == 0) {
        if (shake_hands(tls, fd))
            return tls;
        *refusal = kvg_fdb_tls_refusal(tls);
    }
    kvg_fdb_tls_close(tls);
    return NULL;
}
