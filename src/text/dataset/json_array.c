/* One array of objects, read an object at a time, however its lines run. */
#include "base/utf8.h"
#include "text/dataset/json_row.h"

#define END_OF_FILE (-1)

static pare_status refuse(struct data_file *file, const char *reason) {
    file->line = file->lines.number + 1;
    return data_file_locate(file, fail(PARE_BAD_INPUT, "%s", reason));
}

/* Uses up blanks, and gives the byte after them. */
static pare_status peek(struct line_reader *lines, int *next) {
    for (;;) {
        struct span text;
        TRY(lines_unread(lines, 1, &text));
        struct span rest = text_skip_blanks(text);
        lines_use(lines, text.size - rest.size);
        *next = rest.size ? (uint8_t)rest.text[0] : END_OF_FILE;
        if (rest.size || !text.size)
            return PARE_OK;
    }
}

/* The object that the unread text opens with. Only brackets are matched; the parser does the rest.
 * A string that runs into a line end stops it there, so that one lost quote is found in place. */
static pare_status find_object(struct data_file *file, struct span *object) {
    struct span text = {0};
    size_t at = 0, depth = 0;
    bool quoted = false;
    do {
        if (at >= text.size)
            TRY(lines_unread(&file->lines, at + 1, &text));
        if (at >= text.size)
            return refuse(file, "the file ends inside this object; it may be cut off");
        if (at > LONGEST_LINE)
            return refuse(file, "this object is longer than the limit of 256 MiB");
        char byte = text.text[at++];
        if (byte == '"')
            quoted = !quoted;
        else if (quoted && byte == '\n')
            break;
        else if (quoted)
            at += byte == '\\';
        else
            depth += (size_t)((byte == '{' || byte == '[') - (byte == '}' || byte == ']'));
    } while (depth);
    *object = span_slice(text, 0, at);
    return PARE_OK;
}

static pare_status end_array(struct data_file *file) {
    int next;
    lines_use(&file->lines, 1);
    TRY(peek(&file->lines, &next));
    return next == END_OF_FILE ? PARE_OK
                               : refuse(file, "more follows the array; make it one array, or "
                                              "JSONL with one object a line");
}

static pare_status next_record(struct data_file *file) {
    struct line_reader *lines = &file->lines;
    bool first = file->line == 0;
    int next;
    TRY(peek(lines, &next));
    if (first || next == ',') {
        lines_use(lines, 1);
        TRY(peek(lines, &next));
    } else if (next != ']' && next != END_OF_FILE) {
        return refuse(file, "expected a comma, or the ] that ends the array");
    }
    if (next == ']')
        return end_array(file);
    if (next == END_OF_FILE)
        return refuse(file, "the file ends before its array does; it may be cut off");
    if (next != '{')
        return refuse(file, "expected an object such as {\"text\": \"...\"}");

    struct span object = {0};
    TRY(find_object(file, &object));
    size_t valid = utf8_valid_prefix(object.text, object.size);
    if (valid < object.size) {
        lines_use(lines, valid);
        return refuse(file, "a byte is not valid UTF-8; convert the file with iconv");
    }
    file->line = lines->number + 1;
    TRY(json_row_take(file, object));
    lines_use(lines, object.size);
    return PARE_OK;
}

const struct data_format json_array_format = {.next = next_record};
