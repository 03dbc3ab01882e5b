/* The allowed names, for a message that refuses another. */
#ifndef PARE_BASE_NAMES_H
#define PARE_BASE_NAMES_H

#include <stdio.h>
#include <string.h>

struct name_list {
    char text[512];
};

static inline void name_list_add(struct name_list *list, const char *name) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "", name);
}

#endif
