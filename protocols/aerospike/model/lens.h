#pragma once

#include "gateway/ir/lens.h"

extern const kvg_lens kvg_as_lens;
