#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

pare_status path_format(char path[static PATH_MAX], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return fail(PARE_BAD_INPUT, "%.200s...: a path may have at most %d bytes", path,
                    PATH_MAX - 1);
    return PARE_OK;
}

pare_status path_join(char path[static PATH_MAX], const char *folder, const char *name) {
    return path_format(path, "%s/%s", folder, name);
}

bool path_stays_inside(const char *name) {
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

bool path_is_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static pare_status map_descriptor(struct mapping *mapping, int fd, const char *path) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return fail_errno("cannot read %s", path);
    if (!S_ISREG(info.st_mode))
        return fail(PARE_BAD_INPUT, "%s is not a regular file", path);
    if (info.st_size == 0)
        return PARE_OK;
    void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED && errno == ENOMEM)
        return fail(PARE_NO_MEMORY, "out of memory: could not map %s", path);
    if (data == MAP_FAILED)
        return fail_errno("cannot map %s", path);
    *mapping = (struct mapping){data, (size_t)info.st_size};
    return PARE_OK;
}

pare_status mapping_open(struct mapping *mapping, const char *path) {
    *mapping = (struct mapping){(const uint8_t *)"", 0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT) {
        struct stat link;
        return fail(PARE_NOT_FOUND, "%s %s", path,
                    lstat(path, &link) == 0 ? "is a link to a file that does not exist"
                                            : "does not exist");
    }
    if (fd < 0)
        return fail_errno("cannot open %s", path);
    pare_status status = map_descriptor(mapping, fd, path);
    close(fd);
    return status;
}

void mapping_close(struct mapping *mapping) {
    if (mapping->size)
        munmap((void *)mapping->data, mapping->size);
    *mapping = (struct mapping){0};
}

bool mapping_begins_with(const struct mapping *mapping, const char *text) {
    return mapping->size >= strlen(text) && memcmp(mapping->data, text, strlen(text)) == 0;
}

bool mapping_is_lfs_pointer(const struct mapping *mapping) {
    return mapping_begins_with(mapping, "version https://git-lfs");
}

pare_status file_read_at(int fd, void *data, size_t size, uint64_t offset, const char *path) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (count == 0)
            return fail(PARE_IO_ERROR, "cannot read %s: it ends early", path);
        if (count < 0 && errno != EINTR)
            return fail_errno("cannot read %s", path);
        done += count > 0 ? (size_t)count : 0;
    }
    return PARE_OK;
}

pare_status file_write_at(int fd, const void *data, size_t size, uint64_t offset,
                          const char *path) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return fail_errno("cannot write %s", path);
        done += count > 0 ? (size_t)count : 0;
    }
    return PARE_OK;
}

pare_status file_create(int *fd, const char *path) {
    *fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return *fd < 0 ? fail_errno("cannot create %s", path) : PARE_OK;
}

pare_status file_create_nameless(int *fd, const char *purpose) {
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/var/tmp"; /* /tmp is often memory */
    char path[PATH_MAX];
    TRY(path_join(path, folder, "pare-XXXXXX"));
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0)
        return fail_errno("cannot create %s in %s (TMPDIR moves it)", purpose, folder);
    unlink(path);
    return PARE_OK;
}

pare_status file_finish(int fd, pare_status status, const char *path) {
    if (status == PARE_OK && fsync(fd) != 0)
        status = fail_errno("cannot write %s", path);
    if (close(fd) != 0 && status == PARE_OK)
        status = fail_errno("cannot write %s", path);
    return status;
}

pare_status file_write(const char *path, const void *data, size_t size) {
    int fd;
    TRY(file_create(&fd, path));
    return file_finish(fd, file_write_at(fd, data, size, 0, path), path);
}

pare_status file_copy(const char *to, const char *from) {
    struct mapping source;
    TRY(mapping_open(&source, from));
    pare_status status = file_write(to, source.data, source.size);
    mapping_close(&source);
    return status;
}

pare_status file_name_draft(char draft[static PATH_MAX], const char *path) {
    TRY(path_format(draft, "%s.new", path));
    remove(draft);
    return PARE_OK;
}

pare_status file_publish(const char *draft, pare_status status, const char *path) {
    if (status == PARE_OK && rename(draft, path) != 0)
        status = fail_errno("cannot write %s", path);
    if (status != PARE_OK)
        unlink(draft);
    return status;
}
