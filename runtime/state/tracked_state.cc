#include "runtime/state/tracked_state.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/checksum.h"

namespace relight {
namespace {

constexpr uint32_t kUnscanned = RELIGHT_ALLOW_NON_FINITE | RELIGHT_PLAIN_VALUE;
constexpr uint32_t kFrozenFlags = RELIGHT_FROZEN | RELIGHT_MAYBE_FROZEN;
constexpr uint32_t kSharingFlags = RELIGHT_REPLICATED | RELIGHT_RANK_LOCAL;
constexpr uint32_t kKnownFlags = kUnscanned | kFrozenFlags | kSharingFlags;

template <typename... Pieces>
absl::Status Misuse(std::string_view name, const Pieces&... why) {
  return MisuseError(absl::StrCat("cannot track ", Quoted(name), ": ", why...));
}

absl::StatusOr<uint64_t> CheckedSize(const pb::Entry& entry) {
  absl::StatusOr<uint64_t> bytes = CheckEntry(entry);
  if (!bytes.ok()) return Misuse(entry.name(), bytes.status().message());
  return bytes;
}

absl::Status SetPlace(const relight_tensor& tensor, pb::Entry::Place& place) {
  if (tensor.whole_shape == nullptr || tensor.offset == nullptr) {
    return Misuse(tensor.name, "a shard's place needs both the whole shape and the offset");
  }
  if ((tensor.flags & (kSharingFlags | RELIGHT_PLAIN_VALUE)) != 0) {
    return Misuse(tensor.name, "only a shard has a place, and its flags say that it is none");
  }
  for (size_t i = 0; i < tensor.rank; ++i) {
    if (tensor.whole_shape[i] < 0 || tensor.offset[i] < 0) {
      return Misuse(tensor.name, "in dimension ", i, " it lies at ", tensor.offset[i], " of ",
                    tensor.whole_shape[i]);
    }
    place.add_whole_shape(tensor.whole_shape[i]);
    place.add_offset(tensor.offset[i]);
  }
  return absl::OkStatus();
}

bool SamePlace(const pb::Entry& a, const pb::Entry& b) {
  return a.has_place() == b.has_place() && absl::c_equal(a.place().offset(), b.place().offset()) &&
         absl::c_equal(a.place().whole_shape(), b.place().whole_shape());
}

absl::StatusOr<pb::Entry> EntryOf(const relight_tensor& tensor) {
  pb::Entry entry;
  entry.set_name(tensor.name);
  if ((tensor.flags & ~kKnownFlags) != 0) return Misuse(tensor.name, "unknown flags");
  if ((tensor.flags & kSharingFlags) == kSharingFlags) {
    return Misuse(tensor.name, "it cannot be both replicated and local to a rank");
  }
  if ((tensor.flags & RELIGHT_REPLICATED) != 0) entry.set_sharing(pb::Entry::REPLICATED);
  if ((tensor.flags & RELIGHT_RANK_LOCAL) != 0) entry.set_sharing(pb::Entry::RANK_LOCAL);
  if (tensor.rank > kMaxDimensions) {
    return Misuse(tensor.name, tensor.rank, " dimensions, and the limit is ", kMaxDimensions);
  }
  if (tensor.rank > 0 && tensor.shape == nullptr) return Misuse(tensor.name, "its shape is null");
  entry.set_kind((tensor.flags & RELIGHT_PLAIN_VALUE) != 0 ? pb::Entry::VALUE : pb::Entry::TENSOR);
  entry.set_dtype(static_cast<pb::DType>(tensor.dtype));
  for (size_t i = 0; i < tensor.rank; ++i) {
    if (tensor.shape[i] < 0) return Misuse(tensor.name, "dimension ", i, " is ", tensor.shape[i]);
    entry.add_shape(tensor.shape[i]);
  }
  if (tensor.whole_shape != nullptr || tensor.offset != nullptr) {
    RETURN_IF_ERROR(SetPlace(tensor, *entry.mutable_place()));
  }
  return entry;
}

}  // namespace

absl::Status TrackedState::Track(const relight_tensor& tensor, const PointerInfo& where) {
  Item item;
  ASSIGN_OR_RETURN(item.entry, EntryOf(tensor));
  ASSIGN_OR_RETURN(const uint64_t bytes, CheckedSize(item.entry));
  if (bytes > 0 && tensor.data == nullptr) return Misuse(tensor.name, "its address is null");
  if (bytes > where.bytes_left) {
    return Misuse(tensor.name, Describe(item.entry), " takes ", bytes,
                  " bytes, but its allocation has only ", where.bytes_left, " from there on");
  }
  item.region = {static_cast<char*>(tensor.data), bytes, bytes > 0 && where.on_gpu()};
  if ((tensor.flags & kUnscanned) == 0) item.region.mask = NonFiniteMask(item.entry.dtype());
  item.frozen = (tensor.flags & kFrozenFlags) != 0 && thawed_.count(tensor.name) == 0;
  item.declared_frozen = (tensor.flags & RELIGHT_FROZEN) != 0;
  item.shared = where.kind == PointerInfo::kManaged || where.kind == PointerInfo::kPinned;
  return Put(std::move(item));
}

absl::Status TrackedState::TrackBlob(std::string_view name, const BlobCallbacks& callbacks) {
  if (callbacks.save == nullptr || callbacks.load == nullptr) {
    return Misuse(name, "a blob needs a save and a load function");
  }
  Item item;
  item.entry.set_name(std::string(name));
  item.entry.set_kind(pb::Entry::BLOB);
  item.entry.add_shape(0);
  item.blob = callbacks;
  RETURN_IF_ERROR(CheckedSize(item.entry).status());
  return Put(std::move(item));
}

absl::Status TrackedState::Put(Item item) {
  const auto known = by_name_.find(item.entry.name());
  if (known == by_name_.end()) {
    if (items_.size() == kMaxEntries)
      return Misuse(item.entry.name(), "the limit is ", kMaxEntries, " entries");
    item.region.watched = were_watched_.erase(item.entry.name()) != 0 && item.region.mask != 0;
    Changed(item);
    const auto added = items_.insert(items_.end(), std::move(item));
    by_name_[added->entry.name()] = added;
    ++entries_version_;
    return absl::OkStatus();
  }

  Item& old = *known->second;
  const bool same_entry =
      old.entry.kind() == item.entry.kind() && old.entry.dtype() == item.entry.dtype() &&
      old.frozen == item.frozen && old.entry.sharing() == item.entry.sharing() &&
      absl::c_equal(old.entry.shape(), item.entry.shape()) && SamePlace(old.entry, item.entry);
  if (same_entry && old.given_mask) item.region.mask = item.given_mask.emplace(*old.given_mask);
  old.declared_frozen = item.declared_frozen;
  // A trainer may track all of its tensors again in every step.
  if (same_entry && item.blob.save == nullptr && old.region.data == item.region.data &&
      old.region.on_gpu == item.region.on_gpu && old.region.mask == item.region.mask) {
    return absl::OkStatus();
  }
  item.region.watched = old.region.watched && item.region.mask != 0;
  if (!same_entry) ++entries_version_;
  Changed(old);
  Changed(item);
  old = std::move(item);
  return absl::OkStatus();
}

absl::Status TrackedState::Untrack(std::string_view name) {
  const auto known = by_name_.find(name);
  if (known == by_name_.end()) {
    return MisuseError(absl::StrCat("cannot untrack ", Quoted(name), ": not tracked"));
  }
  if (known->second->region.watched) were_watched_.emplace(name);
  Changed(*known->second);
  items_.erase(known->second);
  by_name_.erase(known);
  ++entries_version_;
  return absl::OkStatus();
}

absl::Status TrackedState::ScanAs(std::string_view name, pb::DType dtype) {
  const auto known = by_name_.find(name);
  if (known == by_name_.end() || DTypeSize(dtype) == 0) {
    return MisuseError(absl::StrCat("cannot scan ", Quoted(name), " as ", DTypeName(dtype),
                                    Has(name) ? "" : ": not tracked"));
  }
  Item& item = *known->second;
  const uint64_t mask = item.given_mask.emplace(NonFiniteMask(dtype));
  if (std::exchange(item.region.mask, mask) == mask) return absl::OkStatus();
  item.region.watched = false;
  Changed(item);
  return absl::OkStatus();
}

void TrackedState::Thaw(std::string_view name, bool watched) {
  const auto known = by_name_.find(name);
  if (known == by_name_.end() || !known->second->frozen) return;
  Item& item = *known->second;
  thawed_.emplace(name);
  Changed(item);
  item.frozen = false;
  item.region.watched = watched && item.region.mask != 0;
  Changed(item);
  ++entries_version_;
}

bool TrackedState::IsDeclaredFrozen(std::string_view name) const {
  const auto known = by_name_.find(name);
  return known != by_name_.end() && known->second->declared_frozen;
}

absl::Status TrackedState::Refresh() {
  for (const auto& hook : on_refresh_) RETURN_IF_ERROR(hook());
  return absl::OkStatus();
}

void TrackedState::Changed(const Item& item) {
  stale_ = true;
  ++(item.frozen ? frozen_version_ : version_);
}

void TrackedState::Rebuild() {
  if (!std::exchange(stale_, false)) return;
  changing_ = {};
  frozen_ = {};
  changing_items_.clear();
  shares_memory_ = false;
  absl::flat_hash_map<std::tuple<const char*, uint64_t, bool>, int> holders;
  for (Item& item : items_) {
    StateView& view = item.frozen ? frozen_ : changing_;
    pb::Entry& entry = *view.state.add_entries() = item.entry;
    if (item.region.bytes > 0) {
      const auto [holder, first] =
          holders.try_emplace({item.region.data, item.region.bytes, item.frozen}, view.size());
      if (!first) {
        entry.set_alias_of(view.state.entries(holder->second).name());
        entry.set_sharing(view.state.entries(holder->second).sharing());
      }
    }
    item.region.late = item.region.on_gpu && item.region.bytes >= kLargeEntryBytes &&
                       early_.count(entry.name()) == 0;
    view.regions.push_back(item.region);
    if (item.frozen) continue;
    changing_items_.push_back(&item);
    shares_memory_ |= item.shared;
  }
}

const StateView& TrackedState::changing() {
  Rebuild();
  return changing_;
}

const StateView& TrackedState::frozen() {
  Rebuild();
  return frozen_;
}

bool TrackedState::shares_memory() {
  Rebuild();
  return shares_memory_;
}

absl::Status TrackedState::AskBlob(int entry) {
  const BlobCallbacks blob = changing_items_[entry]->blob;
  if (blob.save == nullptr) return absl::OkStatus();
  const void* data = nullptr;
  size_t length = 0;
  const bool failed = blob.save(blob.user, &data, &length) != 0;
  if (stale_) return MisuseError("a save function must not change what is tracked");
  if (failed || (data == nullptr && length > 0)) {
    return absl::UnknownError(absl::StrCat(
        "the save function of ", Quoted(changing_.state.entries(entry).name()), " failed"));
  }
  changing_.regions[entry].data = static_cast<char*>(const_cast<void*>(data));
  changing_.regions[entry].bytes = length;
  changing_.state.mutable_entries(entry)->set_shape(0, length);
  return absl::OkStatus();
}

absl::Status TrackedState::GatherScanned() {
  Rebuild();
  for (int i = 0; i < changing_.size(); ++i) {
    if (changing_.regions[i].mask != 0) RETURN_IF_ERROR(AskBlob(i));
  }
  return absl::OkStatus();
}

absl::Status TrackedState::Gather() {
  if (std::exchange(early_laid_out_, early_.size()) != early_.size()) {
    stale_ = true;
    ++version_;
  }
  Rebuild();
  were_watched_.clear();
  size_ = {changing_.regions.size()};
  for (int i = 0; i < changing_.size(); ++i) {
    RETURN_IF_ERROR(AskBlob(i));
    Region& region = changing_.regions[i];
    if (changing_.IsAlias(i) || region.late) continue;
    uint64_t& area_bytes = region.on_gpu ? size_.device_bytes : size_.host_bytes;
    region.offset = area_bytes;
    area_bytes += PaddedSize(region.bytes);
  }
  late_offset_ = size_.device_bytes;
  for (int i = 0; i < changing_.size(); ++i) {
    Region& region = changing_.regions[i];
    if (changing_.IsAlias(i) || !region.late) continue;
    region.offset = size_.device_bytes;
    size_.device_bytes += PaddedSize(region.bytes);
  }
  return absl::OkStatus();
}

const Region* TrackedState::Find(std::string_view name) const {
  const auto known = by_name_.find(name);
  return known == by_name_.end() ? nullptr : &known->second->region;
}

absl::Status TrackedState::LoadBlob(std::string_view name, std::string_view bytes) {
  const auto known = by_name_.find(name);
  // An earlier load function may have untracked it.
  if (known == by_name_.end() || known->second->blob.load == nullptr) return absl::OkStatus();
  const BlobCallbacks blob = known->second->blob;
  if (blob.load(blob.user, bytes.data(), bytes.size()) == 0) return absl::OkStatus();
  return MismatchError(absl::StrCat("the load function of ", Quoted(name), " refused its ",
                                    bytes.size(), " saved bytes"));
}

std::optional<pb::Position::Values> TrackedState::CopyValues(size_t most_bytes) const {
  pb::Position::Values values;
  size_t bytes = 0;
  for (const Item& item : items_) {
    if (!item.IsHostValue()) continue;
    bytes += item.entry.name().size() + item.region.bytes;
    if (bytes > most_bytes) return std::nullopt;
    (*values.mutable_by_name())[item.entry.name()].assign(item.region.data, item.region.bytes);
  }
  return values;
}

void TrackedState::SetValues(const pb::Position::Values& values) {
  for (const auto& [name, bytes] : values.by_name()) {
    const auto known = by_name_.find(name);
    if (known == by_name_.end() || !known->second->IsHostValue()) continue;
    const Region& region = known->second->region;
    if (region.bytes == bytes.size()) bytes.copy(region.data, bytes.size());
  }
}

void TrackedState::Watch(int entry, bool watched) {
  Rebuild();
  Region& region = changing_.regions[entry];
  watched &= region.bytes > 0;
  if (region.mask == 0 || region.watched == watched) return;
  region.watched = changing_items_[entry]->region.watched = watched;
  ++version_;
}

}  // namespace relight
