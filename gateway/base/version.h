/* version.h: the release. The packages take their version from this line. */
#pragma once

#define KVG_VERSION "0.1.0"
