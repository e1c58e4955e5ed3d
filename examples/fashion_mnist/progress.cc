#include "examples/fashion_mnist/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <string>

namespace fashion_mnist {

Progress::Progress(int64_t total_steps)
    : total_(total_steps),
      on_terminal_(isatty(STDOUT_FILENO) != 0),
      every_(on_terminal_ ? 20 : std::max<int64_t>(total_steps / 10, 1)) {}

void Progress::Show(int64_t steps_done, double loss) const {
  constexpr int kWidth = 10;
  const std::string bar(kWidth * steps_done / total_, '#');
  const char* end = on_terminal_ && steps_done < total_ ? "\r" : "\n";
  std::printf("[%-*s] step %" PRId64 "/%" PRId64 " loss %.3f%s%s", kWidth, bar.c_str(), steps_done,
              total_, loss, on_terminal_ ? "\033[K" : "", end);
  std::fflush(stdout);
}

}  // namespace fashion_mnist
