// Faults that raise no error.
#include "tests/gpu/fixture.h"

namespace relight::test {
namespace {

class Audit : public Gpu {
 protected:
  void UndoesFlips(const std::string& settings, const std::string& options = "") {
    const Outcome outcome = Run("--audit=100 --inject=flip@0,flip@99 " + options + " " + settings);
    ExpectFinished(outcome, settings);
    EXPECT_EQ(Faults(), Words({"corruption@0", "corruption@99"}));
    EXPECT_EQ(Attempts(), 1U);
  }
};

TEST_F(Audit, UndoesAFlippedBitFromACopyOnTheGpu) { UndoesFlips("weights=1000000"); }
TEST_F(Audit, UndoesAFlippedBitFromACopyOnTheHost) {
  UndoesFlips("weights=1000000", "--device-slots=0");
}
TEST_F(Audit, RepeatsEveryKindOfEntry) {
  UndoesFlips("managed pinned odd tied frozen two_streams");
}

TEST_F(Audit, TenThousandCleanStepsRaiseNoAlarmAlone) {
  const Outcome outcome = Run("--audit=100 --snapshot-every=0 steps=10000 step_us=0");
  ExpectFinished(outcome, "steps=10000");
  EXPECT_CONTAINS(outcome.err, "the trainer is deterministic");
  EXPECT_LACKS(outcome.err, "three");
  EXPECT_EQ(Faults(), Words());
}

}  // namespace
}  // namespace relight::test
