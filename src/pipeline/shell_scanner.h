/* Follows text for the shell far enough to tell how a variable must be written at each place. */
#ifndef PARE_PIPELINE_SHELL_SCANNER_H
#define PARE_PIPELINE_SHELL_SCANNER_H

#include "text/buffer.h"

enum shell_place {
    SHELL_WORD, /* bare, or between double quotes */
    SHELL_SINGLE_QUOTES,
    SHELL_DOCUMENT,         /* of <<EOF */
    SHELL_LITERAL_DOCUMENT, /* of <<'EOF', which expands nothing */
};

#define SHELL_MAX_NESTING 64

/* Zeroed, it stands at the start. */
struct shell_scanner {
    char quote, previous;
    char outer_quotes[SHELL_MAX_NESTING]; /* around each open parenthesis */
    size_t depth, arithmetic_depth;
    bool in_comment, in_document, document_is_literal;
    struct span delimiter; /* of a here-document that is open, or begins on the next line */
};

/* Takes one character or a few. `text` is not empty, and runs to the end of the script. */
size_t shell_scanner_step(struct shell_scanner *scanner, const char *text);

enum shell_place shell_scanner_place(const struct shell_scanner *scanner);

#endif
