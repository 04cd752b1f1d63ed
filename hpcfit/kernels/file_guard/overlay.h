/* The files of a script under `hpcfit tune`, as the script sees them.
 *
 * A file that was there before is never changed. A write goes to a copy, and a removal only hides
 * the file. A new file is really made, and noted, so that tune can remove it afterwards.
 *
 * All state is in the folder that _HPCFIT_GUARD names, which the script's processes share:
 *
 *   copy-HASH       What stands for the file whose path has this hash.
 *   gone-HASH       The script has removed that file.
 *   own-DEV-INODE   The script has made this file, under whatever name it has now.
 *   names           A byte for each hash of a last name, set if it may have a copy or be gone.
 *   journal         For each event a letter, a path and a zero byte.
 */
#pragma once

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/limits.h>
#include <stdbool.h>
#include <sys/stat.h>

enum fate {
    UNGUARDED, /* A device, a socket, or a file in one of the job's own folders. */
    ABSENT,
    OWN,
    OLD,
    COPIED,
    REMOVED,
};

/* The journal's letters, which `tuning/guard.py` reads. */
enum event { MADE = 'M', LINKED = 'L', HOLLOW = 'H', SPARED = 'S', READ_ONLY = 'R' };

struct file {
    enum fate fate;
    struct stat status;
    char path[PATH_MAX];
    char copy[PATH_MAX];
};

/* A dataset may be opened for update only to be read, so a larger file's content is not copied. */
#define LARGEST_COPY (256L << 20)

bool is_guarding(void);
enum fate find(int folder, const char *path, bool follow, struct file *file);
bool is_removed(int folder, const char *name);

/* Returns the path under which the script's version of a file is found. */
const char *path_to_read(int folder, const char *path, bool follow, struct file *file);
/* Returns the path to open with these flags, which it may change, or NULL with errno set. */
const char *path_to_open(int folder, const char *path, int *flags, struct file *file);

void note(enum event event, const char *path);
void note_made(int folder, const char *path);
void note_made_descriptor(int fd);
/* Passes on the result of a call that removes or replaces a file. */
int note_gone(int result, const struct file *file);

int mark_removed(struct file *file);
void unmark_removed(struct file *file);
/* Call this once `file->copy` exists. */
void mark_copied(struct file *file);
int copy_file(const char *from, const char *to, bool with_content);
