#include "runtime/reading/read_only_checkpoint.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/pointers.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

absl::StatusOr<pb::Entry> EntryOf(const relight_tensor& tensor) {
  const bool has_place = tensor.whole_shape != nullptr;
  if ((tensor.rank > 0 && tensor.shape == nullptr) || has_place != (tensor.offset != nullptr) ||
      tensor.rank > kMaxDimensions) {
    return MisuseError("its shape or its place is incomplete");
  }
  pb::Entry entry;
  entry.set_name(tensor.name);
  entry.set_dtype(static_cast<pb::DType>(tensor.dtype));
  for (size_t i = 0; i < tensor.rank; ++i) {
    entry.add_shape(tensor.shape[i]);
    if (!has_place) continue;
    entry.mutable_place()->add_whole_shape(tensor.whole_shape[i]);
    entry.mutable_place()->add_offset(tensor.offset[i]);
  }
  if (const auto bytes = CheckEntry(entry); !bytes.ok()) {
    return MisuseError(bytes.status().message());
  }
  return entry;
}

bool Fits(const pb::Entry& saved, const pb::Entry& wanted) {
  if (saved.kind() == pb::Entry::BLOB) {  // It may be a vector of anything.
    return !wanted.has_place() && ByteSize(saved) == ByteSize(wanted);
  }
  if (saved.dtype() != wanted.dtype()) return false;
  if (wanted.has_place()) return absl::c_equal(saved.shape(), wanted.place().whole_shape());
  return wanted.shape_size() == 1 ? ByteSize(saved) == ByteSize(wanted)
                                  : absl::c_equal(saved.shape(), wanted.shape());
}

// Also for a value or a blob.
Shard AllOf(pb::Entry entry) {
  entry.set_kind(pb::Entry::TENSOR);
  return *ShardOf(entry, 1);
}

absl::Status CopyToGpu(const PointerInfo& where, const Move& move) {
  ASSIGN_OR_RETURN(
      Gpu * gpu, where.context != nullptr ? Gpu::Of(where.context) : Gpu::Numbered(where.ordinal));
  const auto use = gpu->Use();
  RETURN_IF_ERROR(CU(cuCtxSynchronize()));  // Queued work, such as a fill, would come later.
  return CopyAndScan(gpu, {move}).status();
}

absl::Status Unplaced() {
  return MismatchError(
      "each rank has its own piece of it, and the checkpoint does not say how they join");
}

}  // namespace

absl::StatusOr<ReadOnlyCheckpoint> ReadOnlyCheckpoint::Open(const std::string& path) {
  ReadOnlyCheckpoint opened;
  ASSIGN_OR_RETURN(opened.ranks_, OpenNewestVerified(path));
  opened.joined_ = JoinShards(opened.ranks_);
  for (RankReaders& rank : opened.ranks_) {
    std::map<std::string, Stored>& stored = opened.stored_.emplace_back();
    for (Reader& reader : rank) {
      for (int i = 0; i < reader.state().entries_size(); ++i) {
        stored[reader.state().entries(i).name()] = {&reader, i};
      }
    }
  }
  for (const auto& [name, tensor] : opened.joined_) opened.entries_.push_back(&tensor.entry);
  for (const auto& [name, stored] : opened.stored_[0]) {
    if (opened.joined_.count(name) == 0) opened.entries_.push_back(&stored.entry());
  }
  absl::c_sort(opened.entries_, [](auto* a, auto* b) { return a->name() < b->name(); });
  return opened;
}

absl::Status ReadOnlyCheckpoint::Read(const relight_tensor& into) {
  const auto read = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const pb::Entry wanted, EntryOf(into));
    const uint64_t bytes = ByteSize(wanted);
    if (bytes > 0 && into.data == nullptr) return MisuseError("the address is null");
    ASSIGN_OR_RETURN(const PointerInfo where, Locate(into.data));
    if (bytes > where.bytes_left) {
      return MisuseError(absl::StrCat(Describe(wanted), " takes ", bytes,
                                      " bytes, but the allocation has only ", where.bytes_left));
    }
    char* const data = static_cast<char*>(into.data);
    if (!where.on_gpu()) return ReadToHost(wanted, data);
    std::string staged(bytes, '\0');
    RETURN_IF_ERROR(ReadToHost(wanted, staged.data()));
    return CopyToGpu(where, {{staged.data(), bytes}, {data, bytes, /*on_gpu=*/true}});
  };
  absl::Status status = read();
  if (status.ok()) return status;
  return MakeError(ErrorKindOf(status), absl::StrCat("cannot read ", Quoted(into.name), " from ",
                                                     ranks_[0][0].path(), ": ", status.message()));
}

absl::Status ReadOnlyCheckpoint::ReadToHost(const pb::Entry& wanted, char* into) {
  JoinedTensor tensor;
  bool may_be_piece = false;
  if (const auto joined = joined_.find(wanted.name()); joined != joined_.end()) {
    tensor = joined->second;
  } else if (const auto own = stored_[0].find(wanted.name()); own != stored_[0].end()) {
    tensor.entry = own->second.entry();
    if (tensor.entry.has_place()) return MismatchError("its shards leave a gap in the whole");
    may_be_piece = IsShard(ranks_[0], tensor.entry);
    tensor.pieces = {{own->second.reader, own->second.index, AllOf(tensor.entry)}};
  } else {
    return MismatchError("it has no such entry");
  }
  if (!Fits(tensor.entry, wanted)) {
    pb::Entry whole = wanted;
    if (wanted.has_place()) *whole.mutable_shape() = wanted.place().whole_shape();
    whole.clear_place();
    return MismatchError(absl::StrCat("it is ", Describe(tensor.entry), ", not ", Describe(whole)));
  }
  if (may_be_piece) {
    ASSIGN_OR_RETURN(const std::string bytes, tensor.Read());
    RETURN_IF_ERROR(CheckRanksAgree(tensor.entry, bytes));
  }
  return tensor.Read(AllOf(wanted.has_place() ? wanted : tensor.entry), into);
}

// What nobody has marked counts as a shard, even if every rank has the same.
absl::Status ReadOnlyCheckpoint::CheckRanksAgree(const pb::Entry& entry, std::string_view bytes) {
  const auto compare = [bytes](int, uint64_t offset, std::string_view piece) {
    return bytes.substr(offset, piece.size()) == piece ? absl::OkStatus() : Unplaced();
  };
  for (size_t rank = 1; rank < stored_.size(); ++rank) {
    const auto other = stored_[rank].find(entry.name());
    if (other == stored_[rank].end() || Describe(other->second.entry()) != Describe(entry)) {
      return Unplaced();
    }
    RETURN_IF_ERROR(other->second.reader->ReadAll({other->second.index}, compare));
  }
  return absl::OkStatus();
}

}  // namespace relight
