#include "checkpoint/format/wire.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/base/attributes.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "google/protobuf/unknown_field_set.h"

namespace relight {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint32_t number = 0;
  bool delimited = false;
  std::string_view contents;  // Empty for a varint.
};

absl::Status NotAMessage() { return absl::DataLossError("it is not a Protobuf message"); }

ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool TakeVarint(std::string_view& in, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool TakeField(std::string_view& in, Field& field) {
  uint64_t tag = 0;
  uint64_t bytes = 0;
  if (!TakeVarint(in, tag)) return false;
  field = {static_cast<uint32_t>(tag) >> 3, (tag & 7) == kDelimited, {}};
  if (field.number == 0) return false;
  switch (tag & 7) {
    case kVarint:
      return TakeVarint(in, bytes);
    case kFixed64:
      bytes = 8;
      break;
    case kFixed32:
      bytes = 4;
      break;
    case kDelimited:
      if (!TakeVarint(in, bytes)) return false;
      break;
    default:  // A group, which could nest without end.
      return false;
  }
  if (bytes > in.size()) return false;
  field.contents = in.substr(0, bytes);
  in.remove_prefix(bytes);
  return true;
}

class FieldCounter {
 public:
  absl::Status Check(std::string_view message, const Descriptor& type) {
    if (CountIn(message, TalliesOf(type))) return absl::OkStatus();
    if (exceeded_ == nullptr) return NotAMessage();
    return absl::DataLossError(
        absl::StrCat("it has more than the limit of ", exceeded_->limit, " ", exceeded_->name));
  }

 private:
  struct Tally;
  using Tallies = std::vector<Tally*>;  // By field number.
  struct Tally {
    std::string_view name;
    int64_t limit = 0;
    const Descriptor* type = nullptr;  // Of a message.
    bool has_varints = false;          // A packed list of them.
    const Tallies* inner = nullptr;    // Those of `type`, once they are needed.
    int64_t count = 0;
  };

  const Tallies& TalliesOf(const Descriptor& type) {
    Tallies& tallies = by_type_[&type];
    if (!tallies.empty()) return tallies;
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      Tally& tally = by_field_[&field];
      tally = {field.name(), int64_t{kMaxEntries} * (field.is_packed() ? kMaxDimensions + 1 : 1),
               field.message_type(),
               field.is_packed() && field.type() != FieldDescriptor::TYPE_FIXED32};
      tallies.resize(std::max<size_t>(tallies.size(), field.number() + 1), &unknown_);
      tallies[field.number()] = &tally;
    }
    return tallies;
  }

  bool CountIn(std::string_view in, const Tallies& tallies) {
    for (Field field; !in.empty();) {
      if (!TakeField(in, field)) return false;
      Tally& tally = field.number < tallies.size() ? *tallies[field.number] : unknown_;
      ++tally.count;
      if (field.delimited && tally.has_varints) {
        tally.count += absl::c_count_if(field.contents, [](uint8_t byte) { return byte < 0x80; });
      }
      if (tally.count > tally.limit) {
        exceeded_ = &tally;
        return false;
      }
      if (!field.delimited || tally.type == nullptr) continue;
      if (tally.inner == nullptr) tally.inner = &TalliesOf(*tally.type);
      if (!CountIn(field.contents, *tally.inner)) return false;
    }
    return true;
  }

  std::map<const Descriptor*, Tallies> by_type_;
  std::map<const FieldDescriptor*, Tally> by_field_;
  Tally unknown_{"unknown fields", int64_t{kMaxEntries} * 4};
  const Tally* exceeded_ = nullptr;
};

}  // namespace

absl::Status CheckFieldCounts(std::string_view message, const Descriptor& type) {
  return FieldCounter().Check(message, type);
}

absl::StatusOr<std::string> WithoutFields(std::string_view message, const Descriptor& type,
                                          absl::Span<const FieldDescriptor* const> fields) {
  std::string kept;
  for (Field field; !message.empty();) {
    const std::string_view before = message;
    if (!TakeField(message, field)) return NotAMessage();
    const FieldDescriptor* known = type.FindFieldByNumber(static_cast<int>(field.number));
    if (absl::c_linear_search(fields, known)) continue;
    if (known == nullptr || known->message_type() == nullptr || !field.delimited) {
      kept += before.substr(0, before.size() - message.size());
      continue;
    }
    ASSIGN_OR_RETURN(const std::string contents,
                     WithoutFields(field.contents, *known->message_type(), fields));
    google::protobuf::UnknownFieldSet shorter;
    shorter.AddLengthDelimited(known->number(), contents);
    std::string bytes;
    if (!shorter.SerializeToString(&bytes)) return NotAMessage();
    kept += bytes;
  }
  return kept;
}

}  // namespace relight
