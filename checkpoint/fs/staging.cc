#include "checkpoint/fs/staging.h"

#include <sys/mman.h>

#include <cstdint>

#include "base/message.h"
#include "checkpoint/fs/file_system.h"

namespace relight {

absl::StatusOr<AlignedBuffer> AllocateAligned(size_t bytes) {
  // Huge pages make a direct transfer a few large requests instead of many small ones.
  constexpr size_t kHugePage = 2 << 20;
  const size_t alignment = bytes >= kHugePage ? kHugePage : kDirectAlignment;
  // Not from the heap, which would keep the memory, and break its huge pages up.
  const size_t mapped = bytes + alignment;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) {
    return absl::ResourceExhaustedError("no memory for a buffer of " + FormatBytes(bytes));
  }
  if (alignment == kHugePage) madvise(base, mapped, MADV_HUGEPAGE);
  char* data = static_cast<char*>(base) + -reinterpret_cast<uintptr_t>(base) % alignment;
  return AlignedBuffer(data, [base, mapped](char*) { munmap(base, mapped); });
}

}  // namespace relight
