#include "model/manuscript.h"

#include "checkpoint/manifest.h"
#include "model/parcel.h"

static pare_status write_documents(struct parcel *parcel, void *user) {
    const struct rows *documents = user;
    uint64_t count = documents->count;
    TRY(parcel_host(parcel, &count, sizeof count));
    for (size_t i = 0; i < count; i++) {
        uint64_t length = row_length(documents, i);
        TRY(parcel_host(parcel, &length, sizeof length));
        TRY(parcel_host(parcel, documents->tokens.ids + row_start(documents, i),
                        length * sizeof *documents->tokens.ids));
    }
    return PARE_OK;
}

static pare_status fail_damaged(const struct manuscript *manuscript) {
    return fail(PARE_BAD_INPUT, "%s is damaged; remove its folder to go on", manuscript->path);
}

static pare_status read_document(struct parcel *parcel, struct manuscript *manuscript, int32_t *ids,
                                 size_t most) {
    uint64_t length;
    TRY(parcel_host(parcel, &length, sizeof length));
    if (!length || length > most)
        return fail_damaged(manuscript);
    TRY(parcel_host(parcel, ids, length * sizeof *ids));
    for (size_t i = 0; i < length; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= manuscript->generation->model->vocabulary)
            return fail_damaged(manuscript);
    return rows_append(&manuscript->documents, ids, length);
}

static pare_status read_documents(struct parcel *parcel, void *user) {
    struct manuscript *manuscript = user;
    const struct rows *prompts = manuscript->generation->prompts;
    size_t most = longest_row(prompts, prompts->count) + manuscript->generation->max_tokens;
    uint64_t count;
    int32_t *ids;
    TRY(parcel_host(parcel, &count, sizeof count));
    TRY(ALLOC(ids, most));
    pare_status status = count && count <= prompts->count ? PARE_OK : fail_damaged(manuscript);
    while (status == PARE_OK && manuscript->documents.count < count)
        status = read_document(parcel, manuscript, ids, most);
    mem_free(ids);
    return status;
}

pare_status manuscript_open(struct manuscript *manuscript, const char *root,
                            const struct generation *generation) {
    const struct model *model = generation->model;
    const struct tokens *stops = generation->stop_ids;
    uint64_t hash;
    *manuscript = (struct manuscript){.generation = generation};
    TRY(model_hash(model, &hash));
    json_t *identity = json_pack(
        "{so so so so so so ss}", "model", json_hash(hash), "prompts",
        json_hash(rows_hash(generation->prompts, generation->prompts->count)), "stops",
        manifest_hash(stops->ids, stops->count * sizeof *stops->ids), "max_tokens",
        json_count(generation->max_tokens), "tokens", json_count(generation->token_budget), "seed",
        json_hash(generation->seed), "precision", precision_name(model->backend->precision));
    TRY(shelf_locate(&manuscript->shelf, root, TEXT_STAGE, identity));
    TRY(path_join(manuscript->path, manuscript->shelf.folder, "documents"));
    manuscript->is_saved = path_is_file(manuscript->path);
    return manuscript->is_saved
               ? parcel_read(manuscript->path, model->backend, read_documents, manuscript)
               : PARE_OK;
}

pare_status manuscript_save(struct manuscript *manuscript) {
    TRY(shelf_take(&manuscript->shelf, manuscript->generation->reporter));
    return parcel_write(manuscript->path, manuscript->generation->model->backend, write_documents,
                        &manuscript->documents);
}
