/* probe_tensors FOLDER [OUT SHARD_BYTES]
 * Prints the tensors of FOLDER as JSON, each with its dtype, shape and SHA-256. With OUT, also
 * copies them there, a piece of each in turn. */
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/size.h"
#include "checkpoint/tensor_writer.h"

#define PIECE_BYTES 1001

static json_t *describe(const struct tensor *tensor) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char hex[2 * sizeof digest + 1];
    SHA256(tensor->data, tensor->bytes, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    json_t *shape = json_array();
    for (size_t axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)tensor->shape[axis]));
    return json_pack("[s, o, s]", dtype_name(tensor->dtype), shape, hex);
}

static pare_status copy(struct tensor_writer *writer, const struct tensor *tensors, size_t count,
                        const char *folder) {
    size_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(tensor_writer_declare(writer, &tensors[i]));
        largest = size_max(largest, tensors[i].bytes);
    }
    TRY(tensor_writer_start(writer, folder));
    for (size_t at = 0; at < largest; at += PIECE_BYTES)
        for (const struct tensor *tensor = tensors; tensor < tensors + count; tensor++)
            if (at < tensor->bytes)
                TRY(tensor_writer_append(writer, tensor->name, tensor->data + at,
                                         size_min(PIECE_BYTES, tensor->bytes - at)));
    return tensor_writer_finish(writer);
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 4)
        return 2;
    struct tensor_set *set;
    struct tensor_writer *writer = NULL;
    size_t count = 0;
    pare_status status = tensor_set_open(&set, argv[1]);
    const struct tensor *tensors = set ? tensor_set_all(set, &count) : NULL;
    if (status == PARE_OK && argc == 4)
        status = tensor_writer_open(&writer, strtoull(argv[3], NULL, 10));
    if (writer)
        status = copy(writer, tensors, count, argv[2]);
    if (status == PARE_OK) {
        json_t *all = json_object();
        for (size_t i = 0; i < count; i++)
            json_object_set_new(all, tensors[i].name, describe(&tensors[i]));
        json_dumpf(all, stdout, JSON_INDENT(1));
        json_decref(all);
    } else {
        fprintf(stderr, "%s\n", pare_error_message());
    }
    tensor_writer_close(writer);
    tensor_set_close(set);
    return status != PARE_OK;
}
