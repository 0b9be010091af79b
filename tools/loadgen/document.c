#include "tools/loadgen/document.h"

#include <inttypes.h>
#include <stdio.h>

#include "gateway/base/msgpack.h"
#include "tools/loadgen/record.h"

static const char *const GIVEN[] = {"Ada",   "Boris", "Chen", "Dagny", "Emeka", "Farah",
                                    "Goran", "Hana",  "Ines", "Jamal", "Keiko", "Luca",
                                    "Mira",  "Nils",  "Olga", "Pavel"};
static const char *const FAMILY[] = {"Abara",  "Berg",   "Costa",   "Dubois", "Eriksen",  "Fischer",
                                     "Garcia", "Haddad", "Ivanova", "Jensen", "Kowalski", "Larsen",
                                     "Moreau", "Novak",  "Okafor",  "Petrov"};
static const char *const CITIES[] = {"Lisbon", "Nairobi", "Osaka", "Tallinn",
                                     "Quito",  "Perth",   "Leeds", "Austin"};
static const char *const STATUSES[] = {"pending", "paid", "shipped", "delivered"};
static const char *const DOMAINS[] = {"example.com", "example.org", "example.net"};

#define PICK(words, state) ((words)[load_random(state) % KVG_COUNT(words)])

static void put_name(kvg_buffer *out, const char *name)
{
    kvg_mp_put_str(out, kvg_text(name));
}

static void put_number(kvg_buffer *out, const char *name, uint64_t number)
{
    put_name(out, name);
    kvg_mp_put_uint(out, number);
}

static void put_text(kvg_buffer *out, const char *name, const char *text)
{
    put_name(out, name);
    put_name(out, text);
}

void load_document_put(uint64_t key, uint64_t stamp, kvg_buffer *out)
{
    uint64_t state = load_random(&key) ^ stamp;
    const char *given = PICK(GIVEN, &state), *family = PICK(FAMILY, &state);
    const uint64_t time = load_random(&state), item_count = 1 + load_random(&state) % 3;
    char text[64];
    kvg_mp_put_map(out, 9);
    snprintf(text, sizeof text, "ord-%08" PRIx32, (uint32_t)load_random(&state));
    put_text(out, "order_id", text);
    snprintf(text, sizeof text, "%s %s", given, family);
    put_text(out, "customer", text);
    snprintf(text, sizeof text, "%s.%s@%s", given, family, PICK(DOMAINS, &state));
    put_text(out, "email", text);
    put_text(out, "status", PICK(STATUSES, &state));
    snprintf(text, sizeof text, "2027-01-%02uT%02u:%02u:%02uZ", (unsigned)(1 + time % 28),
             (unsigned)((time >> 8) % 24), (unsigned)((time >> 16) % 60),
             (unsigned)((time >> 32) % 60));
    put_text(out, "created_at", text);
    put_name(out, "shipping");
    kvg_mp_put_map(out, 2);
    put_text(out, "city", PICK(CITIES, &state));
    put_number(out, "postcode", 10000 + load_random(&state) % 90000);
    put_name(out, "items");
    kvg_mp_put_array(out, item_count);
    for (uint64_t i = 0; i < item_count; i++) {
        kvg_mp_put_map(out, 3);
        put_number(out, "product_id", load_random(&state) % 5000);
        put_number(out, "quantity", 1 + load_random(&state) % 4);
        put_number(out, "price_cents", 99 + 100 * (load_random(&state) % 200));
    }
    put_text(out, "currency", "EUR");
    put_name(out, "is_gift");
    kvg_mp_put_bool(out, load_random(&state) % 10 == 0);
}
