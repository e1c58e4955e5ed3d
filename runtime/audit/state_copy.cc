#include "runtime/audit/state_copy.h"

#include <sys/mman.h>

#include <list>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/pin.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

// The frozen entries come first, so that they keep their places from one copy to the next.
StateView AllOf(TrackedState& tracked) {
  StateView all = tracked.frozen();
  const StateView& rest = tracked.changing();
  all.state.mutable_entries()->MergeFrom(rest.state.entries());
  all.regions.insert(all.regions.end(), rest.regions.begin(), rest.regions.end());
  return all;
}

// Sums nothing: the host would be far slower at that than the GPU.
absl::Status CopyToHost(Gpu& gpu, const std::vector<ByteCopy>& copies) {
  const auto use = gpu.Use();
  for (const auto& [to, from, bytes] : copies) {
    RETURN_IF_ERROR(QueueToHost(to, from, bytes, gpu.side_stream()));
  }
  return CU(cuStreamSynchronize(gpu.side_stream()));
}

absl::Status MoveVerified(Gpu* gpu, const std::vector<Move>& moves) {
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, CopyAndScan(gpu, moves));
  for (size_t i = 0; i < moves.size(); ++i) {
    if (scans[i].sum != moves[i].from.sum) {
      return absl::DataLossError("the audit's copy of the state does not match its checksum");
    }
  }
  return absl::OkStatus();
}

}  // namespace

class StateCopy::Memory {
 public:
  // On `gpu`, or on the host if that is null. It has no data if there was no room.
  Memory(uint64_t bytes, Gpu* gpu) : bytes_(bytes), gpu_(gpu) {
    if (gpu != nullptr) {
      const auto use = gpu->Use();
      CUdeviceptr address = 0;
      if (CU(cuMemAlloc(&address, bytes)).ok()) data_ = reinterpret_cast<char*>(address);
    } else if (bytes <= HostRoom()) {
      void* mapped =
          mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (mapped == MAP_FAILED) return;
      madvise(mapped, bytes, MADV_DONTFORK);
      madvise(mapped, bytes, MADV_HUGEPAGE);
      data_ = static_cast<char*>(mapped);
    }
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    pin_.reset();
    if (data_ == nullptr) return;
    if (gpu_ == nullptr) {
      munmap(data_, bytes_);
    } else if (gpu_->exists()) {
      const auto use = gpu_->Use();
      cu().cuMemFree(Address(data_));
    }
  }

  // Copies work without it too, only slower.
  void PinFor(Gpu& gpu) {
    if (!pin_.emplace().Cover(gpu, data_, bytes_, [] { return true; }).ok()) pin_.reset();
  }

  char* data() const { return data_; }
  uint64_t bytes() const { return bytes_; }
  bool on_gpu() const { return gpu_ != nullptr; }

 private:
  uint64_t bytes_;
  Gpu* gpu_;
  char* data_ = nullptr;
  std::optional<Pin> pin_;
};

StateCopy::StateCopy() = default;
StateCopy::~StateCopy() = default;

void StateCopy::Free() {
  by_name_.clear();
  for_gpu_.reset();
  for_host_.reset();
}

absl::Status StateCopy::Provide(uint64_t gpu_bytes, uint64_t host_bytes, Gpu* gpu,
                                uint64_t gpu_room) {
  constexpr uint64_t kSlack = 1 << 20;  // Blobs grow.
  const auto renew = [&](std::unique_ptr<Memory>& memory, uint64_t bytes, Gpu* where) {
    by_name_.clear();
    memory.reset();
    memory = std::make_unique<Memory>(bytes + kSlack, where);
    if (memory->data() == nullptr) memory.reset();
    return memory != nullptr;
  };
  const auto holds = [](const std::unique_ptr<Memory>& memory, uint64_t bytes) {
    return bytes == 0 || (memory != nullptr && memory->bytes() >= bytes);
  };
  bool provided = holds(for_host_, host_bytes) || renew(for_host_, host_bytes, nullptr);
  if (provided && gpu_bytes > 0 && !(holds(for_gpu_, gpu_bytes) && for_gpu_->on_gpu())) {
    const bool on_gpu = gpu_bytes <= gpu_room && renew(for_gpu_, gpu_bytes, gpu);
    if (!on_gpu && !holds(for_gpu_, gpu_bytes)) {
      provided = renew(for_gpu_, gpu_bytes, nullptr);
      if (provided) for_gpu_->PinFor(*gpu);
    }
  }
  if (provided) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("there is no room for a copy of the state, ",
                                                   FormatBytes(gpu_bytes + host_bytes)));
}

absl::Status StateCopy::Take(TrackedState& tracked, Gpu* gpu, uint64_t gpu_room) {
  StateView all = AllOf(tracked);
  uint64_t gpu_bytes = 0;
  uint64_t host_bytes = 0;
  for (int i = 0; i < all.size(); ++i) {
    Region& region = all.regions[i];
    uint64_t& used = region.on_gpu ? gpu_bytes : host_bytes;
    region.offset = used;
    if (!all.IsAlias(i)) used += PaddedSize(region.bytes);
  }
  RETURN_IF_ERROR(Provide(gpu_bytes, host_bytes, gpu, gpu_room));
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(gpu, all));

  std::vector<Move> moves;
  std::vector<ByteCopy> to_host;
  for (int i = 0; i < all.size(); ++i) {
    const Region from = all.regions[i];
    Region& to = all.regions[i];
    to.sum = scans[i].sum;
    if (from.bytes == 0 || all.IsAlias(i)) continue;
    const Memory& memory = from.on_gpu ? *for_gpu_ : *for_host_;
    to.data = memory.data() + from.offset;
    to.on_gpu = memory.on_gpu();
    const Copied* before = Match(all.state.entries(i));
    const bool is_there = before != nullptr && before->region.data == to.data &&
                          before->region.bytes == to.bytes && before->region.sum == to.sum;
    if (is_there) continue;
    if (from.on_gpu && !to.on_gpu) {
      to_host.push_back({to.data, from.data, from.bytes});
    } else {
      moves.push_back({from, to});
    }
  }
  by_name_.clear();
  RETURN_IF_ERROR(CopyAndScan(gpu, moves).status());
  if (!to_host.empty()) RETURN_IF_ERROR(CopyToHost(*gpu, to_host));

  state_ = std::move(all.state);
  for (int i = 0; i < all.size(); ++i) {
    const pb::Entry& entry = state_.entries(i);
    const Region region =
        entry.alias_of().empty() ? all.regions[i] : by_name_.at(entry.alias_of()).region;
    by_name_[entry.name()] = {&entry, region};
  }
  return absl::OkStatus();
}

const StateCopy::Copied* StateCopy::Match(const pb::Entry& live) const {
  const auto found = by_name_.find(live.name());
  if (found == by_name_.end()) return nullptr;
  const pb::Entry& copied = *found->second.entry;
  const bool fits = copied.kind() == live.kind() && copied.dtype() == live.dtype() &&
                    (live.kind() == pb::Entry::BLOB || absl::c_equal(copied.shape(), live.shape()));
  return fits ? &found->second : nullptr;
}

bool StateCopy::Fits(TrackedState& tracked) const {
  const auto matches = [this](const pb::Entry& entry) { return Match(entry) != nullptr; };
  return tracked.count() == by_name_.size() &&
         absl::c_all_of(tracked.changing().state.entries(), matches) &&
         absl::c_all_of(tracked.frozen().state.entries(), matches);
}

bool StateCopy::HasChanged(std::string_view prefix, const NamedDigests& now) const {
  uint64_t difference = 0;
  for (const auto& [name, digest, is_tensor] : now) {
    if (absl::StartsWith(name, prefix)) difference += digest;
  }
  for (const auto& [name, copied] : by_name_) {
    if (absl::StartsWith(name, prefix)) difference -= DigestOf(*copied.entry, copied.region.sum);
  }
  return difference != 0;
}

absl::Status StateCopy::Read(std::string_view name, absl::Span<char> into, Gpu* gpu) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || found->second.region.bytes != into.size()) {
    return MisuseError(absl::StrCat("nothing of ", into.size(), " bytes is named ", Quoted(name)));
  }
  return MoveVerified(gpu, {{found->second.region, {into.data(), into.size()}}});
}

absl::Status StateCopy::PutBack(TrackedState& tracked, Gpu* gpu) const {
  const StateView all = AllOf(tracked);
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(gpu, all));
  std::vector<Move> moves;
  std::list<std::pair<std::string, std::string>> blobs;
  for (int i = 0; i < all.size(); ++i) {
    const pb::Entry& entry = all.state.entries(i);
    const Copied* copied = Match(entry);
    if (copied == nullptr || all.IsAlias(i)) continue;
    const Region& from = copied->region;
    Region to = all.regions[i];
    if (from.bytes == to.bytes && from.sum == scans[i].sum) continue;
    if (entry.kind() == pb::Entry::BLOB) {
      std::string& bytes = blobs.emplace_back(entry.name(), std::string(from.bytes, 0)).second;
      to = {bytes.data(), bytes.size()};
    }
    moves.push_back({from, to});
  }
  RETURN_IF_ERROR(MoveVerified(gpu, moves));
  for (const auto& [name, bytes] : blobs) RETURN_IF_ERROR(tracked.LoadBlob(name, bytes));
  return absl::OkStatus();
}

}  // namespace relight
