#include "protocols/aerospike/aerospike.h"

static const kvg_model model = {.name = "aerospike"};

const kvg_protocol kvg_aerospike_protocol = {.model = &model};
