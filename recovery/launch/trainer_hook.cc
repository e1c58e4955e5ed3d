#include "recovery/launch/trainer_hook.h"

#include <optional>
#include <string>

#include "recovery/launch/launchers.h"

namespace relight {

void ConfigureTrainerHook(const Invocation& invocation, const pb::Options& options, bool seeds,
                          Launch& launch) {
  // An outer command may have set them.
  const auto set = [&](const char* name, bool is_set, const std::string& value) {
    launch.environment[name] = is_set ? std::optional(value) : std::nullopt;
  };
  const bool resumes_itself = !options.checkpoints().empty() || !options.resume_args().empty();
  const bool is_on = options.lightning() || !(options.no_callback() || resumes_itself);
  set(kRunsVariable, is_on, AbsolutePath(".relight", invocation.working_dir));
  set("_RELIGHT_HAS_DIR", invocation.Sets("dir"), "1");
  // Inside a rank, separate jobs may have the same seed.
  set("_RELIGHT_SEEDS_SCRIPTS", options.lightning() || !RunsInsideRank(invocation.command),
      seeds ? "1" : "0");
}

}  // namespace relight
