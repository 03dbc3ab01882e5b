#ifndef PARE_BASE_UTF8_H
#define PARE_BASE_UTF8_H

#include <stddef.h>

/* The length of the longest prefix that is valid UTF-8; `size` if all of it is. */
size_t utf8_valid_prefix(const char *text, size_t size);

/* Replaces control characters and invalid bytes with '?', so that a name taken from a file can
 * neither break a message's line nor steer a terminal. */
void utf8_make_printable(char *text);

#endif
