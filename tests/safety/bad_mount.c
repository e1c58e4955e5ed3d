// Preloaded, it plays a mount that misbehaves:
// - with $NO_LOCKS, one that has no file locks;
// - with $RIVAL, one on which another machine creates each lock file first, which is told on
// stderr;
// - with $FAILING_READS, one on which that many reads of each process fail, in the files whose
//   paths hold $FAILING_PATH. Each failure is told on stderr;
// - with $STALL, one on which writes to those files wait while the file "stall" exists. A write
// that
//   waits makes the folder "stalled".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int IsOnMount(int fd) {
  char link[32], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("FAILING_PATH")) != NULL;
}

static int ReadFails(int fd) {
  static _Atomic int failures;
  const char* most = getenv("FAILING_READS");
  return most != NULL && IsOnMount(fd) && failures++ < atoi(most);
}

static void Stall(int fd) {
  while (getenv("STALL") != NULL && access("stall", F_OK) == 0 && IsOnMount(fd)) {
    mkdir("stalled", 0700);
    usleep(10000);
  }
}

ssize_t write(int fd, const void* from, size_t size) {
  Stall(fd);
  ssize_t (*next)(int, const void*, size_t) = dlsym(RTLD_NEXT, "write");
  return next(fd, from, size);
}

ssize_t pwrite(int fd, const void* from, size_t size, off_t offset) {
  Stall(fd);
  ssize_t (*next)(int, const void*, size_t, off_t) = dlsym(RTLD_NEXT, "pwrite");
  return next(fd, from, size, offset);
}

ssize_t pread(int fd, void* into, size_t size, off_t offset) {
  if (ReadFails(fd)) {
    fputs("a read failed\n", stderr);
    errno = EIO;
    return -1;
  }
  ssize_t (*next)(int, void*, size_t, off_t) = dlsym(RTLD_NEXT, "pread");
  return next(fd, into, size, offset);
}

ssize_t pread64(int fd, void* into, size_t size, off64_t offset) {
  return pread(fd, into, size, offset);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  int (*next)(const char*, int, ...) = dlsym(RTLD_NEXT, "open");
  const char* name = strrchr(path, '/');
  if (getenv("RIVAL") == NULL || (flags & O_CREAT) == 0 || name == NULL ||
      strcmp(name, "/lock") != 0 || access(path, F_OK) == 0) {
    return next(path, flags, mode);
  }
  close(next(path, flags, mode));
  fputs("a rival came first\n", stderr);
  errno = EEXIST;
  return -1;
}

int fcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if ((command == F_SETLK || command == F_GETLK) && getenv("NO_LOCKS") != NULL) {
    errno = ENOLCK;
    return -1;
  }
  int (*next)(int, int, ...) = dlsym(RTLD_NEXT, "fcntl");
  return next(fd, command, argument);
}

int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));
