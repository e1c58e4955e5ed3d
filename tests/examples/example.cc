#include "tests/examples/example.h"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "nlohmann/json.hpp"
#include "tests/support/files.h"

namespace relight::test {
namespace {

using fashion_mnist::kBatchSize;
using fashion_mnist::kClasses;
using fashion_mnist::kPixels;
using fashion_mnist::kSide;

// The rest of the output, from the last `label` on.
std::string After(const std::string& label, const Outcome& outcome) {
  const size_t place = outcome.out.rfind(label);
  if (outcome.exit_code != 0 || place == std::string::npos) {
    throw std::runtime_error("wanted exit code 0 and '" + label + "', but got " +
                             std::to_string(outcome.exit_code) + " and:\n" + outcome.out +
                             outcome.err);
  }
  return outcome.out.substr(place + label.size());
}

void WriteImages(const std::string& prefix, int first_seed, int batches) {
  std::string pixels, labels;
  for (int i = 0; i < batches; ++i) {
    const fashion_mnist::Batch batch = StripedBatch(first_seed + i);
    pixels.append(std::begin(batch.pixels), std::end(batch.pixels));
    labels.append(std::begin(batch.labels), std::end(batch.labels));
  }
  const uint32_t count = labels.size();
  WriteFile(prefix + "-images-idx3-ubyte", Idx({count, kSide, kSide}, pixels));
  WriteFile(prefix + "-labels-idx1-ubyte", Idx({count}, labels));
}

}  // namespace

std::string ExampleProgram() { return Built("examples/fashion_mnist/fashion_mnist"); }
std::string ExamplePlugin() { return Built("examples/fashion_mnist/libfashion_mnist_cuda.so"); }

std::vector<std::string> ExampleCommand(const std::vector<std::string>& flags) {
  std::vector<std::string> command = {ExampleProgram()};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

std::string DigestOf(const Outcome& outcome) {
  const std::string rest = After("\nstate digest ", outcome);
  const size_t digits = rest.find_first_not_of("0123456789abcdef");
  if (digits != 16 || rest.substr(digits) != "\n") {
    throw std::runtime_error("the last line is no digest:\n" + outcome.out);
  }
  return rest.substr(0, digits);
}

double AccuracyOf(const Outcome& outcome) { return std::stod(After("test accuracy ", outcome)); }

FinishedRun StatusOf(const std::string& dir) {
  const Outcome outcome = RunCommand({Built("bin/relight"), "status", "--json", dir});
  const auto status = nlohmann::json::parse(outcome.out, nullptr, /*allow_exceptions=*/false);
  try {
    if (status.at("state") != "finished") throw std::runtime_error("the run has not finished");
    FinishedRun run = {status.at("step"), status.at("checkpoints"), {}};
    for (const auto& fault : status.at("faults")) {
      run.recoveries.push_back({fault.at("kind"), fault.at("step"), fault.at("resumed_step"),
                                fault.at("tier"), fault.at("recovery_ms")});
    }
    return run;
  } catch (const std::exception& error) {
    throw std::runtime_error(error.what() + (":\n" + outcome.out) + outcome.err);
  }
}

std::string Idx(const std::vector<uint32_t>& shape, const std::string& content) {
  std::string bytes = {0, 0, 8, static_cast<char>(shape.size())};
  for (const uint32_t length : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
  }
  return bytes + content;
}

fashion_mnist::Batch StripedBatch(int seed) {
  std::mt19937 random(seed);
  fashion_mnist::Batch batch;
  for (uint8_t& pixel : batch.pixels) pixel = random() % 128;
  for (int image = 0; image < kBatchSize; ++image) {
    batch.labels[image] = random() % kClasses;
    uint8_t* row = &batch.pixels[image * kPixels + (4 + 2 * batch.labels[image]) * kSide];
    std::for_each(row, row + kSide, [](uint8_t& pixel) { pixel += 128; });
  }
  return batch;
}

void WriteStripes(const std::string& folder, int batches) {
  WriteImages(folder + "/train", 1, batches);
  WriteImages(folder + "/t10k", 0, 1);
}

}  // namespace relight::test
