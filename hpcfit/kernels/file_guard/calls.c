/* libc's functions on paths, which this library replaces when it is preloaded. See overlay.h. */
#include "overlay.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Begins a function that takes the place of libc's. In C it has another name, since libc's
 * headers declare the real one in ways that differ from release to release. */
#define REPLACE(type, name, ...)                                                                   \
    __attribute__((visibility("default"))) type guarded_##name(__VA_ARGS__) __asm__(#name);        \
    type guarded_##name(__VA_ARGS__)

/* libc's own function, as one that returns `type`. */
#define REAL(type, name, ...)                                                                      \
    ({                                                                                             \
        static void *found;                                                                        \
        (type(*)(__VA_ARGS__))(found ? found : (found = dlsym(RTLD_NEXT, #name)));                 \
    })

typedef const char *text;

static int fail(int error) { return errno = error, -1; }
static bool is_guarded(const struct file *file) { return file->fate >= OLD; }

/* Python checks for this function before it lets the script start. */
REPLACE(int, hpcfit_is_guarding, void) { return is_guarding(); }

/* Opening. */

static int open_in(int folder, text path, int flags, mode_t mode) {
    struct file file;
    text used = path_to_open(folder, path, &flags, &file);
    if (path && !used)
        return -1;
    int fd = REAL(int, openat64, int, text, int, ...)(folder, used, flags, mode);
    if (file.fate == ABSENT && flags & O_CREAT)
        note_made_descriptor(fd);
    return fd;
}

#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0; \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })
#define OPEN(name)                                                                                 \
    REPLACE(int, name, text path, int flags, ...) {                                                \
        return open_in(AT_FDCWD, path, flags, MODE_AFTER(flags));                                  \
    }                                                                                              \
    REPLACE(int, __##name##_2, text path, int flags) { return open_in(AT_FDCWD, path, flags, 0); }
#define OPEN_IN(name)                                                                              \
    REPLACE(int, name, int folder, text path, int flags, ...) {                                    \
        return open_in(folder, path, flags, MODE_AFTER(flags));                                    \
    }                                                                                              \
    REPLACE(int, __##name##_2, int folder, text path, int flags) {                                 \
        return open_in(folder, path, flags, 0);                                                    \
    }
#define CREATE(name)                                                                               \
    REPLACE(int, name, text path, mode_t mode) {                                                   \
        return open_in(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);                        \
    }
#define TRUNCATE(name)                                                                             \
    REPLACE(int, name, text path, off_t size) {                                                    \
        int fd = open_in(AT_FDCWD, path, O_WRONLY | O_CLOEXEC, 0);                                 \
        return fd < 0 ? -1 : ftruncate(fd, size) | close(fd);                                      \
    }
OPEN(open) OPEN(open64) OPEN_IN(openat) OPEN_IN(openat64)
CREATE(creat) CREATE(creat64) TRUNCATE(truncate) TRUNCATE(truncate64)

static FILE *open_stream(text path, text mode, FILE *reused) {
    int access = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    int asked = access | (mode[0] == 'w' ? O_CREAT | O_TRUNC : mode[0] == 'a' ? O_CREAT : 0);
    int flags = asked |= strchr(mode, 'x') ? O_EXCL : 0;
    struct file file;
    text used = path_to_open(AT_FDCWD, path, &flags, &file);
    if (path && !used)
        return NULL;
    if (flags != asked)
        mode = (flags & O_ACCMODE) == O_RDONLY ? "r" : access == O_RDWR ? "w+" : "w";
    FILE *stream = reused ? REAL(FILE *, freopen64, text, text, FILE *)(used, mode, reused)
                          : REAL(FILE *, fopen64, text, text)(used, mode);
    if (stream && file.fate == ABSENT && flags & O_CREAT)
        note_made_descriptor(fileno(stream));
    return stream;
}

REPLACE(FILE *, fopen, text path, text mode) { return open_stream(path, mode, NULL); }
REPLACE(FILE *, fopen64, text path, text mode) { return open_stream(path, mode, NULL); }
REPLACE(FILE *, freopen, text path, text mode, FILE *old) { return open_stream(path, mode, old); }
REPLACE(FILE *, freopen64, text path, text mode, FILE *old) { return open_stream(path, mode, old); }

/* A large file that was opened for update is read-only, and is changed in memory alone. An
 * allocator may call this before any other function can be looked up. */
#define MAP(name)                                                                                  \
    REPLACE(long, name, void *at, size_t size, int access, int flags, int fd, off_t start) {       \
        long mapped = syscall(SYS_mmap, at, size, access, flags, fd, start);                       \
        if (mapped != -1 || errno != EACCES || !(flags & MAP_SHARED))                              \
            return mapped;                                                                         \
        flags = (flags & ~MAP_SHARED) | MAP_PRIVATE | MAP_NORESERVE;                               \
        return syscall(SYS_mmap, at, size, access, flags, fd, start);                              \
    }
MAP(mmap) MAP(mmap64)

/* Making. libc makes temporary files without calling the functions above. */

#define MAKE_TEMPORARY(name)                                                                       \
    REPLACE(int, name, char *pattern, int second, int third) {                                     \
        int fd = REAL(int, name, char *, int, int)(pattern, second, third);                        \
        note_made_descriptor(fd);                                                                  \
        return fd;                                                                                 \
    }
MAKE_TEMPORARY(mkstemp) MAKE_TEMPORARY(mkostemp) MAKE_TEMPORARY(mkstemps) MAKE_TEMPORARY(mkostemps)
MAKE_TEMPORARY(mkstemp64) MAKE_TEMPORARY(mkostemp64) MAKE_TEMPORARY(mkstemps64)
MAKE_TEMPORARY(mkostemps64)

static int made(int result, int folder, text path) {
    if (result == 0)
        note_made(folder, path);
    return result;
}

REPLACE(char *, mkdtemp, char *pattern) {
    char *path = REAL(char *, mkdtemp, char *)(pattern);
    return made(!path, AT_FDCWD, path), path;
}

/* The old folder or link serves again where the script has removed it and makes a new one. */
static bool comes_back(int folder, text path) {
    struct file file;
    bool removed = find(folder, path, false, &file) == REMOVED;
    if (removed)
        unmark_removed(&file);
    return removed;
}

REPLACE(int, mkdirat, int folder, text path, mode_t mode) {
    if (comes_back(folder, path))
        return 0;
    return made(syscall(SYS_mkdirat, folder, path, mode), folder, path);
}

REPLACE(int, symlinkat, text target, int folder, text path) {
    if (comes_back(folder, path))
        return 0;
    return made(syscall(SYS_symlinkat, target, folder, path), folder, path);
}

REPLACE(int, linkat, int old_folder, text old, int folder, text path, int flags) {
    struct file file;
    if (comes_back(folder, path))
        return 0;
    text source = path_to_read(old_folder, old, flags & AT_SYMLINK_FOLLOW, &file);
    return made(syscall(SYS_linkat, old_folder, source, folder, path, flags), folder, path);
}

REPLACE(int, mkdir, text path, mode_t mode) { return guarded_mkdirat(AT_FDCWD, path, mode); }
REPLACE(int, symlink, text target, text path) { return guarded_symlinkat(target, AT_FDCWD, path); }
REPLACE(int, link, text old, text path) { return guarded_linkat(AT_FDCWD, old, AT_FDCWD, path, 0); }

/* Listing and removing. */

REPLACE(struct dirent64 *, readdir64, DIR *folder) {
    struct dirent64 *entry;
    do
        entry = REAL(struct dirent64 *, readdir64, DIR *)(folder);
    while (entry && is_removed(dirfd(folder), entry->d_name));
    return entry;
}

REPLACE(struct dirent64 *, readdir, DIR *folder) { return guarded_readdir64(folder); }

static bool seems_empty(text path) {
    DIR *folder = REAL(DIR *, opendir, text)(path);
    int entries = 0;
    while (folder && entries <= 2 && guarded_readdir64(folder))
        entries++;
    return folder && closedir(folder) == 0 && entries <= 2; /* Those are "." and "..". */
}

REPLACE(int, unlinkat, int folder, text path, int flags) {
    struct file file;
    if (find(folder, path, false, &file) == REMOVED)
        return fail(ENOENT);
    if (!is_guarded(&file))
        return note_gone(syscall(SYS_unlinkat, folder, path, flags), &file);
    bool is_folder = S_ISDIR(file.status.st_mode);
    if (is_folder != !!(flags & AT_REMOVEDIR))
        return fail(is_folder ? EISDIR : ENOTDIR);
    return is_folder && !seems_empty(file.path) ? fail(ENOTEMPTY) : mark_removed(&file);
}

REPLACE(int, unlink, text path) { return guarded_unlinkat(AT_FDCWD, path, 0); }
REPLACE(int, rmdir, text path) { return guarded_unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
REPLACE(int, remove, text path) {
    return guarded_unlink(path) == 0 ? 0 : errno == EISDIR ? guarded_rmdir(path) : -1;
}

/* Renaming. Where an old file is involved, the target is made anew and the source is removed. */

__attribute__((visibility("default"))) int guarded_renameat2(int, text, int, text, unsigned)
    __asm__("renameat2");

static int move_entries(struct file *source, struct file *target) {
    char old[PATH_MAX + NAME_MAX + 2], new[sizeof old];
    if (guarded_mkdir(target->path, source->status.st_mode) < 0 && !seems_empty(target->path))
        return fail(ENOTEMPTY);
    DIR *folder = REAL(DIR *, opendir, text)(source->path);
    int result = folder ? 0 : -1;
    for (struct dirent64 *entry; result == 0 && (entry = guarded_readdir64(folder));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        snprintf(old, sizeof old, "%s/%s", source->path, entry->d_name);
        snprintf(new, sizeof new, "%s/%s", target->path, entry->d_name);
        result = guarded_renameat2(AT_FDCWD, old, AT_FDCWD, new, 0);
    }
    return folder ? closedir(folder), result : -1;
}

/* An old link that this would replace stays as it is. */
static int move_link(struct file *source, struct file *target) {
    char content[PATH_MAX] = {0};
    if (readlink(source->path, content, sizeof content - 1) < 0)
        return -1;
    return guarded_symlink(content, target->path) == 0 || errno == EEXIST ? 0 : -1;
}

static int move_content(struct file *source, struct file *target) {
    text to = is_guarded(target) ? target->copy : target->path;
    note_gone(syscall(SYS_unlinkat, AT_FDCWD, to, 0), target);
    text from = source->fate == COPIED ? source->copy : source->path;
    if (copy_file(from, to, true) < 0)
        return -1;
    if (is_guarded(target))
        return mark_copied(target), 0;
    note_made(AT_FDCWD, to);
    if (source->status.st_size > LARGEST_COPY)
        note(HOLLOW, to);
    return 0;
}

REPLACE(int, renameat2, int old_folder, text old, int folder, text path, unsigned flags) {
    struct file source, target;
    source.path[0] = target.path[0] = 0;
    find(old_folder, old, false, &source);
    find(folder, path, false, &target);
    if (!is_guarded(&source) && !is_guarded(&target)) {
        int result = syscall(SYS_renameat2, old_folder, old, folder, path, flags);
        return made(flags & RENAME_EXCHANGE ? result : note_gone(result, &target), folder, path);
    }
    if (source.fate == REMOVED || !target.path[0])
        return fail(ENOENT);
    if (source.fate != COPIED &&
        syscall(SYS_newfstatat, AT_FDCWD, source.path, &source.status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (flags & RENAME_EXCHANGE)
        return fail(EINVAL);
    if (flags & RENAME_NOREPLACE && target.fate > ABSENT && target.fate != REMOVED)
        return fail(EEXIST);
    if (strcmp(source.path, target.path) == 0)
        return 0;
    mode_t mode = source.status.st_mode;
    if ((S_ISDIR(mode) ? move_entries : S_ISLNK(mode) ? move_link : move_content)(&source, &target))
        return -1;
    return guarded_unlinkat(old_folder, old, S_ISDIR(mode) ? AT_REMOVEDIR : 0);
}

REPLACE(int, renameat, int old_folder, text old, int folder, text path) {
    return guarded_renameat2(old_folder, old, folder, path, 0);
}
REPLACE(int, rename, text old, text new) { return guarded_renameat(AT_FDCWD, old, AT_FDCWD, new); }

/* Looking at a file, and setting its mode or times. Only the path matters here, so the other
 * arguments are passed on as they are, as words. glibc before 2.33 has the `xstat` functions. */

static text script_version(int folder, text path, bool follow, bool changes, struct file *file) {
    if (changes && find(folder, path, follow, file) == OLD)
        return NULL;
    return path_to_read(folder, path, follow, file);
}

#define PASS_ON(name, folder, path, follow, changes)                                               \
    REPLACE(long, name, long a, long b, long c, long d, long e) {                                  \
        struct file file;                                                                          \
        text used = script_version(folder, (text)path, follow, changes, &file);                    \
        if (path && !used)                                                                         \
            return 0;                                                                              \
        path = (long)used;                                                                         \
        return REAL(long, name, long, long, long, long, long)(a, b, c, d, e);                      \
    }
#define FOLLOWS(flags) !(flags & AT_SYMLINK_NOFOLLOW)
#define STAT(size)                                                                                 \
    PASS_ON(stat##size, AT_FDCWD, a, true, false)                                                  \
    PASS_ON(lstat##size, AT_FDCWD, a, false, false)                                                \
    PASS_ON(fstatat##size, a, b, FOLLOWS(d), false)                                                \
    PASS_ON(__xstat##size, AT_FDCWD, b, true, false)                                               \
    PASS_ON(__lxstat##size, AT_FDCWD, b, false, false)                                             \
    PASS_ON(__fxstatat##size, b, c, FOLLOWS(e), false)
STAT() STAT(64)
PASS_ON(statx, a, b, FOLLOWS(c), false)
PASS_ON(opendir, AT_FDCWD, a, true, false)
PASS_ON(access, AT_FDCWD, a, true, false)
PASS_ON(faccessat, a, b, FOLLOWS(d), false)
PASS_ON(chmod, AT_FDCWD, a, true, true)
PASS_ON(fchmodat, a, b, FOLLOWS(d), true)
PASS_ON(utime, AT_FDCWD, a, true, true)
PASS_ON(utimes, AT_FDCWD, a, true, true)
PASS_ON(utimensat, a, b, FOLLOWS(d), true)
