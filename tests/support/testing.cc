#include "tests/support/testing.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>

namespace relight::test {

::testing::AssertionResult IsOk(const absl::Status& status) {
  return ::testing::AssertionResult(status.ok()) << status;
}

::testing::AssertionResult Contains(std::string_view text, std::string_view part) {
  return ::testing::AssertionResult(text.find(part) != std::string_view::npos)
         << "looked for \"" << part << "\" in:\n"
         << text;
}

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

uint64_t Seed() {
  const char* given = std::getenv("TEST_SEED");
  const uint64_t seed = given != nullptr ? std::stoull(given) : std::random_device()();
  std::cout << "TEST_SEED=" << seed << '\n' << std::flush;
  return seed;
}

bool Eventually(const std::function<bool()>& condition) {
  const char* whole_test = std::getenv("TEST_TIMEOUT");  // Bazel's. The sanitizers raise it.
  const std::chrono::seconds patience(
      std::max(120, whole_test != nullptr ? std::stoi(whole_test) / 3 : 0));
  const auto limit = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace relight::test
