/* proxy.h: passes messages on to the upstream that has their records. */
#pragma once

#include "protocols/aerospike/pipeline.h"

/* For a listener that has an upstream. Begins the client's visit, which its caller ends once the
 * pipeline is flushed. False if the request is the engine's, and so has yet to be answered. */
bool kvg_as_proxy_serve(kvg_as_pipeline *pipeline, const kvg_as_message *request);
