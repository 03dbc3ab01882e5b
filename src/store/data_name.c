#include "store/data_name.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "store/hub_repository.h"

#define BLANKS " \t\r\n"

static bool ends_with(const char *start, const char *end, const char *ending) {
    size_t size = strlen(ending);
    return (size_t)(end - start) >= size && strncasecmp(end - size, ending, size) == 0;
}

static const char *compression_ending(const char *path) {
    static const char *const endings[] = {".gz", ".zst", ".zstd", ".xz",
                                          ".bz2"}; /* the last two, to be refused */
    const char *end = path + strlen(path);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (ends_with(path, end, endings[i]))
            return end - strlen(endings[i]);
    return end;
}

const char *data_ending(const char *path) {
    const char *name = basename(path), *end = compression_ending(name);
    const char *dot = memrchr(name, '.', (size_t)(end - name));
    return dot ? dot : end;
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = data_ending(path), *end = compression_ending(path);
    return (size_t)(end - dot) == 1 + strlen(extension) && ends_with(dot, end, extension);
}

bool is_named_as_data(const char *path) {
    static const char *const extensions[] = {"jsonl", "ndjson", "json",    "txt", "raw",
                                             "csv",   "tsv",    "parquet", "idx"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (has_extension(path, extensions[i]))
            return true;
    return false;
}

/* What cannot be looked at counts, so that opening it tells why. */
static bool exists(const char *path) {
    return access(path, F_OK) == 0 || errno == EACCES || errno == ELOOP;
}

static pare_status take_words(struct data_part *part, char *place) {
    char *colon = strchr(basename(place), ':');
    for (size_t i = 0; colon; i++) {
        if (i == MOST_DATA_WORDS || !colon[1] || colon[1] == ':')
            return fail(PARE_BAD_OPTION, "%s: up to %d words may follow, each after one colon",
                        part->text, MOST_DATA_WORDS);
        *colon = '\0';
        part->words[i] = colon + 1;
        colon = strchr(colon + 1, ':');
    }
    return PARE_OK;
}

/* A slip in the path of a local file should not send anyone to the hub. */
static bool is_hub_dataset(const char *place) {
    char owner[PATH_MAX];
    return is_hub_id(place) && !is_named_as_data(place) &&
           path_format(owner, "%.*s", (int)strcspn(place, "/"), place) == PARE_OK && !exists(owner);
}

/* Megatron's datasets go by what their two files' names share, and here by their index. */
static pare_status settle_place(struct data_part *part, struct arena *arena) {
    const char *place = part->place;
    char *index;
    size_t stem = strlen(place) - (ends_with(place, place + strlen(place), ".bin") ? 4 : 0);
    TRY(ARENA_PRINTF(arena, index, "%.*s.idx", (int)stem, place));
    if ((place[stem] || !exists(place)) && path_is_file(index))
        part->place = index;
    else if (!exists(place) && strpbrk(place, "*?["))
        part->kind = PLACE_GLOB;
    else if (!exists(place) && is_hub_dataset(place))
        part->kind = PLACE_HUB;
    return PARE_OK;
}

static pare_status parse_part(struct data_part *part, const char *text, size_t size,
                              struct arena *arena) {
    char *place;
    TRY(ARENA_PRINTF(arena, part->text, "%.*s", (int)size, text));
    TRY(ARENA_PRINTF(arena, place, "%s", part->text));
    char *mark = exists(place) ? NULL : strrchr(basename(place), '#');
    if (mark && mark[1]) {
        *mark = '\0';
        part->field = mark + 1;
    }
    if (!exists(place))
        TRY(take_words(part, place));
    part->place = place;
    return settle_place(part, arena);
}

/* The length of the number that opens the text and has a blank after it, or 0. */
static size_t weight_at(const char *text) {
    size_t size = strspn(text, "0123456789.");
    size_t dots = 0;
    for (size_t i = 0; i < size; i++)
        dots += text[i] == '.';
    return size > dots && dots <= 1 && isspace((unsigned char)text[size]) ? size : 0;
}

/* By hand, since strtod follows the locale. */
static double weight_of(const char *text) {
    double value = 0, unit = 1;
    for (bool is_fraction = false; !isspace((unsigned char)*text); text++) {
        unit *= is_fraction ? 10 : 1;
        is_fraction |= *text == '.';
        value = *text == '.' ? value : 10 * value + (*text - '0');
    }
    return value / unit;
}

/* A part may hold blanks, and runs up to the next weight. */
static size_t part_size(const char *text) {
    size_t size = strcspn(text, BLANKS);
    for (size_t next; text[next = size + strspn(text + size, BLANKS)] && !weight_at(text + next);)
        size = next + strcspn(text + next, BLANKS);
    return size;
}

static pare_status parse_blend(struct data_name *name, const char *text, struct arena *arena) {
    double sum = 0;
    TRY(ARENA_ALLOC(arena, name->parts, strlen(text) / 4 + 1));
    for (const char *at = text; *at; at += strspn(at, BLANKS)) {
        struct data_part *part = &name->parts[name->count++];
        sum += part->share = weight_of(at);
        at += weight_at(at);
        at += strspn(at, BLANKS);
        if (!*at || weight_at(at) || !(part->share > 0 && sum < 1e18))
            return fail(PARE_BAD_OPTION,
                        "the blend \"%.200s\" needs a weight above 0 before each name, as in "
                        "\"0.7 web.jsonl 0.3 chats/\"",
                        text);
        TRY(parse_part(part, at, part_size(at), arena));
        at += part_size(at);
    }
    for (size_t i = 0; i < name->count; i++)
        name->parts[i].share /= sum;
    return PARE_OK;
}

pare_status data_name_parse(struct data_name *name, const char *text, struct arena *arena) {
    *name = (struct data_name){0};
    if (weight_at(text) && !exists(text))
        return parse_blend(name, text, arena);
    TRY(ARENA_ALLOC(arena, name->parts, 1));
    name->parts[name->count++].share = 1;
    return parse_part(name->parts, text, strlen(text), arena);
}

size_t data_part_behind(struct data_name name, const size_t *given) {
    size_t behind = 0;
    for (size_t i = 1; i < name.count; i++)
        if ((double)given[i] * name.parts[behind].share <
            (double)given[behind] * name.parts[i].share)
            behind = i;
    return behind;
}
