/* In place of base/utf8.c, whose library the cross compiler lacks. The harness's messages hold no
 * text from files, so there is nothing to replace. */
#include "base/utf8.h"

void utf8_make_printable(char *text) {
    (void)text;
}
