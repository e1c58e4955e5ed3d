// The one table behind flags, RELIGHT_<OPTION> variables and settings made in code.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/advice.h"
#include "proto/options.pb.h"

namespace relight {

// Values as the user wrote them, by flag name without the leading dashes.
using Settings = std::map<std::string, std::string>;

struct OptionSpec {
  std::string_view name;   // "keep-last", for the field keep_last.
  std::string_view value;  // What --help calls the value; empty for a switch.
  std::string_view group;
  std::string_view help;
  double least = 0;  // Bounds on a number.
  double most = 1e18;
};

absl::Span<const OptionSpec> OptionTable();

// As the value of `mirror`, it overrules a mirror that a lower layer names.
inline constexpr char kNoMirror[] = "/dev/null";

// A setting in code that is no option: the digest of a script whose Trainer the hook protects.
inline constexpr char kUneditedSetting[] = "unedited";

// The options that `environment` sets. An empty variable sets nothing, unless it should name a
// folder. Adds a line to `warnings` for each RELIGHT_ variable that looks like a mistyped option.
Settings SettingsFromEnvironment(const char* const* environment,
                                 std::vector<std::string>& warnings);

struct SettingLayers {
  Settings flags;
  Settings environment;
  Settings code;
};

// Merges the layers, flags first, over the defaults, and makes paths absolute against
// `working_dir`. An error carries kind kMisuse and names the setting as the user spelled it.
absl::StatusOr<pb::Options> ResolveOptions(const SettingLayers& layers,
                                           const std::string& working_dir);

// `path` against `working_dir`, without "." parts or a trailing slash. Touches no file.
std::string AbsolutePath(std::string_view path, const std::string& working_dir);

}  // namespace relight
