/* Finds the name that a mistyped word was meant to be. */
#ifndef PARE_CLI_SPELLING_H
#define PARE_CLI_SPELLING_H

#include <stddef.h>

struct guess {
    const char *word;
    size_t length;
    const char *name; /* the best so far; NULL if none is close */
    size_t distance;
};

void guess_consider(struct guess *guess, const char *name);

#endif
