// `relight explain` must read back what the supervisor says.
#include "absl/strings/str_replace.h"
#include "proto/corruption.h"
#include "recovery/classify/classifier.h"
#include "recovery/policy/messages.h"
#include "recovery/policy/run_result.h"
#include "tests/support/testing.h"

namespace relight {
namespace {

pb::FailureKind ReadBack(const std::string& said) {
  LogClassifier classifier;
  classifier.Feed(LogClassifier::kStderr,
                  "relight: " + absl::StrReplaceAll(said, {{"\n", "\nrelight: "}}));
  return classifier.Explain().kind;
}

// Of every kind: one that is bare, one for each field, and one with all. Each text misleads.
std::vector<pb::Fault> Faults() {
  const auto* kinds = pb::FailureKind_descriptor();
  const auto* fields = pb::Fault::descriptor();
  std::vector<pb::Fault> faults;
  for (int kind = 1; kind < kinds->value_count(); ++kind) {
    for (int chosen = -1; chosen <= fields->field_count(); ++chosen) {
      pb::Fault& fault = faults.emplace_back();
      fault.set_step(-1);
      for (int i = 0; i < fields->field_count(); ++i) {
        if (i != chosen && chosen != fields->field_count()) continue;
        const auto* field = fields->field(i);
        const auto* setter = pb::Fault::GetReflection();
        if (field->type() == field->TYPE_STRING)
          setter->SetString(&fault, field, "cudaErrorAssert");
        if (field->type() == field->TYPE_INT32) setter->SetInt32(&fault, field, 3);
        if (field->type() == field->TYPE_INT64) setter->SetInt64(&fault, field, 20);
      }
      fault.set_kind(static_cast<pb::FailureKind>(kinds->value(kind)->number()));
      fault.set_advice(std::string(AdviceFor(fault.kind())));
    }
  }
  return faults;
}

TEST(RoundTrip, AVerdictStandsUnlessTheRunGoesOn) {
  for (const pb::Fault& fault : Faults()) {
    const std::string verdict = DescribeFault(fault) + "\n";
    EXPECT_EQ(ReadBack(verdict), fault.kind()) << verdict;
    for (int action = 0; action <= Decision::kGiveUp; ++action) {
      Decision decision;
      decision.action = static_cast<Decision::Action>(action);
      const std::string said =
          verdict + (decision.ends_run() ? RunResult::AfterFault(decision, {}, fault, 4, "").message
                                         : DescribeRetry(decision, fault));
      const bool stands = decision.ends_run() || decision.action == Decision::kDiagnose;
      EXPECT_EQ(ReadBack(said), stands ? fault.kind() : pb::NO_FAILURE) << said;
    }
  }
}

TEST(RoundTrip, ARestoreShowsNoFailureAndAStopDoes) {
  pb::Event::Restored restored;
  restored.set_recovery_ms(20);
  restored.add_passed_over("step-9: it belongs to run 'a'");
  for (const pb::Tier tier : {pb::NO_TIER, pb::DEVICE, pb::HOST, pb::DISK, pb::MIRROR}) {
    restored.set_tier(tier);
    EXPECT_EQ(ReadBack("crash: it died\n" + DescribeRestore(restored, "run")), pb::NO_FAILURE);
  }
  EXPECT_EQ(ReadBack(std::string("corruption at step 3: w differs\n") + kUndone), pb::NO_FAILURE);
  EXPECT_EQ(ReadBack(kWillOnlyExplain), pb::NO_FAILURE);
  EXPECT_EQ(ReadBack(RunResult::Stopped("SIGTERM", false).message), pb::KILLED);
}

}  // namespace
}  // namespace relight
