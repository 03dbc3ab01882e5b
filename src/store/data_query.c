#include "store/data_query.h"

#include <string.h>
#include <xxhash.h>

#include "store/fingerprint.h"

pare_status data_visit(const struct data_query *query, data_visitor *visit, void *user) {
    struct arena arena = {0};
    struct data_name name;
    pare_status status = data_name_parse(&name, query->name, &arena);
    for (size_t i = 0; status == PARE_OK && i < name.count; i++) {
        struct data_part *part = &name.parts[i];
        struct data_files files;
        part->field = part->field ? part->field : query->text_field;
        status = data_files_find(&files, part, query->splits, query->reporter);
        if (status == PARE_OK && visit)
            status = visit(user, part, &files);
        data_files_close(&files);
    }
    arena_free(&arena);
    return status;
}

pare_status data_check(const struct data_query *query) {
    return data_visit(query, NULL, NULL);
}

static void mix(struct data_fingerprint *fingerprint, const void *data, size_t size) {
    fingerprint->hash = XXH3_64bits_withSeed(data, size, fingerprint->hash);
}

static pare_status mix_file(struct data_fingerprint *fingerprint, const char *path) {
    uint64_t hash = 0;
    if (path_is_file(path))
        TRY(fingerprint_file(&hash, path));
    else
        fingerprint->has_pipe = true;
    if (fingerprint->hash)
        mix(fingerprint, &hash, sizeof hash);
    else
        fingerprint->hash = hash;
    return PARE_OK;
}

static pare_status mix_part(void *user, const struct data_part *part, struct data_files *files) {
    struct data_fingerprint *fingerprint = user;
    char path[PATH_MAX], tokens[PATH_MAX];
    if (part->share < 1)
        mix(fingerprint, &part->share, sizeof part->share);
    if (part->field)
        mix(fingerprint, part->field, strlen(part->field) + 1);
    if (files->commit)
        mix(fingerprint, files->commit, strlen(files->commit));
    for (size_t i = 0; i < files->list.count; i++) {
        if (files->commit) {
            mix(fingerprint, files->list.paths[i], strlen(files->list.paths[i]) + 1);
            continue;
        }
        TRY(data_files_fetch(path, files, i));
        TRY(mix_file(fingerprint, path));
        TRY(megatron_tokens_path(tokens, path));
        if (has_extension(path, "idx") && path_is_file(tokens))
            TRY(mix_file(fingerprint, tokens));
    }
    return PARE_OK;
}

pare_status data_fingerprint(struct data_fingerprint *fingerprint, const struct data_query *query) {
    *fingerprint = (struct data_fingerprint){0};
    return data_visit(query, mix_part, fingerprint);
}
