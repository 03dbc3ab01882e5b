#include "store/seal.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "store/fingerprint.h"

struct seal {
    char path[PATH_MAX], text[18];
};

static pare_status find_seal(struct seal *seal, const char *path, const char *contents) {
    uint64_t hash;
    TRY(fingerprint_file(&hash, contents));
    snprintf(seal->text, sizeof seal->text, "%016" PRIx64 "\n", hash);
    return path_format(seal->path, "%s.xxh3", path);
}

pare_status seal_make(const char *path, const char *draft) {
    struct seal seal;
    TRY(find_seal(&seal, path, draft));
    remove(seal.path);
    return file_write(seal.path, seal.text, sizeof seal.text - 1);
}

pare_status seal_check(const char *path) {
    struct seal seal;
    struct mapping stored;
    TRY(find_seal(&seal, path, path));
    TRY(mapping_open(&stored, seal.path));
    bool holds = mapping_begins_with(&stored, seal.text);
    mapping_close(&stored);
    return holds ? PARE_OK : fail(PARE_BAD_INPUT, "its checksum differs");
}
