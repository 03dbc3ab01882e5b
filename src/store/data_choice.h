/* Which of a dataset's files are meant. Their paths tell, as in "en/c4-train.00000.json.gz". */
#ifndef PARE_STORE_DATA_CHOICE_H
#define PARE_STORE_DATA_CHOICE_H

#include "store/data_name.h"

/* Zeroed, it is empty and ready. */
struct file_list {
    const char **paths;
    size_t count, capacity;
    struct arena arena;
};

pare_status file_list_add(struct file_list *files, const char *path);
void file_list_free(struct file_list *files);

/* So that part-2 comes before part-10. */
void file_list_sort(struct file_list *files);

/* Lists of the words for splits, which end with NULL. Of those wanted, the first that any file has
 * is taken. */
extern const char *const splits_to_learn[], *const splits_to_hold_out[], *const splits_to_score[];

/* Whether a file in a folder holds data, by its name. */
bool is_data_file(const char *path);

/* Keeps those that have the part's words and, unless these name a split, are of no other split than
 * the wanted one. `splits` may be NULL, for all. Paths are relative to the part's place, and keep
 * their order. */
pare_status choose_data_files(struct file_list *files, const struct data_part *part,
                              const char *const *splits);

#endif
