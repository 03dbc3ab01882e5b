/* The cells of CSV and its kin, as RFC 4180 quotes them. */
#ifndef PARE_TEXT_DATASET_CELLS_H
#define PARE_TEXT_DATASET_CELLS_H

#include "text/dataset/lines.h"

/* Set the first three fields, and zero the rest. */
struct cell_reader {
    struct line_reader *lines;
    char separator;
    bool keeps_line_ends; /* in a quoted cell, CRLF and CR do not become LF */
    size_t line;          /* where the row begins */
    struct span rest;     /* of the row's latest line; without text after its last cell */
    struct buffer cell;
};

/* Moves to the next line that is not blank. After the last, `rest` has no text. */
pare_status cells_begin_row(struct cell_reader *reader);

/* While `rest` has text: sets `cell`. */
pare_status cells_next(struct cell_reader *reader);

#endif
