// What libFuzzer calls. It starts in a scratch folder, and reads its corpus from corpus/ there.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>

#include "tests/fuzz/target.h"

namespace relight::fuzz {
namespace {

const Target& Chosen() {
  static const Target* const chosen = [] {
    const std::map<std::string_view, const Target*> targets = {
        {"checkpoint", &kCheckpoint},
        {"slot", &kSlot},
        {"log", &kLog},
        {"journal_and_options", &kJournalAndOptions}};
    const char* name = std::getenv("FUZZ_TARGET");
    Require(name != nullptr && targets.count(name) != 0, "FUZZ_TARGET names a target");
    return targets.at(name);
  }();
  return *chosen;
}

}  // namespace

void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  int number = 0;
  for (const std::string& seed : Chosen().seeds()) {
    std::ofstream("corpus/seed-" + std::to_string(++number), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Chosen().run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace relight::fuzz
