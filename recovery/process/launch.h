// What to start.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/process_exit.h"
#include "recovery/overlay/overlay.h"

namespace relight {

class ProcessTree;

struct Launch {
  enum class Group {
    kShared,    // In this process's group: the terminal, Ctrl-C and Ctrl-Z reach it.
    kDetached,  // In a session of its own.
    kShielded,  // Detached, and ignoring SIGTERM, SIGUSR1, SIGUSR2, SIGHUP and SIGINT.
  };

  // In `descriptors`: /dev/null. A standby takes it as stdin, so that it steals no input.
  static constexpr int kNull = -1;

  std::vector<std::string> argv;
  std::string program;  // Looked up as by execvp. Empty: argv[0].
  // Changes to this process's environment; nullopt removes a variable.
  std::map<std::string, std::optional<std::string>> environment;
  // The child's number for each of our descriptors. Besides these it gets only those that this
  // process has without close-on-exec: 0, 1, 2 and any that the user's shell passed in.
  std::map<int, int> descriptors;
  Group group = Group::kShared;
  std::optional<Overlay> overlay;  // Keeps its writes from the user's files.

  // Not null: this preloader forks the command, which then lingers for good. `argv`, after its
  // first word, and `environment` are what the fork adds to the preloader's own.
  std::shared_ptr<ProcessTree> preloader;
  int preloaders_socket = -1;

  // How long descendants get to end by themselves after the main process (a `tee` has lines left
  // to write). It costs nothing when there are none, and Kill cuts it short.
  absl::Duration linger = absl::Milliseconds(200);
  // How long killed processes get to disappear before they count as stuck.
  absl::Duration patience = absl::Seconds(60);
};

}  // namespace relight
