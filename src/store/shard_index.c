#include "store/shard_index.h"

#include "base/file.h"
#include "base/size.h"

#define MAX_INDEX_BYTES (256 * MIB)

pare_status shard_index_read(struct shard_index *index, const char *path) {
    json_t *document, *home;
    *index = (struct shard_index){0};
    TRY(json_read_object(&document, path, MAX_INDEX_BYTES));
    *index = (struct shard_index){json_incref(json_field(document, "weight_map")), json_object()};
    json_decref(document);
    if (!json_object_size(index->weight_map))
        return fail(PARE_BAD_INPUT, "%s has no weight_map from tensors to files", path);
    const char *tensor;
    json_object_foreach(index->weight_map, tensor, home) {
        const char *shard = json_text(home);
        if (!shard)
            return fail(PARE_BAD_INPUT, "%s: tensor %s needs a file name", path, tensor);
        if (!path_stays_inside(shard))
            return fail(PARE_BAD_INPUT, "%s: \"%s\" is not the name of a file inside the folder",
                        path, shard);
        TRY(json_put(index->shards, shard, json_true()));
    }
    return PARE_OK;
}

void shard_index_close(struct shard_index *index) {
    json_decref(index->weight_map);
    json_decref(index->shards);
    *index = (struct shard_index){0};
}
