#include "proto/options/options.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "proto/json.h"
#include "proto/options/folders.h"
#include "proto/options/injections.h"
#include "proto/options/values.h"

namespace relight {
namespace {

using google::protobuf::FieldDescriptor;

constexpr std::string_view kVariablePrefix = "RELIGHT_";

const OptionSpec* FindOption(std::string_view name) {
  for (const OptionSpec& spec : OptionTable()) {
    if (spec.name == name) return &spec;
  }
  return nullptr;
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter != b[j - 1] ? 1 : 0);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The option that `name` was probably meant to be, or null.
const OptionSpec* SimilarOption(std::string_view name) {
  const OptionSpec* best = nullptr;
  size_t best_distance = name.size() / 4 + 2;
  for (const OptionSpec& spec : OptionTable()) {
    if (const size_t distance = EditDistance(name, spec.name); distance < best_distance) {
      best = &spec;
      best_distance = distance;
    }
  }
  return best;
}

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return MisuseError(absl::StrCat(pieces...));
}

absl::Status CheckRange(const OptionSpec& spec, double number) {
  if (number < spec.least) return Invalid("it must be at least ", spec.least);
  if (number > spec.most) return Invalid(absl::StrFormat("it must be at most %.0f", spec.most));
  return absl::OkStatus();
}

absl::StatusOr<double> ParseReal(const OptionSpec& spec, std::string_view text) {
  if (spec.value == "PERCENT") text = absl::StripSuffix(absl::StripAsciiWhitespace(text), "%");
  ASSIGN_OR_RETURN(const double number,
                   spec.value == "SECONDS" ? ParseSeconds(text) : ParseNumber(text));
  RETURN_IF_ERROR(CheckRange(spec, number));
  return number;
}

// "--checkpoint-every 10min" means another option.
absl::StatusOr<int64_t> ParseCount(const OptionSpec& spec, std::string_view text) {
  absl::StatusOr<int64_t> count = ParseWholeNumber(text);
  const char* in_time = spec.name == "checkpoint-every" ? "checkpoint-seconds"
                        : spec.name == "stop-at-step"   ? "time-limit"
                                                        : nullptr;
  if (in_time == nullptr || count.ok() || ParseNumber(text).ok() || !ParseSeconds(text).ok()) {
    return count;
  }
  return Invalid("it counts steps, such as 5000, 5e3 or 5k. For a time, use ",
                 OptionAdvice(in_time, "SECONDS"));
}

bool NamesFolder(std::string_view option) { return option == "dir" || option == "mirror"; }

// "loss:min" for "loss: MIN".
absl::StatusOr<std::string> ParseKeepBest(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string_view name = absl::StripAsciiWhitespace(text.substr(0, colon));
  const std::string end = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(colon + 1)));
  if (colon == text.npos || name.empty() || (end != "min" && end != "max")) {
    return Invalid("it must be NAME:min or NAME:max");
  }
  return absl::StrCat(name, ":", end);
}

absl::StatusOr<std::string> ParseText(std::string_view name, const std::string& text) {
  if (ValidUtf8(text) != text) return Invalid("it must be UTF-8 text");
  if (name == "keep-best" && !text.empty()) return ParseKeepBest(text);
  if (name == "inject") RETURN_IF_ERROR(ParseInjections(text).status());
  if (NamesFolder(name)) {
    RETURN_IF_ERROR(CheckFolderName(text, /*may_be_address=*/name == "mirror"));
  }
  return text;
}

absl::Status SetOption(const OptionSpec& spec, const std::string& text, pb::Options& options) {
  const FieldDescriptor* field =
      pb::Options::descriptor()->FindFieldByName(absl::StrReplaceAll(spec.name, {{"-", "_"}}));
  const auto& reflection = *pb::Options::GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: {
      ASSIGN_OR_RETURN(const bool on, ParseSwitch(text));
      reflection.SetBool(&options, field, on);
      break;
    }
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      ASSIGN_OR_RETURN(const double number, ParseReal(spec, text));
      reflection.SetDouble(&options, field, number);
      break;
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      ASSIGN_OR_RETURN(const std::string value, ParseText(spec.name, text));
      reflection.SetString(&options, field, value);
      break;
    }
    default: {
      ASSIGN_OR_RETURN(const int64_t number, ParseCount(spec, text));
      RETURN_IF_ERROR(CheckRange(spec, static_cast<double>(number)));
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32) {
        reflection.SetInt32(&options, field, static_cast<int32_t>(number));
      } else {
        reflection.SetInt64(&options, field, number);
      }
    }
  }
  return absl::OkStatus();
}

using Spelling = std::string (*)(std::string_view option);

absl::Status ApplyLayer(const Settings& settings, Spelling spell, pb::Options& options) {
  for (const auto& [written, text] : settings) {
    const std::string name = absl::StrReplaceAll(written, {{"_", "-"}});
    const OptionSpec* spec = FindOption(name);
    if (spec == nullptr) {
      const OptionSpec* similar = SimilarOption(name);
      return Invalid(spell(written), " is not an option. ",
                     similar != nullptr ? absl::StrCat("Did you mean ", similar->name, "?")
                                        : "See `relight run --help`.");
    }
    if (NamesFolder(name) && IsAddress(text)) {
      const absl::Status status = CheckNoCredentials(text);
      if (!status.ok()) return Invalid(spell(written), " is refused: ", status.message(), ".");
    }
    if (const absl::Status status = SetOption(*spec, text, options); !status.ok()) {
      return Invalid(spell(written), " cannot be '", text, "': ", status.message(), ".");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTogether(const pb::Options& options) {
  if (options.fresh() && options.has_resume_step()) {
    return Invalid(OptionAdvice("fresh"), " starts over and ", OptionAdvice("resume-step", "STEP"),
                   " resumes. Give only one of them.");
  }
  if (options.fresh() && options.diagnose()) {
    return Invalid(OptionAdvice("fresh"), " would set aside the state that ",
                   OptionAdvice("diagnose"), " starts from. Leave it out.");
  }
  if (options.lightning() && options.no_callback()) {
    return Invalid(OptionAdvice("lightning"), " insists on the callback that ",
                   OptionAdvice("no-callback"), " leaves out. Give only one of them.");
  }
  if (absl::StrContains(options.resume_args(), "{latest}") && options.checkpoints().empty()) {
    return Invalid("--resume-args uses {latest}, so --checkpoints must name the files.");
  }
  if (!options.mirror().empty() && options.mirror() == options.dir()) {
    return Invalid("the mirror and the run directory are both ", options.dir(),
                   ". Mirror to another folder.");
  }
  return absl::OkStatus();
}

}  // namespace

Settings SettingsFromEnvironment(const char* const* environment,
                                 std::vector<std::string>& warnings) {
  Settings settings;
  for (; *environment != nullptr; ++environment) {
    const std::pair<std::string_view, std::string_view> pair =
        absl::StrSplit(*environment, absl::MaxSplits('=', 1));
    std::string_view suffix = pair.first;
    if (!absl::ConsumePrefix(&suffix, kVariablePrefix)) continue;
    const std::string name = absl::AsciiStrToLower(absl::StrReplaceAll(suffix, {{"_", "-"}}));
    if (pair.second.empty() && !NamesFolder(name)) continue;
    if (FindOption(name) != nullptr) {
      settings[name] = pair.second;
    } else if (const OptionSpec* similar = SimilarOption(name)) {
      warnings.push_back(absl::StrCat(pair.first,
                                      " is not an option and has no effect. Did you mean ",
                                      VariableName(similar->name), "?"));
    }
  }
  return settings;
}

absl::StatusOr<pb::Options> ResolveOptions(const SettingLayers& layers,
                                           const std::string& working_dir) {
  pb::Options options;
  options.set_keep_last(3);
  options.set_grace(25);
  options.set_overhead_percent(1);
  const Spelling as_code = [](std::string_view name) {
    return absl::StrCat("the program's setting ", name);
  };
  const Spelling as_flag = [](std::string_view name) { return absl::StrCat("--", name); };
  Settings code = layers.code;
  code.erase(kUneditedSetting);
  RETURN_IF_ERROR(ApplyLayer(code, as_code, options));
  RETURN_IF_ERROR(ApplyLayer(layers.environment, VariableName, options));
  RETURN_IF_ERROR(ApplyLayer(layers.flags, as_flag, options));

  if (options.mirror() == kNoMirror) options.clear_mirror();
  if (!options.dir().empty()) options.set_dir(AbsolutePath(options.dir(), working_dir));
  if (const std::string& mirror = options.mirror(); !mirror.empty()) {
    options.set_mirror(IsAddress(mirror) ? PlainAddress(mirror)
                                         : AbsolutePath(mirror, working_dir));
  }
  RETURN_IF_ERROR(CheckTogether(options));
  return options;
}

std::string AbsolutePath(std::string_view path, const std::string& working_dir) {
  const std::string whole =
      absl::StartsWith(path, "/") ? std::string(path) : absl::StrCat(working_dir, "/", path);
  // ".." stays: behind a symbolic link it does not undo the part before it.
  const auto counts = [](std::string_view part) { return !part.empty() && part != "."; };
  return absl::StrCat("/", absl::StrJoin(absl::StrSplit(whole, '/', counts), "/"));
}

}  // namespace relight
