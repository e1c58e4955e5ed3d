#include "runtime/save/rescue_job.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/shared_memory.h"
#include "checkpoint/snapshot/slot_contents.h"
#include "checkpoint/snapshot/slot_layout.h"
#include "checkpoint/store/lineage.h"
#include "proto/json.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/allocations.h"
#include "runtime/cuda/memory/exported_memory.h"
#include "runtime/save/write_checkpoint.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

constexpr uint64_t kMostPieces = 64;
// The rest of the worker's memory is free only once it has exited.
constexpr absl::Duration kTimeToExit = absl::Seconds(15);

// The state of a boundary record, with its late entries in the worker's allocations.
class RecordedState {
 public:
  RecordedState(Gpu& gpu, SharedMemory record) : gpu_(gpu), record_(std::move(record)) {}

  absl::Status Open();
  absl::Status Verify() const;
  // Moves the late entries into exported memory, and makes the record the shared memory of that
  // slot. After an error, `view` still has all of the state.
  absl::Status MoveOut(pb::Slot& slot, std::vector<UniqueFd>& pieces);
  const StateView& view() const { return view_; }

 private:
  struct Opened {
    CUdeviceptr address;
    std::vector<int> entries;
  };

  absl::Status GrowTo(uint64_t bytes, absl::Time deadline, std::vector<UniqueFd>& pieces);
  absl::Status CopyVerified(const std::vector<int>& entries, const std::vector<Move>& moves) const;

  Gpu& gpu_;
  SharedMemory record_;
  StateView view_;
  std::vector<Opened> opened_;  // In the order of their first entries.
  uint64_t late_bytes_ = 0;
  std::unique_ptr<ExportedMemory> moved_;
};

absl::Status RecordedState::Open() {
  const std::string_view memory(record_.data(), record_.size());
  ASSIGN_OR_RETURN(SlotContents contents, ReadSlot(memory, std::numeric_limits<uint64_t>::max()));
  const SlotHeader::Label& label = reinterpret_cast<const SlotHeader*>(memory.data())->label;
  const Allocations allocations =
      DecodeAllocations(memory.substr(0, label.host_area + label.host_bytes));
  view_.state = std::move(contents.state);

  const auto use = gpu_.Use();
  std::map<const Allocation*, size_t> numbers;
  for (const SlotContents::Place& place : contents.places) {
    const int entry = view_.size();
    Region& region = view_.regions.emplace_back();
    region.bytes = place.bytes;
    region.sum = place.sum;
    region.on_gpu = place.in_gpu_memory;
    if (!region.on_gpu) {
      region.data = record_.data() + place.offset;
      continue;
    }
    const Allocation* allocation = FindAllocation(allocations, place.offset, place.bytes);
    if (allocation == nullptr) return absl::DataLossError("its boundary record is damaged");
    const auto [number, is_new] = numbers.try_emplace(allocation, opened_.size());
    if (is_new) {
      RETURN_IF_ERROR(CU(cuIpcOpenMemHandle(&opened_.emplace_back().address, allocation->handle,
                                            CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
    }
    Opened& opened = opened_[number->second];
    region.data = reinterpret_cast<char*>(opened.address + place.offset - allocation->begin);
    opened.entries.push_back(entry);
    if (!view_.IsAlias(entry)) late_bytes_ += PaddedSize(place.bytes);
  }
  return absl::OkStatus();
}

absl::Status RecordedState::CopyVerified(const std::vector<int>& entries,
                                         const std::vector<Move>& moves) const {
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, CopyAndScan(&gpu_, moves));
  for (size_t i = 0; i < moves.size(); ++i) {
    if (scans[i].sum == moves[i].from.sum) continue;
    return absl::DataLossError(absl::StrCat(Quoted(view_.state.entries(entries[i]).name()),
                                            " has changed since step ", view_.state.id().step(),
                                            " began"));
  }
  return absl::OkStatus();
}

absl::Status RecordedState::Verify() const {
  std::vector<int> entries;
  std::vector<Move> moves;
  for (int i = 0; i < view_.size(); ++i) {
    entries.push_back(i);
    moves.push_back({view_.regions[i], {}});
  }
  return CopyVerified(entries, moves);
}

absl::Status RecordedState::GrowTo(uint64_t bytes, absl::Time deadline,
                                   std::vector<UniqueFd>& pieces) {
  while (pieces.size() * moved_->piece_bytes() < bytes) {
    absl::StatusOr<UniqueFd> piece = moved_->Grow();
    if (absl::IsResourceExhausted(piece.status()) && absl::Now() < deadline) {
      absl::SleepFor(absl::Milliseconds(10));
      continue;
    }
    RETURN_IF_ERROR(piece.status());
    pieces.push_back(*std::move(piece));
  }
  return absl::OkStatus();
}

absl::Status RecordedState::MoveOut(pb::Slot& slot, std::vector<UniqueFd>& pieces) {
  ASSIGN_OR_RETURN(moved_, ExportedMemory::Reserve(gpu_, late_bytes_, kMostPieces));
  const absl::Time deadline = absl::Now() + kTimeToExit;
  const auto use = gpu_.Use();
  uint64_t end = 0;
  for (const Opened& opened : opened_) {
    std::map<std::pair<char*, uint64_t>, char*> places;  // An alias follows its target.
    std::vector<int> entries;
    std::vector<Move> moves;
    for (const int entry : opened.entries) {
      if (view_.IsAlias(entry)) continue;
      const Region& from = view_.regions[entry];
      places[{from.data, from.bytes}] = moved_->data() + end;
      entries.push_back(entry);
      moves.push_back({from, {moved_->data() + end, from.bytes, true}});
      end += PaddedSize(from.bytes);
    }
    RETURN_IF_ERROR(GrowTo(end, deadline, pieces));
    RETURN_IF_ERROR(CopyVerified(entries, moves));
    for (const int entry : opened.entries) {
      Region& region = view_.regions[entry];
      region.data = places.at({region.data, region.bytes});
      RecordsOf(record_.data())[entry].offset = region.data - moved_->data();
    }
    RETURN_IF_ERROR(CU(cuIpcCloseMemHandle(opened.address)));
  }
  slot.set_tier(pb::DEVICE);
  slot.set_device_bytes(moved_->size());
  slot.set_piece_bytes(moved_->piece_bytes());
  slot.set_device_uuid(gpu_.uuid());
  return absl::OkStatus();
}

// Null if none is newer than what the supervisor has.
UniqueFd* NewestRecord(const pb::RescueJob& job, absl::Span<UniqueFd> records) {
  UniqueFd* found = nullptr;
  std::optional<pb::StateId> newest;
  if (job.has_newest_held()) newest = job.newest_held();
  for (UniqueFd& record : records) {
    const std::optional<pb::StateId> state = CommittedState(ReadSlotHeader(record.get()));
    if (!state || IsAbandoned(job.history(), *state) || (newest && !Newer(*state, *newest)))
      continue;
    newest = state;
    found = &record;
  }
  return found;
}

absl::Status Rescue(const pb::RescueJob& job, std::vector<UniqueFd> given, pb::RescueResult& result,
                    std::vector<UniqueFd>& descriptors) {
  UniqueFd* record = NewestRecord(job, absl::MakeSpan(given).subspan(1));
  if (record == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(SharedMemory memory, SharedMemory::Map(UniqueFd(dup(record->get()))));
  ASSIGN_OR_RETURN(Gpu * gpu, Gpu::WithUuid(job.records().device_uuid()));
  RecordedState state(*gpu, std::move(memory));
  RETURN_IF_ERROR(state.Open());
  RETURN_IF_ERROR(state.Verify());
  eventfd_write(given[0].get(), 1);

  absl::Status moved =
      absl::ResourceExhaustedError("the GPU has no room for it beside a new worker");
  std::vector<UniqueFd> pieces;
  if (job.records().successor_fits()) moved = state.MoveOut(*result.mutable_slot(), pieces);
  if (moved.ok()) {
    descriptors.push_back(std::move(*record));
    for (UniqueFd& piece : pieces) descriptors.push_back(std::move(piece));
    return moved;
  }
  result.clear_slot();
  if (!job.may_write() || !absl::IsResourceExhausted(moved)) return moved;
  Store store(RealFileSystem(), job.options().dir(), job.options().mirror());
  RETURN_IF_ERROR(WriteCheckpoint(store, job.history(), state.view(), gpu));
  *result.mutable_written() = state.view().state.id();
  return absl::OkStatus();
}

}  // namespace

pb::RescueResult RunRescueJob(const pb::RescueJob& job, std::vector<UniqueFd>& descriptors) {
  pb::RescueResult result;
  const absl::Status rescued = Rescue(job, std::exchange(descriptors, {}), result, descriptors);
  result.set_why_not(ValidUtf8(rescued.message()));
  return result;
}

}  // namespace relight
