#include "pare/spelling.h"

#include <stdbool.h>
#include <string.h>

#define LONGEST_WORD 32

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Levenshtein's, a row at a time. */
static size_t edit_distance(const char *word, size_t length, const char *name) {
    size_t row[LONGEST_WORD + 1];
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replacing = diagonal + (word[i - 1] != *name);
            diagonal = row[i];
            row[i] = least(replacing, least(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

void pare_guess_consider(pare_guess *guess, const char *name) {
    if (guess->length < 3 || guess->length > LONGEST_WORD)
        return;
    size_t distance = edit_distance(guess->word, guess->length, name);
    bool close =
        3 * distance <= guess->length || memmem(name, strlen(name), guess->word, guess->length);
    if (close && (!guess->name || distance < guess->distance)) {
        guess->name = name;
        guess->distance = distance;
    }
}
