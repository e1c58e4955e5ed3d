#include "checkpoint/snapshot/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <utility>

namespace relight {
namespace {

constexpr size_t kAlignment = 2 << 20;  // Only such a mapping can have huge pages.

void* MapAligned(int fd, size_t size) {
  void* room = mmap(nullptr, size + kAlignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return room;
  munmap(room, size + kAlignment);
  // A hint, so that nothing is replaced if another thread has taken the place meanwhile.
  char* place = static_cast<char*>(room) + -reinterpret_cast<uintptr_t>(room) % kAlignment;
  return mmap(place, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

}  // namespace

absl::StatusOr<SharedMemory> SharedMemory::Create(const char* name, size_t size) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return absl::ResourceExhaustedError("shared memory that large is beyond `ulimit -f`");
  }
  UniqueFd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make shared memory");
  }
  // A file that shrank would give whoever maps it a SIGBUS.
  fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  return Map(std::move(fd));
}

absl::StatusOr<SharedMemory> SharedMemory::Map(UniqueFd fd) {
  struct stat info{};
  if (fstat(fd.get(), &info) != 0) return absl::ErrnoToStatus(errno, "bad shared memory");
  void* data = MapAligned(fd.get(), info.st_size);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  madvise(data, info.st_size, MADV_DONTFORK);
  madvise(data, info.st_size, MADV_DONTDUMP);
  SharedMemory memory;
  memory.fd_ = std::move(fd);
  memory.data_ = {static_cast<char*>(data), Unmap{static_cast<size_t>(info.st_size)}};
  return memory;
}

void SharedMemory::Unmap::operator()(char* data) const { munmap(data, size); }

}  // namespace relight
