#include "support/support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

static char folder[PATH_MAX];

void check_status(pare_status actual, pare_status expected, const char *words, const char *file,
                  int line) {
    const char *message = actual == PARE_OK ? "" : pare_error_message();
    if (actual == expected && strstr(message, words))
        return;
    print_error("expected status %d with \"%s\", got %d with \"%s\"\n", expected, words, actual,
                message);
    _fail(file, line);
}

int enter_folder(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    assert_ok(path_join(folder, parent ? parent : "/tmp", "pare-test-XXXXXX"));
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk) {
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int leave_folder(void **state) {
    (void)state;
    return chdir("/") || nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void write_bytes(const char *path, const void *data, size_t size) {
    unlink(path);
    assert_ok(file_write(path, data, size));
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}
