#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "spelling.h"
#include "terminal.h"

static void *field_of(const struct option_set *set, const struct option *option) {
    return (char *)set->fields + option->offset;
}

/* Users of other tools type --calib_size as well as --calib-size. */
static bool is_spelling(const struct option *option, const char *word, size_t length) {
    if (length == 2 && word[1] == option->letter)
        return true;
    if (length != strlen(option->name) + 2 || word[1] != '-')
        return false;
    for (size_t i = 2; i < length; i++)
        if ((word[i] == '_' ? '-' : word[i]) != option->name[i - 2])
            return false;
    return true;
}

static bool parse_whole(uint64_t *value, const char *text, const char **rest) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    *rest = end;
    return isdigit((unsigned char)*text) && errno == 0 && *value <= INT64_MAX;
}

static bool parse_number(double *number, const char *text) {
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool parse_bytes(uint64_t *bytes, const char *text) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},     {"B", 1},        {"KB", 1e3},     {"MB", 1e6},
                 {"GB", 1e9}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
    char *unit;
    double number = strtod(text, &unit);
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        double value = number * units[i].bytes;
        if (strcasecmp(unit, units[i].name) == 0 && value >= 1 && value < 0x1p63) {
            *bytes = (uint64_t)value;
            return true;
        }
    }
    return false;
}

static bool append(pare_names *list, const char *text) {
    const char **items = realloc((void *)list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return false;
    items[list->count++] = text;
    list->items = items;
    return true;
}

/* Returns what the value should have been, or NULL if it was taken. */
static const char *store(void *field, enum option_kind kind, const char *text) {
    uint64_t whole;
    const char *rest;
    switch (kind) {
    case OPTION_FLAG:
        *(bool *)field = true;
        return text ? "no value" : NULL;
    case OPTION_TEXT:
    case OPTION_MODEL:
    case OPTION_INPUT:
    case OPTION_OUTPUT:
        *(const char **)field = text;
        return *text ? NULL : "a value that is not empty";
    case OPTION_LIST:
        return append(field, text) ? NULL : "more memory";
    case OPTION_COUNT:
        if (!parse_whole(&whole, text, &rest) || *rest || whole == 0)
            return "a whole number, 1 or more";
        *(size_t *)field = whole;
        return NULL;
    case OPTION_SEED:
        return parse_whole(field, text, &rest) && !*rest ? NULL : "a whole number below 2^63";
    case OPTION_BYTES:
        return parse_bytes(field, text) ? NULL : "a size such as 500MB or 2GB";
    case OPTION_NUMBER:
        return parse_number(field, text) ? NULL : "a number";
    case OPTION_GIVEN_AMOUNT:
        if (!parse_whole(&whole, text, &rest) || *rest)
            return "a whole number, 0 or more";
        *(pare_amount *)field = (pare_amount){true, whole};
        return NULL;
    case OPTION_GIVEN_NUMBER:
        ((pare_number *)field)->given = true;
        return parse_number(&((pare_number *)field)->value, text) ? NULL : "a number";
    }
    return NULL;
}

/* NULL if what follows is another option. Only a list holds free text, which may look like one. */
static const char *next_value(const struct option *option, char ***cursor) {
    const char *next = *++*cursor;
    return next && option->kind != OPTION_LIST && strncmp(next, "--", 2) == 0 ? NULL : next;
}

/* Takes the option at **cursor, with its value. */
static bool parse_option(const struct option_set *sets, size_t set_count, const char *command,
                         char ***cursor) {
    const char *word = **cursor;
    size_t length = strcspn(word, "="), dashes = strspn(word, "-");
    struct guess guess = {.word = word + dashes, .length = length - dashes};
    for (const struct option_set *set = sets; set < sets + set_count; set++)
        for (const struct option *option = set->options; option->name; option++) {
            guess_consider(&guess, option->name);
            if (!is_spelling(option, word, length))
                continue;
            const char *value = word[length] ? word + length + 1 : NULL;
            if (!value && option->kind != OPTION_FLAG && !(value = next_value(option, cursor))) {
                print_error("--%s needs a value: --%s %s", option->name, option->name,
                            option->value);
                return false;
            }
            const char *wanted = store(field_of(set, option), option->kind, value);
            if (wanted)
                print_error("--%s takes %s, not '%s'", option->name, wanted, value);
            return !wanted;
        }
    if (guess.name)
        print_error("there is no option %.*s; did you mean --%s?", (int)length, word, guess.name);
    else
        print_error("there is no option %.*s; see pare %s --help", (int)length, word, command);
    return false;
}

static bool check_required(const struct option_set *set, const char *command) {
    for (const struct option *option = set->options; option->name; option++) {
        const void *field = field_of(set, option);
        if (!option->required ||
            (option->kind == OPTION_LIST ? ((const pare_names *)field)->count > 0
                                         : *(const char *const *)field != NULL))
            continue;
        if (option->letter)
            print_error("%s needs -%c %s (--%s); see pare %s --help", command, option->letter,
                        option->value, option->name, command);
        else
            print_error("%s needs --%s %s; see pare %s --help", command, option->name,
                        option->value, command);
        return false;
    }
    return true;
}

bool parse_options(const struct option_set *sets, size_t set_count, const char **operand,
                   const char *command, char **arguments) {
    for (bool options_ended = false; *arguments; arguments++) {
        if (!options_ended && strcmp(*arguments, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && **arguments == '-') {
            if (!parse_option(sets, set_count, command, &arguments))
                return false;
        } else if (*operand) {
            print_error("%s takes one MODEL, but '%s' follows '%s'; is an option missing before "
                        "it? See pare %s --help",
                        command, *arguments, *operand, command);
            return false;
        } else {
            *operand = *arguments;
        }
    }
    if (!*operand || !**operand) {
        print_error("%s needs a MODEL: a folder or a hub id; see pare %s --help", command, command);
        return false;
    }
    for (size_t i = 0; i < set_count; i++)
        if (!check_required(&sets[i], command))
            return false;
    return true;
}

void free_options(const struct option_set *set) {
    for (const struct option *option = set->options; option->name; option++)
        if (option->kind == OPTION_LIST)
            free((void *)((pare_names *)field_of(set, option))->items);
}

bool asks_for_help(char **arguments) {
    for (const char *before = ""; *arguments && strcmp(*arguments, "--") != 0;
         before = *arguments++)
        if ((strcmp(*arguments, "--help") == 0 || strcmp(*arguments, "-h") == 0) &&
            strcmp(before, "--prompt") != 0)
            return true;
    return false;
}

void print_options(const struct option *options) {
    for (const struct option *option = options; option->name; option++) {
        char letter[8] = "", usage[64];
        if (option->letter)
            snprintf(letter, sizeof letter, "-%c, ", option->letter);
        snprintf(usage, sizeof usage, "%s--%s %s", letter, option->name,
                 option->value ? option->value : "");
        printf("  %-24s %s%s\n", usage, option->help, option->required ? " (required)" : "");
    }
}
