/* proxy.h: a client's connection, while routes send spaces to a real Tarantool server.
 *
 * If every name is routed there, the server has the application too: calls, transactions and the
 * system spaces are its own. Otherwise only statements on its spaces go there.
 *
 * Each client has a session of its own on the server. One of the server's own users is that user
 * there: its proof of the password, and the hash that the server keeps, yield what a login takes.
 * Any other user is checked here, and works there as the store's. Everything is on the client's
 * loop. */
#pragma once

#include "protocols/tarantool/client.h"

/* For `input`, which starts with a whole packet: passes on or answers some, and returns their size.
 * With 0 the caller answers the first by itself, and then, if it has a proxy, makes the second
 * call. */
size_t kvg_tnt_proxy_serve(kvg_tnt_client *client, kvg_bytes input);
void kvg_tnt_proxy_served(kvg_tnt_client *client);

/* When a request in Lua, or a stream, has ended. */
void kvg_tnt_proxy_review(kvg_tnt_client *client);
/* For a client that has gone: ends its sessions on the server. Does not park. */
void kvg_tnt_proxy_hang_up(kvg_tnt_client *client);
void kvg_tnt_proxy_free(kvg_tnt_client *client);

/* What to greet a client as: the server that it will be talking to, if that is older. */
uint32_t kvg_tnt_proxy_version(const kvg_tnt_client *client);

/* ---- For the switch. Each is for all the clients of this loop. ---- */

/* Ends their sessions on `store`, and appends the ids that those had, as MessagePack. */
void kvg_tnt_proxies_release(const kvg_store *store, kvg_buffer *ids, size_t *count);
/* Gives this gateway the keys that they watched on the server. */
void kvg_tnt_proxies_watch_here(void);
/* Runs their on_disconnect triggers, before the application stops. Parks. */
void kvg_tnt_proxies_take_leave(void);
