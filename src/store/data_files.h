/* The files of one part of a data name. Those of the hub are downloaded one by one, as needed. */
#ifndef PARE_STORE_DATA_FILES_H
#define PARE_STORE_DATA_FILES_H

#include "base/file.h"
#include "base/names.h"
#include "store/data_choice.h"

/* Zeroed, it may be closed. */
struct data_files {
    struct file_list list;           /* below `folder` */
    const char *folder;              /* NULL if the paths stand alone */
    const char *commit;              /* NULL unless they are the hub's */
    size_t left_out;                 /* data files that were not chosen */
    struct name_list left_out_names; /* the first few */
    struct hub_repository *hub;
};

/* `splits` is as for choose_data_files. Finds one file at least. `reporter` hears of downloads. */
pare_status data_files_find(struct data_files *files, const struct data_part *part,
                            const char *const *splits, const pare_reporter *reporter);
void data_files_close(struct data_files *files);

pare_status data_files_fetch(char path[static PATH_MAX], struct data_files *files, size_t index);

/* The file of tokens that belongs to one of Megatron's indexes. */
pare_status megatron_tokens_path(char path[static PATH_MAX], const char *index);

#endif
