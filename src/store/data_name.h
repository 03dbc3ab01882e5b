/* What a command is given as its data:
 *
 *     PLACE[:WORD]...[#FIELD]              one part
 *     WEIGHT PART WEIGHT PART ...          a blend
 *
 * A name that is the path of something means just that, whatever signs it holds. */
#ifndef PARE_STORE_DATA_NAME_H
#define PARE_STORE_DATA_NAME_H

#include "base/memory.h"

#define MOST_DATA_WORDS 4

enum place_kind {
    PLACE_PATH, /* a file, a pipe or a folder, which need not exist */
    PLACE_GLOB,
    PLACE_HUB,
};

struct data_part {
    const char *text; /* as written, without the weight */
    double share;     /* those of a name add up to 1 */
    const char *place;
    enum place_kind kind;
    const char *words[MOST_DATA_WORDS + 1]; /* that choose among its files; NULL after the last */
    const char *field;                      /* may be NULL */
};

struct data_name {
    struct data_part *parts;
    size_t count;
};

pare_status data_name_parse(struct data_name *name, const char *text, struct arena *arena);

/* The part whose turn it is, when each has given so many tokens. */
size_t data_part_behind(struct data_name name, const size_t *given);

/* Where the ending of a file's name begins, such as ".jsonl.gz"; at its end if it has none. */
const char *data_ending(const char *path);

/* In any letter case, and before that of a compression. `extension` has no dot. */
bool has_extension(const char *path, const char *extension);

/* Whether the ending is that of a format which pare reads. */
bool is_named_as_data(const char *path);

#endif
