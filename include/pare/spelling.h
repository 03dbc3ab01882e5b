/* Finds the name that a mistyped word was meant to be. */
#ifndef PARE_SPELLING_H
#define PARE_SPELLING_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Set the word and its length, then consider each name. */
typedef struct pare_guess {
    const char *word;
    size_t length;
    const char *name; /* the best so far; NULL if none is close */
    size_t distance;
} pare_guess;

void pare_guess_consider(pare_guess *guess, const char *name);

#ifdef __cplusplus
}
#endif

#endif
