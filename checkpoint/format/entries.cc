#include "checkpoint/format/entries.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "proto/json.h"

namespace relight {
namespace {

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Protobuf writes other bytes into a string, and then refuses to read them.
absl::Status CheckText(std::string_view what, std::string_view text) {
  if (std::all_of(text.begin(), text.end(), absl::ascii_isascii) || ValidUtf8(text) == text) {
    return absl::OkStatus();
  }
  return Invalid(what, " ", Quoted(text), " is not valid UTF-8");
}

absl::Status CheckTexts(const pb::State& state) {
  RETURN_IF_ERROR(CheckText("the run's name", state.run_id()));
  RETURN_IF_ERROR(CheckText("the fingerprint", state.fingerprint()));
  for (const auto* metrics : {&state.metrics(), &state.best_metrics()}) {
    for (const auto& metric : *metrics) RETURN_IF_ERROR(CheckText("the metric", metric.first));
  }
  for (const auto& fact : state.environment()) {
    RETURN_IF_ERROR(CheckText("the environment's key", fact.first));
    RETURN_IF_ERROR(CheckText("the environment's value", fact.second));
  }
  return absl::OkStatus();
}

absl::Status CheckTie(const pb::Entry& alias, const pb::Entry* target) {
  if (target != nullptr && target->alias_of().empty() && ByteSize(*target) == ByteSize(alias)) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(alias.name()), " is tied to ", Quoted(alias.alias_of()),
                 ", which is not an earlier, untied entry of ", ByteSize(alias), " bytes");
}

std::string Listed(const google::protobuf::RepeatedField<uint64_t>& numbers) {
  return absl::StrCat("[", absl::StrJoin(numbers, ","), "]");
}

absl::Status CheckSize(const pb::Entry& entry,
                       const google::protobuf::RepeatedField<uint64_t>& shape) {
  uint64_t bytes = DTypeSize(entry.dtype());
  for (const uint64_t length : shape) {
    if (length > kMaxStateBytes / bytes) {
      return Invalid(Quoted(entry.name()), " is ", DTypeName(entry.dtype()), Listed(shape),
                     ", beyond the limit of ", FormatBytes(kMaxStateBytes));
    }
    bytes *= std::max<uint64_t>(length, 1);
  }
  return absl::OkStatus();
}

absl::Status CheckPlace(const pb::Entry& entry) {
  const pb::Entry::Place& place = entry.place();
  bool fits = entry.kind() == pb::Entry::TENSOR && place.whole_shape_size() == entry.shape_size() &&
              place.offset_size() == entry.shape_size();
  for (int i = 0; fits && i < entry.shape_size(); ++i) {
    fits = place.offset(i) <= place.whole_shape(i) &&
           entry.shape(i) <= place.whole_shape(i) - place.offset(i);
  }
  if (fits) return CheckSize(entry, place.whole_shape());
  return Invalid(Quoted(entry.name()), " is ", Describe(entry), ", which is not within that whole");
}

// For a set of entries. A map from their names is three times as large, and misses the cache.
struct ByName {
  using is_transparent = void;
  static std::string_view NameOf(std::string_view name) { return name; }
  static std::string_view NameOf(const pb::Entry* entry) { return entry->name(); }

  template <typename Key>
  size_t operator()(const Key& key) const {
    return absl::HashOf(NameOf(key));
  }
  template <typename A, typename B>
  bool operator()(const A& a, const B& b) const {
    return NameOf(a) == NameOf(b);
  }
};

}  // namespace

size_t DTypeSize(pb::DType dtype) {
  switch (dtype) {
    case pb::U8:
    case pb::I8:
    case pb::BOOL:
    case pb::F8_E4M3:
    case pb::F8_E5M2:
      return 1;
    case pb::U16:
    case pb::I16:
    case pb::F16:
    case pb::BF16:
      return 2;
    case pb::U32:
    case pb::I32:
    case pb::F32:
      return 4;
    case pb::U64:
    case pb::I64:
    case pb::F64:
      return 8;
    default:
      return 0;
  }
}

std::string DTypeName(pb::DType dtype) {
  return pb::DType_IsValid(dtype) ? pb::DType_Name(dtype)
                                  : absl::StrCat("dtype ", static_cast<int>(dtype));
}

absl::StatusOr<uint64_t> CheckEntry(const pb::Entry& entry) {
  const std::string& name = entry.name();
  if (name.empty()) return Invalid("an entry has no name");
  if (name.size() > kMaxNameBytes) {
    return Invalid("the name ", Quoted(name), " has ", name.size(), " bytes, and the limit is ",
                   kMaxNameBytes);
  }
  RETURN_IF_ERROR(CheckText("the name", name));
  if (!pb::Entry::Kind_IsValid(entry.kind())) {
    return Invalid(Quoted(name), " has the unknown kind ", static_cast<int>(entry.kind()));
  }
  if (DTypeSize(entry.dtype()) == 0) {
    return Invalid(Quoted(name), " has the unknown ", DTypeName(entry.dtype()));
  }
  if (entry.shape_size() > kMaxDimensions) {
    return Invalid(Quoted(name), " has ", entry.shape_size(), " dimensions, and the limit is ",
                   kMaxDimensions);
  }
  RETURN_IF_ERROR(CheckSize(entry, entry.shape()));
  if (entry.has_place()) RETURN_IF_ERROR(CheckPlace(entry));
  return ByteSize(entry);
}

uint64_t ByteSize(const pb::Entry& entry) {
  uint64_t bytes = DTypeSize(entry.dtype());
  for (const uint64_t length : entry.shape()) bytes *= length;
  return bytes;
}

absl::Status CheckState(const pb::State& state) {
  if (state.entries_size() > kMaxEntries) {
    return Invalid("the state has ", state.entries_size(), " entries, and the limit is ",
                   kMaxEntries);
  }
  if (state.id().step() < 0) return Invalid("the step ", state.id().step(), " is negative");
  RETURN_IF_ERROR(CheckTexts(state));

  absl::flat_hash_set<const pb::Entry*, ByName, ByName> earlier;
  earlier.reserve(state.entries_size());
  uint64_t total = 0;
  for (const pb::Entry& entry : state.entries()) {
    ASSIGN_OR_RETURN(const uint64_t bytes, CheckEntry(entry));
    if (entry.alias_of().empty()) {
      total += bytes;
    } else {
      const auto target = earlier.find(entry.alias_of());
      RETURN_IF_ERROR(CheckTie(entry, target == earlier.end() ? nullptr : *target));
    }
    if (total > kMaxStateBytes) {
      return Invalid("with ", Quoted(entry.name()), " the state is beyond the limit of ",
                     FormatBytes(kMaxStateBytes));
    }
    if (!earlier.insert(&entry).second) {
      return Invalid("two entries are named ", Quoted(entry.name()));
    }
  }
  return absl::OkStatus();
}

uint64_t StoredBytes(const pb::State& state) {
  uint64_t total = 0;
  for (const pb::Entry& entry : state.entries()) {
    if (entry.alias_of().empty()) total += ByteSize(entry);
  }
  return total;
}

std::string Describe(const pb::Entry& entry) {
  if (entry.kind() == pb::Entry::BLOB) return "blob of " + FormatBytes(ByteSize(entry));
  const std::string place = entry.has_place()
                                ? absl::StrCat(" at ", Listed(entry.place().offset()), " of ",
                                               Listed(entry.place().whole_shape()))
                                : "";
  return absl::StrCat(entry.kind() == pb::Entry::VALUE ? "value " : "", DTypeName(entry.dtype()),
                      Listed(entry.shape()), place);
}

std::string Quoted(std::string_view name) {
  constexpr size_t kShownBytes = 200;
  return absl::StrCat("'", Printable(ValidUtf8(name.substr(0, kShownBytes))),
                      name.size() > kShownBytes ? "...'" : "'");
}

}  // namespace relight
