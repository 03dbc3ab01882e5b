/* probe_marking sample SEED COUNT POPULATION: three samples in a row, a line each.
 * probe_marking texts TEXT...: what the rules for numbers and for wording make of each, as JSON. */
#include <stdio.h>

#include "../model/probe.h"
#include "base/json.h"
#include "eval/tasks/numbers.h"
#include "eval/tasks/twister.h"
#include "eval/tasks/wording.h"

static void print_samples(uint64_t seed, size_t count, size_t population) {
    struct twister twister;
    size_t *chosen;
    must(ALLOC(chosen, count));
    twister_seed(&twister, seed);
    for (int round = 0; round < 3; round++) {
        must(twister_sample(&twister, chosen, count, population));
        for (size_t i = 0; i < count; i++)
            printf("%zu%c", chosen[i], i + 1 < count ? ' ' : '\n');
    }
    mem_free(chosen);
}

static void print_readings(const char *text) {
    struct arena arena = {0};
    const char *clean, *capital;
    struct span marked = marked_number(span_of(text)), last = last_number(span_of(text));
    must(without_wikihow_tags(&clean, text, &arena));
    must(capitalized(&capital, text, &arena));
    json_t *row = json_pack("[s% s% b s s]", marked.text, marked.size, last.text, last.size,
                            same_number(last, SPAN("1,1")), clean, capital);
    json_dumpf(row, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(row);
    arena_free(&arena);
}

int main(int count, char **arguments) {
    if (count == 5 && strcmp(arguments[1], "sample") == 0)
        print_samples(strtoull(arguments[2], NULL, 10), strtoull(arguments[3], NULL, 10),
                      strtoull(arguments[4], NULL, 10));
    else
        for (int i = 2; i < count; i++)
            print_readings(arguments[i]);
    return 0;
}
