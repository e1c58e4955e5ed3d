// The command line.
#pragma once

#include <cstdint>
#include <string>

namespace fashion_mnist {

struct Flags {
  std::string dir = "runs/fashion_mnist";
  int64_t steps = 3000;
  std::string device = "auto";
  std::string data;
  int64_t checkpoint_every = 0;  // 0 leaves it to Relight.
};

// Exits with 0 after --help, and with 64 after a mistake.
Flags ParseFlags(int argc, char** argv);

}  // namespace fashion_mnist
