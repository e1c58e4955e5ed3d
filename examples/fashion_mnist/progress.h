// Progress on stdout: one line that redraws itself on a terminal, and ten plain lines elsewhere.
#pragma once

#include <cstdint>

namespace fashion_mnist {

class Progress {
 public:
  explicit Progress(int64_t total_steps);

  // Whether to call Show now. The loss is worth asking for only then, since that waits for the GPU.
  bool Due(int64_t steps_done) const { return steps_done % every_ == 0 || steps_done == total_; }
  void Show(int64_t steps_done, double loss) const;

 private:
  int64_t total_;
  bool on_terminal_;
  int64_t every_;
};

}  // namespace fashion_mnist
