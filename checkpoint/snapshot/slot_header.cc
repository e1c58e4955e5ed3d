#include "checkpoint/snapshot/slot_header.h"

#include <unistd.h>

#include <cstddef>

#include "absl/crc/crc32c.h"

namespace relight {
namespace {

uint32_t CrcOf(const SlotHeader::Label& label) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(
      {reinterpret_cast<const char*>(&label), offsetof(SlotHeader::Label, crc)}));
}

}  // namespace

void Seal(SlotHeader::Label& label) { label.crc = CrcOf(label); }

pb::StateId StateOf(const SlotHeader::Label& label) {
  pb::StateId id;
  id.set_lineage(label.lineage);
  id.set_step(label.step);
  id.set_revision(label.revision);
  return id;
}

std::optional<pb::StateId> CommittedState(const SlotHeader& header) {
  const uint64_t mark = __atomic_load_n(&header.commit.mark, __ATOMIC_ACQUIRE);
  const SlotHeader::Label label = header.label;
  if (mark == 0 || mark != label.ticket || label.crc != CrcOf(label) || label.step < 0) {
    return std::nullopt;
  }
  return StateOf(label);
}

SlotHeader ReadSlotHeader(int fd) {
  SlotHeader header{};
  return pread(fd, &header, sizeof header, 0) == sizeof header ? header : SlotHeader{};
}

}  // namespace relight
