#pragma once

#include <csignal>

namespace relight {

// While one lives, a write beyond `ulimit -f` fails instead of killing the trainer.
class SurviveFileSizeLimit {
 public:
  SurviveFileSizeLimit() {
    struct sigaction ignore{};
    ignore.sa_handler = SIG_IGN;
    sigaction(SIGXFSZ, &ignore, &before_);
  }
  SurviveFileSizeLimit(const SurviveFileSizeLimit&) = delete;
  SurviveFileSizeLimit& operator=(const SurviveFileSizeLimit&) = delete;
  ~SurviveFileSizeLimit() { sigaction(SIGXFSZ, &before_, nullptr); }

 private:
  struct sigaction before_{};
};

}  // namespace relight
