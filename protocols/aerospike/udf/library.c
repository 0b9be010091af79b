#include "protocols/aerospike/udf/library.h"

#include <stdlib.h>

void kvg_as_library_release(kvg_as_library *library)
{
    if (library == NULL || --library->holders > 0)
        return;
    kvg_arena_free(&library->arena);
    free(library);
}

static int compare_name(const void *name, const void *module)
{
    return kvg_bytes_compare(*(const kvg_bytes *)name, ((const kvg_as_module *)module)->name);
}

const kvg_as_module *kvg_as_library_find(const kvg_as_library *library, kvg_bytes name)
{
    return library->count == 0 ? NULL
                               : bsearch(&name, library->modules, library->count,
                                         sizeof *library->modules, compare_name);
}
