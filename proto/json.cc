#include "proto/json.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/util/json_util.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Json = nlohmann::ordered_json;

Json Object(const Message& message);

Json Real(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

// `index` is -1 for a singular field.
Json Value(const Message& message, const FieldDescriptor* field, int index) {
  const auto& reflection = *message.GetReflection();
#define RELIGHT_GET(Type)                           \
  (index < 0 ? reflection.Get##Type(message, field) \
             : reflection.GetRepeated##Type(message, field, index))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return RELIGHT_GET(Int32);
    case FieldDescriptor::CPPTYPE_INT64:
      return RELIGHT_GET(Int64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return RELIGHT_GET(UInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return RELIGHT_GET(UInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Real(RELIGHT_GET(Double));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return Real(RELIGHT_GET(Float));
    case FieldDescriptor::CPPTYPE_BOOL:
      return RELIGHT_GET(Bool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return absl::AsciiStrToLower(RELIGHT_GET(Enum)->name());
    case FieldDescriptor::CPPTYPE_STRING:
      if (field->type() == FieldDescriptor::TYPE_BYTES) {
        return absl::Base64Escape(RELIGHT_GET(String));
      }
      return RELIGHT_GET(String);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return Object(RELIGHT_GET(Message));
  }
#undef RELIGHT_GET
  return nullptr;
}

Json Repeated(const Message& message, const FieldDescriptor* field) {
  Json all = field->is_map() ? Json::object() : Json::array();
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    Json one = Value(message, field, i);
    if (!field->is_map()) {
      all.push_back(std::move(one));
      continue;
    }
    const Json& key = one["key"];
    const std::string name = key.is_string() ? key.get<std::string>() : key.dump();
    all[name] = std::move(one["value"]);
  }
  return all;
}

Json Object(const Message& message) {
  Json object = Json::object();
  const auto& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    if (field->is_repeated()) {
      object[field->name()] = Repeated(message, field);
    } else if (!field->has_presence() || type.options().map_entry() ||
               message.GetReflection()->HasField(message, field)) {
      object[field->name()] = Value(message, field, -1);
    }
  }
  return object;
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string ToJson(const Message& message, bool pretty) {
  return Dump(Object(message), pretty ? 2 : -1);
}

absl::Status FromJson(std::string_view json, Message& message) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  options.case_insensitive_enum_parsing = true;
  const auto status =
      google::protobuf::util::JsonStringToMessage({json.data(), json.size()}, &message, options);
  return status.ok() ? absl::OkStatus() : absl::InvalidArgumentError(status.message().ToString());
}

std::string ValidUtf8(std::string_view text) {
  return Json::parse(Dump(Json(text), -1)).get<std::string>();
}

}  // namespace relight
