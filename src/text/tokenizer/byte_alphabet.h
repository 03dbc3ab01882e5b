/* GPT-2's spelling of bytes: a visible Latin-1 character stands for its own code, and the other 68
 * bytes take the characters from U+0100 on, in order. */
#ifndef PARE_TEXT_TOKENIZER_BYTE_ALPHABET_H
#define PARE_TEXT_TOKENIZER_BYTE_ALPHABET_H

#include <stdint.h>

enum {
    BYTE_ALPHABET_END = 0x144
};

static inline int32_t character_of_byte(uint8_t byte) {
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

/* -1 for a character outside the alphabet. */
static inline int byte_of_character(int32_t point) {
    if (point < 0x100)
        return character_of_byte((uint8_t)point) == point ? point : -1;
    if (point < 0x121)
        return point - 0x100;
    if (point < 0x143)
        return point - 0x121 + 0x7F;
    return point == 0x143 ? 0xAD : -1;
}

#endif
