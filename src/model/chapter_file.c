#include "model/chapter_file.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"

#define VERSION 1

struct header {
    char magic[8];
    uint32_t version, chats;
    uint64_t identity;
    uint64_t checksum; /* of the words, seeded with `chats` */
};

struct image {
    struct header header;
    uint32_t words[];
};

static struct header header_for(const uint32_t *words, size_t count, uint32_t chats,
                                uint64_t identity) {
    struct header header = {.version = VERSION, .chats = chats, .identity = identity};
    memcpy(header.magic, "paretext", sizeof header.magic);
    header.checksum = XXH3_64bits_withSeed(words, count * sizeof *words, chats);
    return header;
}

static pare_status save(struct image *image, const struct chapter *chapter, const char *path,
                        uint64_t identity) {
    size_t count = chapter->texts.rows.tokens.count;
    TRY(sequences_to_words(image->words, &chapter->texts));
    image->header = header_for(image->words, count, (uint32_t)chapter->chats, identity);
    char draft[PATH_MAX];
    TRY(file_name_draft(draft, path));
    return file_publish(draft, file_write(draft, image, sizeof *image + count * sizeof(uint32_t)),
                        path);
}

pare_status chapter_save(const struct chapter *chapter, const char *path, uint64_t identity) {
    struct image *image =
        mem_alloc(sizeof *image + chapter->texts.rows.tokens.count * sizeof *image->words, 1);
    pare_status status = image ? save(image, chapter, path, identity) : PARE_NO_MEMORY;
    mem_free(image);
    return status;
}

static pare_status load(struct chapter *chapter, const struct mapping *file, uint64_t identity,
                        size_t vocabulary) {
    const struct image *image = (const void *)file->data;
    if (file->size <= sizeof *image)
        return PARE_OK;
    size_t count = (file->size - sizeof *image) / sizeof *image->words;
    struct header expected = header_for(image->words, count, image->header.chats, identity);
    if (memcmp(&image->header, &expected, sizeof expected) != 0)
        return PARE_OK;
    TRY(sequences_add_words(&chapter->texts, image->words, count));
    bool sound = image->header.chats < chapter->texts.rows.count;
    for (size_t i = 0; i < count; i++)
        sound &= (size_t)chapter->texts.rows.tokens.ids[i] < vocabulary;
    chapter->chats = image->header.chats;
    if (!sound)
        sequences_clear(&chapter->texts);
    return PARE_OK;
}

pare_status chapter_load(struct chapter *chapter, const char *path, uint64_t identity,
                         size_t vocabulary) {
    sequences_clear(&chapter->texts);
    if (!path_is_file(path))
        return PARE_OK;
    struct mapping file;
    TRY(mapping_open(&file, path));
    pare_status status = load(chapter, &file, identity, vocabulary);
    mapping_close(&file);
    return status;
}
