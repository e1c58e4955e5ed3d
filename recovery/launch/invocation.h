// What the user asked to have run.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/options.pb.h"
#include "proto/options/options.h"

namespace relight {

struct Invocation {
  std::vector<std::string> command;
  std::string program;  // The executable, where command[0] might not lead to it.
  bool uses_library = false;
  SettingLayers settings;
  std::string working_dir;

  // `command`, with a first word that leads to the executable.
  std::vector<std::string> Runnable() const;

  // Whether a flag or a variable gives this option.
  bool Sets(const std::string& option) const {
    return settings.flags.count(option) + settings.environment.count(option) > 0;
  }

  // The run directory of a command that names none: .relight/train.py-1a2b3c4d, where the digits
  // stand for the whole command line.
  std::string DefaultDir() const;

  // A shell command that runs once more from the state in `options.dir`, saving nothing. It names
  // a private script in `folder`, since others may be able to read the output.
  absl::StatusOr<std::string> WriteReproducer(const pb::Options& options,
                                              const std::string& folder) const;
};

// The words as a shell would need them typed.
std::string ShellWords(const std::vector<std::string>& words);

}  // namespace relight
