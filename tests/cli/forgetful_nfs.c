/* Preloaded, it does what an NFS client does for a minute: a file that was missing once stays missing. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST = 1024 };
static char *missing[MOST];
static int count;

int open64(const char *path, int flags, ...) {
    for (int i = 0; i < count; i++)
        if (missing[i] && !(flags & O_CREAT) && !strcmp(missing[i], path)) return errno = ENOENT, -1;
    int opened = syscall(SYS_openat, AT_FDCWD, path, flags, 0644);
    if (opened < 0 && errno == ENOENT && strstr(path, "/slurm/") && count < MOST) missing[count++] = strdup(path);
    return opened;
}
