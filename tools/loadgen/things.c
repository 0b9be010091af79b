/* things.c: the links and comments of the site `bench`. Each query starts at its key's thing, which
 * must therefore come first in the page. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/loadgen/workload.h"

#define HEAD " HTTP/1.1\r\nHost: 127.0.0.1\r\n"

enum { CREATORS = 100, TOPICS = 47, FIRST_DATE = 1000000000 };

/* No two keys have the same. */
static uint32_t score_of(uint64_t key)
{
    return (uint32_t)key * UINT32_C(2654435761);
}

static void write_put(const load_request *request, kvg_buffer *out)
{
    const uint64_t key = request->key;
    char body[256];
    const int size = snprintf(body, sizeof body,
                              "{\"kind\":\"%s\",\"creator\":\"user%" PRIu64 "\",\"date\":%" PRIu64
                              ",\"properties\":{\"title\":\"The title of thing %" PRIu64
                              "\",\"topic\":%" PRIu64 ",\"score\":%" PRIu32 "}}",
                              key % 3 == 0 ? "link" : "comment", key % CREATORS, FIRST_DATE + key,
                              key, key % TOPICS, score_of(key));
    kvg_buffer_printf(out, "PUT /bench/things/t%" PRIu64 HEAD "Content-Length: %d\r\n\r\n%s", key,
                      size, body);
}

static void write_get(const load_request *request, kvg_buffer *out)
{
    kvg_buffer_printf(out, "GET /bench/things/t%" PRIu64 HEAD "\r\n", request->key);
}

static void write_by_date(const load_request *request, kvg_buffer *out)
{
    kvg_buffer_printf(out, "GET /bench/things?until=%" PRIu64 HEAD "\r\n",
                      FIRST_DATE + request->key);
}

static void write_by_creator(const load_request *request, kvg_buffer *out)
{
    kvg_buffer_printf(out,
                      "GET /bench/things?kind=link&kind=comment&creator=user%" PRIu64
                      "&until=%" PRIu64 HEAD "\r\n",
                      request->key % CREATORS, FIRST_DATE + request->key);
}

static void write_by_topic(const load_request *request, kvg_buffer *out)
{
    kvg_buffer_printf(out,
                      "GET /bench/things?where={\"topic\":%" PRIu64 "}&until=%" PRIu64 HEAD "\r\n",
                      request->key % TOPICS, FIRST_DATE + request->key);
}

static void write_by_score(const load_request *request, kvg_buffer *out)
{
    kvg_buffer_printf(
        out, "GET /bench/things?sort=-score&where={\"score\":{\"lte\":%" PRIu32 "}}" HEAD "\r\n",
        score_of(request->key));
}

static void write_topic_by_score(const load_request *request, kvg_buffer *out)
{
    kvg_buffer_printf(out,
                      "GET /bench/things?sort=-score&where={\"topic\":%" PRIu64
                      ",\"score\":{\"lte\":%" PRIu32 "}}" HEAD "\r\n",
                      request->key % TOPICS, score_of(request->key));
}

static bool check(const load_request *request, kvg_bytes reply)
{
    char own[48];
    const int size = snprintf(own, sizeof own, "{\"name\":\"t%" PRIu64 "\"", request->key);
    const uint8_t *first = memmem(reply.data, reply.size, "{\"name\"", strlen("{\"name\""));
    return first != NULL &&
           kvg_bytes_start_with(kvg_bytes_after(reply, (size_t)(first - reply.data)),
                                kvg_bytes_of(own, (size_t)size));
}

const load_workload load_things_workloads[] = {
    {"things-put", &load_http_framing, 0, write_put, check},
    {"things-get", &load_http_framing, 0, write_get, check},
    {"things-date", &load_http_framing, 0, write_by_date, check},
    {"things-creator", &load_http_framing, 0, write_by_creator, check},
    {"things-topic", &load_http_framing, 0, write_by_topic, check},
    {"things-score", &load_http_framing, 0, write_by_score, check},
    {"things-topic-score", &load_http_framing, 0, write_topic_by_score, check},
    {0},
};
