#include "base/utf8.h"

#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

size_t utf8_valid_prefix(const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < size) {
        uint64_t word;
        if (size - at >= sizeof word) {
            memcpy(&word, bytes + at, sizeof word);
            if (!(word & 0x8080808080808080U)) {
                at += sizeof word;
                continue;
            }
        }
        utf8proc_int32_t point;
        utf8proc_ssize_t length =
            utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(size - at), &point);
        if (length < 0)
            break;
        at += (size_t)length;
    }
    return at;
}

void utf8_make_printable(char *text) {
    size_t size = strlen(text);
    for (size_t at = 0; (at += utf8_valid_prefix(text + at, size - at)) < size;)
        text[at] = '?';
    for (size_t at = 0; at < size; at++) {
        uint8_t byte = (uint8_t)text[at];
        if (byte == 0xC2 && (uint8_t)text[at + 1] < 0xA0) /* U+0080 to U+009F */
            text[at] = text[at + 1] = '?';
        else if (byte < ' ' || byte == 0x7F)
            text[at] = '?';
    }
}
