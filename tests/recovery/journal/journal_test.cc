#include "recovery/journal/journal.h"

#include <vector>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace relight {
namespace {

pb::Event Progress(int64_t step) {
  pb::Event event;
  event.mutable_progress()->set_step(step);
  return event;
}

TEST(Journal, GoesOnAfterBeingCutAtAnyByte) {
  const test::ScratchDir dir;
  ASSERT_OK(AppendToJournal(dir.path(), Progress(1)));
  const std::string line = test::ReadFile(dir / kJournalName);
  EXPECT_CONTAINS(line, R"("step":1)");
  for (size_t kept = 0; kept + 1 < line.size(); ++kept) {
    test::WriteFile(dir / kJournalName, line + "{\"a_later_event\":{}}\n" + line.substr(0, kept));
    ASSERT_OK(AppendToJournal(dir.path(), Progress(2)));
    std::vector<int64_t> steps;
    ASSERT_OK(ReadJournal(
        dir.path(), [&](const pb::Event& event) { steps.push_back(event.progress().step()); }));
    EXPECT_EQ(steps, (std::vector<int64_t>{1, 2})) << kept;
  }
}

}  // namespace
}  // namespace relight
