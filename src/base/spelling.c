#include "pare/spelling.h"

#include <stdbool.h>
#include <string.h>

#define LONGEST_WORD 32

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Levenshtein's, in which two neighbours that swap count as one edit. Three rows take turns. */
static size_t edit_distance(const char *word, size_t length, const char *name) {
    size_t rows[3][LONGEST_WORD + 1], count = strlen(name);
    for (size_t i = 0; i <= length; i++)
        rows[0][i] = i;
    for (size_t j = 1; j <= count; j++) {
        size_t *row = rows[j % 3];
        const size_t *above = rows[(j + 2) % 3], *higher = rows[(j + 1) % 3];
        row[0] = j;
        for (size_t i = 1; i <= length; i++) {
            row[i] =
                least(above[i - 1] + (word[i - 1] != name[j - 1]), least(above[i], row[i - 1]) + 1);
            if (i > 1 && j > 1 && word[i - 1] == name[j - 2] && word[i - 2] == name[j - 1])
                row[i] = least(row[i], higher[i - 2] + 1);
        }
    }
    return rows[count % 3][length];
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
