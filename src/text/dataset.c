#include "text/dataset.h"

#include "base/report.h"
#include "text/dataset/fields.h"

struct part_reader {
    struct data_files files;
    size_t opened, wanted; /* files */
    struct data_file file;
};

struct dataset {
    struct arena arena;
    struct data_name name;
    struct part_reader *readers;
    const struct data_file *latest;
    bool is_whole;
};

static pare_status open_next_file(struct part_reader *reader, const struct data_part *part) {
    char path[PATH_MAX];
    data_file_close(&reader->file);
    TRY(data_files_fetch(path, &reader->files, reader->opened++));
    TRY(data_file_open(&reader->file, path));
    /* JSON or a table that was taken for prose would be learned with its syntax. */
    if (!part->field || reader->file.format != &plain_text_format)
        return PARE_OK;
    if (span_starts_with(text_skip_blanks(lines_opening(&reader->file.lines)), SPAN("{\"")))
        reader->file.format = &jsonl_format;
    else if (!has_extension(path, "txt") && !has_extension(path, "raw"))
        return fail(PARE_BAD_INPUT,
                    "%s is read as plain text, which has no field \"%s\"; a table must be a file "
                    "whose name ends in .csv or .tsv",
                    path, part->field);
    return PARE_OK;
}

/* Two files that may well hold the same records: one is the other, packed or tokenized. */
static bool are_twins(const char *a, const char *b) {
    size_t stem = (size_t)(data_ending(a) - a);
    return has_extension(a, "idx") != has_extension(b, "idx") ||
           ((size_t)(data_ending(b) - b) == stem && strncmp(a, b, stem) == 0);
}

static void report_files(const pare_reporter *reporter, const struct data_part *part,
                         const struct data_files *files) {
    const struct file_list *list = &files->list;
    if (list->count > 1 || files->left_out)
        report(reporter, PARE_NOTE, "%s: %zu of its %zu data files, from %s on%s%s", part->text,
               list->count, list->count + files->left_out, list->paths[0],
               files->left_out ? "; not " : "", files->left_out_names.text);
    size_t i = 1;
    while (i < list->count && !are_twins(list->paths[i - 1], list->paths[i]))
        i++;
    if (i < list->count)
        report(reporter, PARE_WARNING,
               "%s: both %s and %s are read; if they hold the same text, name one", part->text,
               list->paths[i - 1], list->paths[i]);
}

static pare_status open_parts(struct dataset *dataset, const struct data_query *query,
                              enum text_split split) {
    TRY(data_name_parse(&dataset->name, query->name, &dataset->arena));
    TRY(ARENA_ALLOC(&dataset->arena, dataset->readers, dataset->name.count));
    for (size_t i = 0; i < dataset->name.count; i++) {
        struct data_part *part = &dataset->name.parts[i];
        struct part_reader *reader = &dataset->readers[i];
        part->field = part->field ? part->field : query->text_field;
        reader->file.split = split;
        reader->file.filter =
            (struct field_filter){dataset->is_whole ? NULL : field_is_wanted, part->field};
        TRY(data_files_find(&reader->files, part, query->splits, query->reporter));
        reader->wanted = reader->files.list.count;
        report_files(query->reporter, part, &reader->files);
        TRY(open_next_file(reader, part));
    }
    return PARE_OK;
}

static pare_status open_dataset(struct dataset **dataset, const struct data_query *query,
                                enum text_split split, bool is_whole) {
    TRY(ALLOC(*dataset, 1));
    (*dataset)->is_whole = is_whole;
    pare_status status = open_parts(*dataset, query, split);
    if (status != PARE_OK) {
        dataset_close(*dataset);
        *dataset = NULL;
    }
    return status;
}

pare_status dataset_open(struct dataset **dataset, const struct data_query *query,
                         enum text_split split) {
    return open_dataset(dataset, query, split, false);
}

pare_status dataset_open_whole(struct dataset **dataset, const struct data_query *query) {
    return open_dataset(dataset, query, SPLIT_AT_BLANK_LINES, true);
}

void dataset_close(struct dataset *dataset) {
    if (!dataset)
        return;
    for (size_t i = 0; dataset->readers && i < dataset->name.count; i++) {
        data_file_close(&dataset->readers[i].file);
        data_files_close(&dataset->readers[i].files);
    }
    arena_free(&dataset->arena);
    mem_free(dataset);
}

struct data_name dataset_parts(const struct dataset *dataset) {
    return dataset->name;
}

pare_status dataset_next(struct dataset *dataset, size_t part, struct record *record) {
    struct part_reader *reader = &dataset->readers[part];
    struct data_file *file = &reader->file;
    *record = (struct record){0};
    dataset->latest = file;
    TRY(data_file_next(file));
    while (!file->fields && !file->record.size && !file->has_tokens) {
        if (reader->opened >= reader->wanted)
            return PARE_OK;
        TRY(open_next_file(reader, &dataset->name.parts[part]));
        TRY(data_file_next(file));
    }
    if (file->has_tokens) {
        record->tokens = &file->tokens;
    } else if (file->fields) {
        if (!dataset->is_whole)
            TRY(data_file_locate(file,
                                 fields_settle(&file->fields, dataset->name.parts[part].field)));
        const json_t *text = json_object_get(file->fields, "text");
        *record = (struct record){json_string_value(text), json_string_length(text),
                                  .fields = file->fields};
    } else {
        *record = (struct record){file->record.text, .size = file->record.size};
    }
    return PARE_OK;
}

void dataset_finish_file(struct dataset *dataset, size_t part) {
    dataset->readers[part].wanted = dataset->readers[part].opened;
}

pare_status dataset_locate(const struct dataset *dataset, pare_status status) {
    return data_file_locate(dataset->latest, status);
}

bool dataset_is_one_text(const struct dataset *dataset) {
    return dataset->name.count == 1 && dataset->readers->files.list.count == 1 &&
           dataset->readers->file.format == &plain_text_format;
}
