#include "checkpoint/snapshot/slot_contents.h"

#include <climits>
#include <cstring>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/crc/crc32c.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/slot_layout.h"

namespace relight {
namespace {

bool Within(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset <= size && bytes <= size - offset;
}

absl::Status Damaged() { return absl::DataLossError("its description is damaged"); }

}  // namespace

absl::StatusOr<SlotContents> ReadSlot(std::string_view memory, std::optional<uint64_t> gpu_bytes) {
  SlotHeader header{};
  if (memory.size() < kRecordsOffset) return Damaged();
  std::memcpy(&header, memory.data(), sizeof header);
  if (!CommittedState(header)) return absl::DataLossError("its mark is missing or damaged");
  const SlotHeader::Label& label = header.label;

  if (label.state_bytes > INT_MAX ||
      !Within(label.state_offset, label.state_bytes, memory.size())) {
    return Damaged();
  }
  const std::string state(memory.substr(label.state_offset, label.state_bytes));
  SlotContents contents;
  if (static_cast<uint32_t>(absl::ComputeCrc32c(state)) != label.state_crc ||
      !contents.state.ParseFromString(state) || !CheckState(contents.state).ok() ||
      !Within(kRecordsOffset, contents.state.entries_size() * sizeof(EntryRecord), memory.size())) {
    return Damaged();
  }

  absl::flat_hash_map<std::string_view, size_t> index_of;
  for (const pb::Entry& entry : contents.state.entries()) {
    const size_t index = contents.places.size();
    index_of[entry.name()] = index;
    if (!entry.alias_of().empty()) {
      contents.places.push_back(contents.places[index_of[entry.alias_of()]]);
      continue;
    }
    EntryRecord record{};
    std::memcpy(&record, memory.data() + kRecordsOffset + index * sizeof record, sizeof record);
    const bool left = record.area == EntryRecord::kLeftOnGpu;
    if (left && !gpu_bytes) return Damaged();
    const bool from_gpu = record.area != EntryRecord::kHost;
    const bool in_gpu_memory =
        left || (from_gpu && gpu_bytes && label.device_area == label.state_offset);
    uint64_t area = from_gpu ? label.device_area : label.host_area;
    if (in_gpu_memory) area = 0;
    const uint64_t size = in_gpu_memory ? *gpu_bytes : memory.size();
    if (area > size || (!left && record.offset % 8 != 0) ||
        !Within(record.offset, ByteSize(entry), size - area)) {
      return Damaged();
    }
    contents.places.push_back(
        {in_gpu_memory, area + record.offset, ByteSize(entry), record.scan.sum});
  }
  return contents;
}

}  // namespace relight
