#include "recovery/journal/quick_json.h"

#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

#define RELIGHT_PUT(Type, value)                                                                  \
  (field_->is_repeated() ? open_.back()->GetReflection()->Add##Type(open_.back(), field_, value)  \
                         : open_.back()->GetReflection()->Set##Type(open_.back(), field_, value), \
   true)

template <typename T>
bool Fits(int64_t value) {
  return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
}

// The parser calls these, and stops at the first false.
class Filler {
 public:
  explicit Filler(Message& root) : root_(root) {}

  bool start_object(size_t) {
    if (open_.empty()) {
      open_.push_back(&root_);
      return true;
    }
    if (!Expects(FieldDescriptor::CPPTYPE_MESSAGE) || field_->is_map()) return false;
    const auto& reflection = *open_.back()->GetReflection();
    open_.push_back(in_list_ ? reflection.AddMessage(open_.back(), field_)
                             : reflection.MutableMessage(open_.back(), field_));
    holders_.push_back(field_);
    in_list_ = false;
    return true;
  }
  bool end_object() {
    open_.pop_back();
    if (holders_.empty()) return true;
    field_ = holders_.back();
    holders_.pop_back();
    in_list_ = field_->is_repeated();
    return true;
  }
  bool key(const std::string& name) {
    const Message& message = *open_.back();
    field_ = message.GetDescriptor()->FindFieldByName(name);
    return field_ != nullptr &&
           (field_->containing_oneof() == nullptr ||
            !message.GetReflection()->HasOneof(message, field_->containing_oneof()));
  }
  bool start_array(size_t) {
    return field_ != nullptr && field_->is_repeated() && !std::exchange(in_list_, true);
  }
  bool end_array() { return std::exchange(in_list_, false); }

  bool boolean(bool value) {
    return Expects(FieldDescriptor::CPPTYPE_BOOL) && RELIGHT_PUT(Bool, value);
  }
  bool number_float(double value, const std::string& = {}) {
    return Expects(FieldDescriptor::CPPTYPE_DOUBLE) && RELIGHT_PUT(Double, value);
  }
  bool number_integer(int64_t value) {
    if (Expects(FieldDescriptor::CPPTYPE_INT64)) return RELIGHT_PUT(Int64, value);
    if (Expects(FieldDescriptor::CPPTYPE_UINT64)) return value >= 0 && RELIGHT_PUT(UInt64, value);
    if (Expects(FieldDescriptor::CPPTYPE_INT32)) {
      return Fits<int32_t>(value) && RELIGHT_PUT(Int32, value);
    }
    if (Expects(FieldDescriptor::CPPTYPE_UINT32)) {
      return Fits<uint32_t>(value) && RELIGHT_PUT(UInt32, value);
    }
    return number_float(static_cast<double>(value));
  }
  bool number_unsigned(uint64_t value) {
    return value <= INT64_MAX && number_integer(static_cast<int64_t>(value));
  }
  bool string(const std::string& text) {
    if (Expects(FieldDescriptor::CPPTYPE_ENUM)) {
      const auto* value = field_->enum_type()->FindValueByName(absl::AsciiStrToUpper(text));
      return value != nullptr && RELIGHT_PUT(Enum, value);
    }
    if (text == "NaN" && number_float(std::numeric_limits<double>::quiet_NaN())) return true;
    return Expects(FieldDescriptor::CPPTYPE_STRING) &&
           field_->type() == FieldDescriptor::TYPE_STRING && RELIGHT_PUT(String, text);
  }

  static bool null() { return false; }
  static bool binary(const nlohmann::json::binary_t&) { return false; }
  static bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) {
    return false;
  }

 private:
  bool Expects(FieldDescriptor::CppType type) const {
    return field_ != nullptr && field_->cpp_type() == type && field_->is_repeated() == in_list_;
  }

  Message& root_;
  std::vector<Message*> open_;                   // From the root inwards.
  std::vector<const FieldDescriptor*> holders_;  // The field that holds each but the root.
  const FieldDescriptor* field_ = nullptr;
  bool in_list_ = false;
};

#undef RELIGHT_PUT

}  // namespace

bool FromJsonQuickly(std::string_view json, Message& message) {
  Filler filler(message);
  // The parser would take a NUL for the end.
  if (json.find('\0') == std::string_view::npos && nlohmann::json::sax_parse(json, &filler)) {
    return true;
  }
  message.Clear();
  return false;
}

}  // namespace relight
