// Runs examples/fashion_mnist as a user would, and reads what it leaves behind.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "examples/fashion_mnist/model.h"
#include "tests/support/child.h"

namespace relight::test {

std::string ExampleProgram();
std::string ExamplePlugin();
std::vector<std::string> ExampleCommand(const std::vector<std::string>& flags);

// Both throw unless the run succeeded and printed the figure.
std::string DigestOf(const Outcome& outcome);
double AccuracyOf(const Outcome& outcome);  // In percent.

struct Recovery {
  std::string kind;
  int64_t step;
  int64_t resumed_step;
  std::string tier;
  double milliseconds;
};

// From `relight status --json`.
struct FinishedRun {
  int64_t step;
  std::vector<int64_t> checkpoints;
  std::vector<Recovery> recoveries;
};
FinishedRun StatusOf(const std::string& dir);

// An idx file's bytes.
std::string Idx(const std::vector<uint32_t>& shape, const std::string& content);

// Noise with a bright row that gives the label away.
fashion_mnist::Batch StripedBatch(int seed);
// Writes a data set of such batches: `batches` to train on, and one to test.
void WriteStripes(const std::string& folder, int batches);

}  // namespace relight::test
