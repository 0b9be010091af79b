/* listener_reader.c: reads what each listener holds its clients to: TLS, limits and the address to
 * advertise. A listener's own key comes before the one at the top of the file. */
#include <ctype.h>
#include <stdio.h>

#include "gateway/base/text.h"
#include "gateway/config/reader_internal.h"
#include "gateway/net/tls.h"

enum { LEAST_REQUEST_BYTES = 1024, MOST_OPERATIONS_PER_S = 1000 * 1000 * 1000 };

static bool read_limits(const kvg_setting *written, kvg_limits *out, kvg_error *err)
{
    static const char *const KEYS[] = {"connections", "request_size", "idle", "rate", NULL};
    const kvg_setting *size = kvg_setting_find(written, "request_size");
    if (!kvg_setting_check_map(written, KEYS, err) ||
        !kvg_setting_uint(kvg_setting_find(written, "connections"), 0, INT32_MAX, &out->connections,
                          err) ||
        !kvg_setting_size(size, &out->request_bytes, err) ||
        !kvg_setting_duration(kvg_setting_find(written, "idle"), &out->idle_us, err) ||
        !kvg_setting_uint(kvg_setting_find(written, "rate"), 0, MOST_OPERATIONS_PER_S,
                          &out->operations_per_s, err))
        return false;
    return size == NULL || out->request_bytes == 0 || out->request_bytes >= LEAST_REQUEST_BYTES ||
           kvg_setting_fail(size, err, "under %d bytes, clients could not even log in",
                            LEAST_REQUEST_BYTES);
}

bool kvg_config_advertise(const char *text, bool with_port, kvg_lobby_rules *out, kvg_error *err)
{
    const bool six = text[0] == '[';
    size_t host_size = six;
    while (isalnum((unsigned char)text[host_size]) ||
           (text[host_size] != 0 && strchr(six ? ":." : ".-_", text[host_size]) != NULL))
        host_size++;
    kvg_bytes rest = kvg_text(text + host_size);
    uint64_t port;
    if (host_size == 0 || strlen(text) >= sizeof out->advertised ||
        (six && !kvg_text_strip_prefix(&rest, "]")) ||
        (rest.size > 0 && !(kvg_text_strip_prefix(&rest, ":") &&
                            kvg_text_read_number(rest, &port) && port - 1 < UINT16_MAX)))
        return kvg_fail(err, KVG_INVALID, "'%.200s' is not HOST, HOST:PORT or [IPv6]:PORT", text);
    if (rest.size > 0 && !with_port)
        return kvg_fail(err, KVG_INVALID,
                        "this is for every listener, so it takes no port; a listener's own "
                        "advertise does");
    snprintf(out->advertised, sizeof out->advertised, "%s", text);
    return true;
}

static bool read_advertised(const kvg_setting *written, bool with_port, kvg_lobby_rules *out,
                            kvg_error *err)
{
    const char *text = "";
    return kvg_setting_text(written, &text, err) &&
           (*text == 0 || kvg_config_advertise(text, with_port, out, err) ||
            kvg_setting_fail(written, err, "%s", err->message));
}

static bool read_tls(const kvg_setting *shared, const kvg_setting *own, SSL_CTX **out,
                     kvg_error *err)
{
    bool wanted = true;
    if (own != NULL && own->kind != KVG_SETTING_SCALAR)
        return kvg_tls_configure(own, out, err);
    if (!kvg_setting_bool(own, &wanted, err))
        return false;
    return !wanted || (shared == NULL && own == NULL) ||
           kvg_tls_configure(shared != NULL ? shared : own, out, err);
}

bool kvg_config_read_rules(const kvg_setting *root, const kvg_setting *listener,
                           kvg_lobby_rules *out, kvg_error *err)
{
    return read_limits(kvg_setting_find(root, "limits"), &out->limits, err) &&
           read_limits(kvg_setting_find(listener, "limits"), &out->limits, err) &&
           read_advertised(kvg_setting_find(root, "advertise"), false, out, err) &&
           read_advertised(kvg_setting_find(listener, "advertise"), true, out, err) &&
           read_tls(kvg_setting_find(root, "tls"), kvg_setting_find(listener, "tls"), &out->tls,
                    err);
}
