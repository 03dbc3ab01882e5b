/* An output folder that appears whole or not at all. It is written under another name beside its
 * destination, then renamed. */
#ifndef PARE_STORE_OUTPUT_H
#define PARE_STORE_OUTPUT_H

#include <stddef.h>

#include "base/file.h"

struct output_request {
    const char *path;
    bool overwrite;
    const char *const *inputs; /* files and folders that must survive; NULL entries are skipped */
    size_t input_count;
    uint64_t bytes; /* the expected size, checked against the free space */
};

struct output;

/* Makes every refusal that can be made before the work starts. */
pare_status output_begin(struct output **output, const struct output_request *request);

/* The folder to write into. */
const char *output_folder(const struct output *output);

pare_status output_publish(struct output *output);

/* Removes whatever was not published. Accepts NULL. */
void output_close(struct output *output);

#endif
