/* Runs the harness at the level that PARE_CPU names, in each precision. With HARNESS_LEVEL
 * defined, it runs that level, which is linked in for the purpose. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "harness.h"

enum {
    SKIPPED = 77
};

#ifdef HARNESS_LEVEL
extern const struct cpu_level HARNESS_LEVEL;
#endif

int main(int count, char **arguments) {
    const struct cpu_level *level = NULL;
#ifdef HARNESS_LEVEL
    level = &HARNESS_LEVEL;
#else
    must(cpu_level_detect(&level));
    const char *wanted = getenv("PARE_CPU");
    if (wanted && strcmp(wanted, level->name) != 0) {
        printf("skipped: this processor lacks %s\n", wanted);
        return SKIPPED;
    }
#endif
    size_t failures = 0;
    enum precision last = level->shorts ? PRECISION_INT16 : PRECISION_BF16;
    for (enum precision precision = PRECISION_FP32; precision <= last; precision++) {
        struct trial trial = {.quick = count > 1 && strcmp(arguments[1], "--quick") == 0};
        /* Three threads divide nothing evenly. */
        must(cpu_open_at(&trial.backend, &(struct backend_settings){precision, 3}, level));
        check_products(&trial);
        check_contractions(&trial);
        if (precision != PRECISION_INT16) {
            check_fp8(&trial);
            check_attention(&trial);
            check_rows(&trial);
            check_logits(&trial);
            check_gradients(&trial);
            check_losses(&trial);
        }
        /* These ignore the precision, which only the narrower one can show. */
        if (precision == PRECISION_BF16) {
            check_rounding(&trial);
            check_algebra(&trial);
            check_searches(&trial);
            check_recurrences(&trial);
        }
        printf("%s, %s: %zu of %zu cases failed\n", level->name, precision_name(precision),
               trial.failures, trial.cases);
        begin_case(&trial, "the end");
        backend_close(trial.backend);
        failures += trial.failures;
    }
    return failures != 0;
}
