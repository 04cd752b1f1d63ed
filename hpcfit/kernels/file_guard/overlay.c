/* See overlay.h. This file asks the kernel directly, since libc's functions lead back to it. */
#include "overlay.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAMES (1L << 20)
/* This leaves room for the name of a file of the state. */
#define LONGEST_FOLDER (PATH_MAX - 64)

static char state[LONGEST_FOLDER], job_folder[PATH_MAX];
static volatile char *names;

static int open_directly(const char *path, int flags, mode_t mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

static bool look_at(const char *path, struct stat *status) {
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool exists(const char *path) { return look_at(path, &(struct stat){0}); }
static void delete(const char *path) { syscall(SYS_unlinkat, AT_FDCWD, path, 0); }

static int touch(const char *path) {
    int fd = open_directly(path, O_WRONLY | O_CREAT, 0600);
    return fd < 0 ? -1 : close(fd);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* A process that cannot be guarded must not run. */
__attribute__((constructor)) static void start_guarding(void) {
    const char *folder = getenv("_HPCFIT_GUARD");
    char path[PATH_MAX];
    if (!folder || names)
        return;
    snprintf(state, sizeof state, "%s", folder);
    snprintf(path, sizeof path, "%s/names", state);
    int fd = open_directly(path, O_RDWR | O_CREAT, 0600);
    if (fd >= 0 && ftruncate(fd, NAMES) == 0)
        names = (char *)syscall(SYS_mmap, NULL, NAMES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
    snprintf(path, sizeof path, "%s/..", state);
    if (!names || names == MAP_FAILED || !realpath(path, job_folder)) {
        dprintf(2, "hpcfit: tune cannot guard your files, since it cannot write to %s\n", state);
        _exit(1);
    }
    close(fd);
}

bool is_guarding(void) {
    start_guarding(); /* Another library's constructor may come before ours. */
    return names != NULL;
}

/* FNV-1a. */
static uint64_t hash(const char *text, size_t length) {
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t at = 0; at < length; at++)
        sum = (sum ^ (unsigned char)text[at]) * 0x100000001b3;
    return sum;
}

/* Finds the last name of a path, without the slashes that may follow it. */
static const char *last_name(const char *path, size_t *length) {
    const char *end = path + strlen(path), *start;
    while (end > path && end[-1] == '/')
        end--;
    for (start = end; start > path && start[-1] != '/';)
        start--;
    *length = end - start;
    return start;
}

static volatile char *name_mark(const char *path) {
    size_t length;
    const char *name = last_name(path, &length);
    return names + hash(name, length) % NAMES;
}

static char *state_file(const char *kind, const char *path, char *out) {
    snprintf(out, PATH_MAX, "%s/%s-%016lx", state, kind, (unsigned long)hash(path, strlen(path)));
    return out;
}

static char *own_mark(const struct stat *status, char *out) {
    unsigned long device = status->st_dev, inode = status->st_ino;
    snprintf(out, PATH_MAX, "%s/own-%lu-%lu", state, device, inode);
    return out;
}

static bool is_special(const char *path) {
    return starts_with(path, "/proc/") || starts_with(path, "/sys/") ||
           (starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/"));
}

static bool is_unguarded(const char *path) {
    /* libc makes these itself, so they would be taken for old. */
    static const char *const shared_memory[] = {"torch_", "psm_", "sem.", "nccl-", "cuda."};
    for (size_t each = 0; each < sizeof shared_memory / sizeof *shared_memory; each++)
        if (starts_with(path, "/dev/shm/") && starts_with(path + 9, shared_memory[each]))
            return true;
    const char *on_node = strstr(path, "/hpcfit-");
    if (on_node && on_node[8 + strspn(on_node + 8, "0123456789")] == '@')
        return true;
    bool in_job = starts_with(path, job_folder) && path[strlen(job_folder)] == '/';
    return in_job || is_special(path) || strstr(path, "/__pycache__");
}

/* Resolves all of a path but its last name. */
static bool make_absolute(int folder, const char *path, char *out) {
    char parent[PATH_MAX];
    size_t length, start = 0;
    const char *name = last_name(path, &length);
    if (length <= 2 && strspn(name, ".") == length)
        name += length, length = 0;
    if (path[0] != '/' && folder != AT_FDCWD)
        start = snprintf(parent, sizeof parent, "/proc/self/fd/%d/", folder);
    snprintf(parent + start, sizeof parent - start, "%.*s%s", (int)(name - path), path,
             name == path ? "." : "");
    if (!realpath(parent, out))
        return false;
    size_t end = out[1] ? strlen(out) : 0;
    if (length)
        snprintf(out + end, PATH_MAX - end, "/%.*s", (int)length, name);
    return true;
}

/* Whoever opened an SQLite database next would apply a journal that lay beside it. Such a file
 * counts as removed, so that a new one is made as a copy. */
static bool belongs_to_old_database(const char *path) {
    char other[PATH_MAX];
    struct stat status;
    const char *dash = strrchr(path, '-');
    if (!dash || (strcmp(dash, "-wal") && strcmp(dash, "-shm") && strcmp(dash, "-journal")))
        return false;
    snprintf(other, sizeof other, "%.*s", (int)(dash - path), path);
    return look_at(other, &status) && !exists(own_mark(&status, other));
}

static enum fate fate_of(struct file *file, bool follow) {
    char other[PATH_MAX];
    if (is_unguarded(file->path)) {
        /* A link in one of the job's own folders may lead to an old file. */
        if (!follow || is_special(file->path) || !realpath(file->path, other))
            return UNGUARDED;
        strcpy(file->path, other);
        return fate_of(file, false);
    }
    state_file("copy", file->path, file->copy);
    if (*name_mark(file->path) && exists(state_file("gone", file->path, other)))
        return REMOVED;
    if (*name_mark(file->path) && look_at(file->copy, &file->status))
        return COPIED;
    if (!look_at(file->path, &file->status))
        return belongs_to_old_database(file->path) ? REMOVED : ABSENT;
    mode_t mode = file->status.st_mode;
    if (follow && S_ISLNK(mode)) {
        if (!realpath(file->path, other))
            return ABSENT;
        strcpy(file->path, other);
        return fate_of(file, false);
    }
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return UNGUARDED;
    return exists(own_mark(&file->status, other)) ? OWN : OLD;
}

enum fate find(int folder, const char *path, bool follow, struct file *file) {
    int earlier_error = errno;
    bool guarded = is_guarding() && path && *path && !is_special(path);
    guarded = guarded && make_absolute(folder, path, file->path);
    file->fate = guarded ? fate_of(file, follow) : UNGUARDED;
    errno = earlier_error;
    return file->fate;
}

const char *path_to_read(int folder, const char *path, bool follow, struct file *file) {
    /* Loading is being timed, so a read of any other name must cost nothing. */
    if (!names || !path || !*name_mark(path))
        return path;
    enum fate fate = find(folder, path, follow, file);
    return fate == COPIED || fate == REMOVED ? file->copy : path; /* A removed file has no copy. */
}

bool is_removed(int folder, const char *name) {
    struct file file;
    return names && *name_mark(name) && find(folder, name, false, &file) == REMOVED;
}

static const char *old_path_to_open(int *flags, struct file *file) {
    bool keeps_content = !(*flags & O_TRUNC), reads = (*flags & O_ACCMODE) != O_WRONLY;
    bool refused = !S_ISREG(file->status.st_mode) || (*flags & O_CREAT && *flags & O_EXCL);
    if (refused || (keeps_content && (*flags & O_ACCMODE) == O_RDONLY))
        return file->path;
    if (syscall(SYS_faccessat, AT_FDCWD, file->path, W_OK) < 0)
        return NULL;
    if (keeps_content && reads && file->status.st_size > LARGEST_COPY) {
        note(READ_ONLY, file->path);
        *flags &= ~O_ACCMODE;
        return file->path;
    }
    if (copy_file(file->path, file->copy, keeps_content) < 0)
        return NULL;
    mark_copied(file);
    return file->copy;
}

const char *path_to_open(int folder, const char *path, int *flags, struct file *file) {
    bool follow = !(*flags & O_NOFOLLOW) && !(*flags & O_CREAT && *flags & O_EXCL);
    file->fate = UNGUARDED;
    if (!(*flags & (O_ACCMODE | O_CREAT | O_TRUNC)) || *flags & (O_DIRECTORY | O_PATH))
        return path_to_read(folder, path, follow, file);
    switch (find(folder, path, follow, file)) {
    case OLD:
        return old_path_to_open(flags, file);
    case REMOVED:
        if (*flags & O_CREAT && touch(file->copy) == 0) {
            *flags &= ~O_EXCL;
            mark_copied(file);
        }
        return file->copy;
    case COPIED:
        return file->copy;
    default:
        return path;
    }
}

void note(enum event event, const char *path) {
    char text[PATH_MAX + 2];
    snprintf(text, sizeof text, "%s/journal", state);
    int fd = open_directly(text, O_WRONLY | O_CREAT | O_APPEND, 0600);
    size_t length = snprintf(text, sizeof text, "%c%s", event, path);
    syscall(SYS_write, fd, text, length + 1);
    close(fd);
}

void note_made(int folder, const char *path) {
    struct file file;
    char mark[PATH_MAX];
    if (find(folder, path, false, &file) != OLD && file.fate != OWN)
        return;
    /* A hard link to an old file is that file, and stays guarded. */
    bool is_link = file.fate == OLD && !S_ISDIR(file.status.st_mode) && file.status.st_nlink > 1;
    note(is_link ? LINKED : MADE, file.path);
    if (!is_link)
        touch(own_mark(&file.status, mark));
}

void note_made_descriptor(int fd) {
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (fd >= 0 && realpath(link, path))
        note_made(AT_FDCWD, path);
}

/* A freed inode goes to the next new file, which may be another job's. */
int note_gone(int result, const struct file *file) {
    char mark[PATH_MAX];
    if (result == 0 && file->fate == OWN &&
        (S_ISDIR(file->status.st_mode) || file->status.st_nlink == 1))
        delete(own_mark(&file->status, mark));
    return result;
}

int mark_removed(struct file *file) {
    char mark[PATH_MAX];
    *name_mark(file->path) = 1;
    note(SPARED, file->path);
    delete(file->copy);
    return touch(state_file("gone", file->path, mark));
}

void unmark_removed(struct file *file) {
    char mark[PATH_MAX];
    delete(state_file("gone", file->path, mark));
}

void mark_copied(struct file *file) {
    *name_mark(file->path) = 1;
    note(SPARED, file->path);
    unmark_removed(file);
}

/* Makes `to` unless it exists, so that processes which copy at once end up with one file. */
int copy_file(const char *from, const char *to, bool with_content) {
    char partial[PATH_MAX + 32];
    struct stat status;
    snprintf(partial, sizeof partial, "%s.%ld", to, syscall(SYS_gettid));
    if (!look_at(from, &status))
        return -1;
    int target = open_directly(partial, O_WRONLY | O_CREAT | O_TRUNC, status.st_mode | 0600);
    long result = target < 0 ? -1 : with_content ? ftruncate(target, status.st_size) : 0;
    if (result == 0 && with_content && status.st_size <= LARGEST_COPY) {
        int source = open_directly(from, O_RDONLY, 0);
        while ((result = syscall(SYS_sendfile, target, source, NULL, LARGEST_COPY)) > 0)
            ;
        close(source);
    }
    close(target);
    bool linked = result == 0 && syscall(SYS_linkat, AT_FDCWD, partial, AT_FDCWD, to, 0) == 0;
    if (result == 0 && !linked && errno != EEXIST) /* This filesystem has no hard links. */
        result = syscall(SYS_renameat2, AT_FDCWD, partial, AT_FDCWD, to, 0);
    int error = errno;
    delete(partial);
    errno = error;
    return result;
}
