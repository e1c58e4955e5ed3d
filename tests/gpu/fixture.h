#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/journal/journal.pb.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {

// A failed attempt, and what the next one started from.
struct Recovery {
  pb::Event::Failed failed;
  pb::Event::Restored restored;
  bool by_standby = false;
};

struct Journal {
  std::vector<Recovery> recoveries;
  std::vector<pb::Event::Launched> launches;
  std::vector<int64_t> skipped;
  pb::Event::Restored first_restore;
  pb::Event::Ended ended;
};

// Skips its case without a GPU. Commands run in a scratch folder, and keep their run in ./run. If
// the case fails, it prints all that they wrote, and the journal.
//
// A case with "Alone" in its name must not share the GPU. Arguments are words split at spaces.
class Gpu : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  Child& Start(const std::vector<std::string>& command, const Environment& environment = {});
  // `relight run OPTIONS -- PROGRAM SETTINGS`, with a snapshot at each step. See trainer/main.cc.
  Child& StartTrainer(const std::string& options, const std::string& settings,
                      const Environment& environment = {}, const std::string& program = "trainer");
  Outcome Train(const std::string& options, const std::string& settings,
                const Environment& environment = {}) {
    return StartTrainer(options, settings, environment).Wait();
  }

  // The events of the latest command.
  Journal Events() const;

  // The run finished with the state of an undisturbed one that has these settings.
  static void ExpectFinished(const Outcome& outcome, const std::string& settings = "");
  // Exactly one attempt failed, in this way, and the next resumed from a state up to `step`.
  Recovery ExpectOneRecovery(pb::FailureKind kind, int64_t step) const;

  // The rest of the last line of `text` that holds `label`.
  static std::string After(const std::string& text, const std::string& label);

  ScratchDir folder_;

 private:
  std::vector<std::pair<std::string, std::unique_ptr<Child>>> children_;
};

}  // namespace relight::test
