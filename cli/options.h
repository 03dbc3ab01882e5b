/* One table of options serves parsing and help. Each option names a field of a struct. */
#ifndef PARE_CLI_OPTIONS_H
#define PARE_CLI_OPTIONS_H

#include "pare/pare.h"

enum option_kind {
    OPTION_FLAG,         /* bool */
    OPTION_TEXT,         /* const char * */
    OPTION_LIST,         /* pare_names; may be repeated */
    OPTION_COUNT,        /* size_t, 1 or more */
    OPTION_SEED,         /* uint64_t */
    OPTION_BYTES,        /* uint64_t, with an optional KB, MB or GB */
    OPTION_NUMBER,       /* double */
    OPTION_GIVEN_AMOUNT, /* pare_amount */
    OPTION_GIVEN_NUMBER, /* pare_number */
    /* Texts too, but a recipe checks them and follows them from task to task. */
    OPTION_MODEL,  /* a folder or a hub id */
    OPTION_INPUT,  /* a file or a folder to read */
    OPTION_OUTPUT, /* a folder to write */
};

/* A table ends with an option that has no name. */
struct option {
    const char *name;
    const char *value; /* what help calls its value */
    size_t offset;
    enum option_kind kind;
    bool required;
    char letter;
    const char *help;
};

/* A table, and the struct that it fills. */
struct option_set {
    const struct option *options;
    void *fields;
};

/* Fills the sets' fields and *operand, the one argument that is no option. Prints the error and
 * returns false on bad usage. Lists are to be freed in either case. */
bool parse_options(const struct option_set *sets, size_t set_count, const char **operand,
                   const char *command, char **arguments);
void free_options(const struct option_set *set);

/* Whether the arguments ask for help, whatever else is wrong with them. */
bool asks_for_help(char **arguments);

void print_options(const struct option *options);

#endif
