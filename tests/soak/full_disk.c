// Preloaded, it makes the folder $FULL_DISK act as a full disk for as long as $FULL_DISK.full
// exists: a file there can fill its last block, and gets no other.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { kBlock = 4096, kAtTheEnd = -1 };

static char folder[PATH_MAX];
static char marker[PATH_MAX];
static ssize_t (*next_write)(int, const void*, size_t);
static ssize_t (*next_pwrite)(int, const void*, size_t, off_t);

__attribute__((constructor)) static void Load(void) {
  next_write = dlsym(RTLD_NEXT, "write");
  next_pwrite = dlsym(RTLD_NEXT, "pwrite");
  const char* path = getenv("FULL_DISK");
  if (path == NULL) return;
  snprintf(folder, sizeof folder, "%s/", path);
  snprintf(marker, sizeof marker, "%s.full", path);
}

static int IsOnFullDisk(int fd) {
  if (access(marker, F_OK) != 0) return 0;
  char link[32], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0;
}

// Cuts `size` to what fits. False, with errno set, if nothing does.
static int Fit(int fd, off_t offset, size_t* size) {
  const int earlier_error = errno;
  struct stat file;
  if (*size > 0 && IsOnFullDisk(fd) && fstat(fd, &file) == 0) {
    if (offset == kAtTheEnd) offset = file.st_size;
    const off_t room = (file.st_size + kBlock - 1) / kBlock * kBlock - offset;
    if (room <= 0) {
      errno = ENOSPC;
      return 0;
    }
    if (*size > (size_t)room) *size = room;
  }
  errno = earlier_error;
  return 1;
}

ssize_t write(int fd, const void* data, size_t size) {
  if (next_write == NULL) Load();  // Another library's constructor came first.
  return Fit(fd, kAtTheEnd, &size) ? next_write(fd, data, size) : -1;
}

ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  if (next_pwrite == NULL) Load();
  return Fit(fd, offset, &size) ? next_pwrite(fd, data, size, offset) : -1;
}

ssize_t pwrite64(int fd, const void* data, size_t size, off64_t offset) {
  return pwrite(fd, data, size, offset);
}
