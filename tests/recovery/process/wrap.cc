// The least supervisor that the building blocks make: `wrap COMMAND...` runs a command once, logs
// it in $WRAP_LOGS, passes signals on and says what happens.
#include <csignal>
#include <cstdlib>
#include <memory>

#include "base/status_macros.h"
#include "recovery/loop/console.h"
#include "recovery/loop/signals.h"
#include "recovery/process/capped_log.h"
#include "recovery/process/output_relay.h"
#include "recovery/process/process_tree.h"

namespace relight {
namespace {

absl::StatusOr<int> Wrap(Launch launch) {
  EventLoop loop;
  std::function<void(Signal)> on_signal;
  ASSIGN_OR_RETURN(const auto signals, Signals::Create(loop, [&](Signal s) { on_signal(s); }));
  Console console(loop);
  FileThread files(loop, absl::InfiniteDuration());
  CappedLog log(loop, files);
  const auto tap = [&](int, std::string_view bytes) { log.Append(bytes); };
  ASSIGN_OR_RETURN(const auto relay, OutputRelay::Create(loop, console, launch, tap));
  if (const char* folder = std::getenv("WRAP_LOGS")) log.OpenIn(folder);
  ASSIGN_OR_RETURN(const auto tree, ProcessTree::Start(loop, launch, {}));

  on_signal = [&](Signal signal) {
    if (signal.number == SIGWINCH || signal.number == SIGCONT) {
      if (relay->FollowWindowSize()) tree->SignalAll(SIGWINCH);
      return;
    }
    console.Say(SignalName(signal.number), signal.from_terminal ? " from the terminal" : " sent");
    if (!signal.from_terminal) tree->SignalMain(signal.number);
  };
  loop.RunUntil([&] { return tree->gone(); });
  relay->Drain();
  log.Flush();
  if (tree->exit()->code != 0) console.Say("the command ", tree->exit()->Describe());
  loop.RunUntil([&] { return console.flushed() && files.backlog() == 0; });
  return tree->exit()->code;
}

}  // namespace
}  // namespace relight

int main(int argc, char** argv) {
  relight::Launch launch;
  launch.argv.assign(argv + 1, argv + argc);
  return relight::Wrap(launch).value();
}
