// Protobuf's own JSON would not do: it prints 64-bit integers as strings, and it looks its types up
// anew for each message, which makes a long journal seven times as slow to read.
#include "proto/json.h"

#include <cmath>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using nlohmann::json;
using nlohmann::ordered_json;

ordered_json Object(const Message& message);

// `index` counts only in a repeated field.
ordered_json Value(const Message& message, const Field* field, int index) {
  const auto& reflection = *message.GetReflection();
#define RELIGHT_GET(Type)                                                     \
  (field->is_repeated() ? reflection.GetRepeated##Type(message, field, index) \
                        : reflection.Get##Type(message, field))
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return RELIGHT_GET(Int32);
    case Field::CPPTYPE_INT64:
      return RELIGHT_GET(Int64);
    case Field::CPPTYPE_UINT32:
      return RELIGHT_GET(UInt32);
    case Field::CPPTYPE_UINT64:
      return RELIGHT_GET(UInt64);
    case Field::CPPTYPE_DOUBLE:
      if (const double real = RELIGHT_GET(Double); !std::isfinite(real)) return NonFiniteName(real);
      return RELIGHT_GET(Double);
    case Field::CPPTYPE_BOOL:
      return RELIGHT_GET(Bool);
    case Field::CPPTYPE_ENUM:
      return absl::AsciiStrToLower(RELIGHT_GET(Enum)->name());
    case Field::CPPTYPE_STRING:
      return RELIGHT_GET(String);
    default:
      return Object(RELIGHT_GET(Message));
  }
#undef RELIGHT_GET
}

ordered_json Object(const Message& message) {
  const auto& reflection = *message.GetReflection();
  ordered_json object = ordered_json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    const std::string name(field->name());
    if (field->is_repeated()) {
      ordered_json& all = object[name] = ordered_json::array();
      for (int index = 0; index < reflection.FieldSize(message, field); ++index) {
        all.push_back(Value(message, field, index));
      }
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      object[name] = Value(message, field, 0);
    }
  }
  return object;
}

// From here on, a value of the wrong type throws. A plain conversion would round or wrap around.
template <typename T>
T Whole(const json& value) {
  // The library compares signed with unsigned by a cast, so the sign is checked apart.
  const bool fits = value.is_number_integer() && value == value.get<T>();
  if (fits && (value.get<double>() < 0) == (static_cast<double>(value.get<T>()) < 0)) return value;
  throw std::range_error("a number does not fit its field");
}

double Real(const json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

void Fill(const json& object, Message& message);

void Put(const json& value, const Field* field, Message& message) {
  const auto& reflection = *message.GetReflection();
#define RELIGHT_PUT(Type, typed)                                       \
  (field->is_repeated() ? reflection.Add##Type(&message, field, typed) \
                        : reflection.Set##Type(&message, field, typed))
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return RELIGHT_PUT(Int32, Whole<int32_t>(value));
    case Field::CPPTYPE_INT64:
      return RELIGHT_PUT(Int64, Whole<int64_t>(value));
    case Field::CPPTYPE_UINT32:
      return RELIGHT_PUT(UInt32, Whole<uint32_t>(value));
    case Field::CPPTYPE_UINT64:
      return RELIGHT_PUT(UInt64, Whole<uint64_t>(value));
    case Field::CPPTYPE_DOUBLE:
      return RELIGHT_PUT(Double, Real(value));
    case Field::CPPTYPE_BOOL:
      return RELIGHT_PUT(Bool, value.get<bool>());
    case Field::CPPTYPE_ENUM: {
      const std::string name = absl::AsciiStrToUpper(value.get<std::string>());
      if (const auto* known = field->enum_type()->FindValueByName(name)) RELIGHT_PUT(Enum, known);
      return;
    }
    case Field::CPPTYPE_STRING:
      return RELIGHT_PUT(String, value.get<std::string>());
    default:
      return Fill(value, field->is_repeated() ? *reflection.AddMessage(&message, field)
                                              : *reflection.MutableMessage(&message, field));
  }
#undef RELIGHT_PUT
}

void Fill(const json& object, Message& message) {
  for (const auto& [name, value] : object.get_ref<const json::object_t&>()) {
    const Field* field = message.GetDescriptor()->FindFieldByName(name);
    if (field == nullptr || value.is_null()) continue;
    if (field->is_repeated()) {
      for (const json& item : value.get_ref<const json::array_t&>()) Put(item, field, message);
    } else {
      Put(value, field, message);
    }
  }
}

}  // namespace

std::string ToJson(const Message& message, bool pretty) {
  return Object(message).dump(pretty ? 2 : -1, ' ', false, json::error_handler_t::replace);
}

absl::Status FromJson(std::string_view text, Message& message) {
  message.Clear();
  // The parser would take it for the end.
  if (absl::StrContains(text, '\0')) return absl::InvalidArgumentError("it holds a NUL");
  try {
    Fill(json::parse(text), message);
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(error.what());
  }
  return absl::OkStatus();
}

const char* NonFiniteName(double value) {
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

std::string ValidUtf8(std::string_view text) {
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace relight
