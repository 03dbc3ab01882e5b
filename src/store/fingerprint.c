#include "store/fingerprint.h"

#include <sys/mman.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/size.h"
#include "store/model_files.h"

#define BYTES_AT_ONCE (16 * MIB)

pare_status fingerprint_file(uint64_t *hash, const char *path) {
    struct mapping file;
    TRY(mapping_open(&file, path));
    *hash = 0;
    for (size_t at = 0; at < file.size; at += BYTES_AT_ONCE) {
        size_t size = size_min(BYTES_AT_ONCE, file.size - at);
        *hash = XXH3_64bits_withSeed(file.data + at, size, *hash);
        madvise((void *)(file.data + at), size, MADV_DONTNEED);
    }
    mapping_close(&file);
    return PARE_OK;
}

pare_status fingerprint_settings(uint64_t *hash, const char *folder) {
    static const char default_template[] = TEMPLATE_FOLDER "/default.jinja";
    static const char tool_template[] = TEMPLATE_FOLDER "/tool_use.jinja";
    static const char *const names[] = {
        "config.json",       "hf_quant_config.json",  "generation_config.json",
        "tokenizer.json",    "tokenizer_config.json", "special_tokens_map.json",
        "added_tokens.json", "chat_template.jinja",   "chat_template.json",
        default_template,    tool_template,
    };
    uint64_t hashes[COUNT_OF(names)] = {0}, own = 0;
    char path[PATH_MAX];
    TRY(find_gguf(path, folder));
    if (*path)
        TRY(fingerprint_file(&own, path));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        TRY(path_join(path, folder, names[i]));
        if (path_is_file(path))
            TRY(fingerprint_file(&hashes[i], path));
    }
    *hash = XXH3_64bits_withSeed(hashes, sizeof hashes, own);
    return PARE_OK;
}
