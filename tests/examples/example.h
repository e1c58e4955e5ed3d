// Runs examples/fashion_mnist as a user would.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "examples/fashion_mnist/model.h"
#include "tests/support/training.h"

namespace relight::test {

inline std::string ExampleProgram() { return Built("examples/fashion_mnist/fashion_mnist"); }
inline std::string ExamplePlugin() {
  return Built("examples/fashion_mnist/libfashion_mnist_cuda.so");
}
inline Words ExampleCommand(const Words& flags) { return With({ExampleProgram()}, flags); }
// In percent. Throws unless it was printed.
inline double AccuracyOf(const Outcome& outcome) {
  return std::stod(Printed(outcome.out, "accuracy").at(0));
}

// An idx file's bytes.
std::string Idx(const std::vector<uint32_t>& shape, const std::string& content);

// Noise with a bright row that gives the label away.
fashion_mnist::Batch StripedBatch(int seed);
// Writes a data set of such batches: `batches` to train on, and one to test.
void WriteStripes(const std::string& folder, int batches);

}  // namespace relight::test
