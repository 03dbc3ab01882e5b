/* For libraries that are loaded on demand. */
#ifndef PARE_BASE_LIBRARY_H
#define PARE_BASE_LIBRARY_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* `pointer` is the address of a pointer to a function or an object. */
static inline bool library_find(void *library, const char *name, void *pointer) {
    void *found = dlsym(library, name);
    memcpy(pointer, (const void *)&found, sizeof found);
    return found;
}

#endif
