#include "recovery/journal/journal.h"

#include <vector>

#include "proto/json.h"
#include "recovery/journal/reader.h"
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

TEST(Journal, SkippingMetricsSparesAnEventThatOnlyQuotesOne) {
  const test::ScratchDir dir;
  pb::Event metric;
  metric.mutable_metric()->set_name("loss");
  pb::Event ended;
  ended.mutable_ended()->set_message(ToJson(metric));
  for (const pb::Event& event : {metric, ended}) ASSERT_OK(AppendToJournal(dir.path(), event));
  JournalReader reader(dir.path());
  reader.SkipMetrics();
  std::vector<pb::Event::BodyCase> read;
  ASSERT_OK(reader.Read(/*may_grow=*/false,
                        [&](const pb::Event& event) { read.push_back(event.body_case()); }));
  EXPECT_EQ(read, std::vector{pb::Event::kEnded});
}

TEST(Journal, ItsJsonHasNumbersLowerCaseEnumsAndZeros) {
  for (
      const std::string line : {
          R"({"unix_ms":9007199254740993,"attempt":0,"metric":{"name":"ö\"","value":1.0,"step":-1}})",
          R"({"unix_ms":0,"attempt":2,"metric":{"name":"","value":"-Infinity","step":0}})",
          R"({"unix_ms":0,"attempt":2,"metric":{"name":"","value":"NaN","step":0}})",
          R"({"unix_ms":0,"attempt":0,"saved":{"bytes":18446744073709551615,"seconds":0.0,"kept":[1,2]}})",
          R"({"unix_ms":0,"attempt":0,"ended":{"state":"gave_up","exit_code":70,"message":"","provisional":false}})",
      }) {
    pb::Event event;
    ASSERT_OK(FromJson(line, event));
    EXPECT_EQ(ToJson(event), line);
  }
}

TEST(Journal, WhatALaterReleaseAddsIsIgnoredAndAWrongTypeIsDamage) {
  pb::Event event;
  ASSERT_OK(FromJson(R"({"new":[{}],"ended":{"state":"paused","step":3,"message":null}})", event));
  EXPECT_EQ(event.ended().step(), 3);
  for (const char* line :
       {R"({"attempt":4294967296})", R"({"unix_ms":1e300})", R"({"ended":3})",
        R"({"saved":{"bytes":-1}})", R"({"unix_ms":9223372036854775808})",
        R"({"saved":{"kept":3}})", R"({"metric":{"value":"x"}})", "{}{}", "[]"}) {
    EXPECT_FALSE(FromJson(line, event).ok()) << line;
  }
  EXPECT_FALSE(FromJson(std::string("{}\0{}", 5), event).ok());
}

}  // namespace
}  // namespace relight
