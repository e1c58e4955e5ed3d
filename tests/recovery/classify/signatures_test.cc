#include "recovery/classify/signatures.h"

#include "absl/algorithm/container.h"
#include "tests/recovery/classify/helpers.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

TEST(Signatures, EachWordingGetsItsKind) {
  for (const auto& [kind, line] : Table("wordings.tsv")) {
    EXPECT_EQ(KindOf(line), kind) << line;
    EXPECT_EQ(KindOf("[rank1]: " + line + "\r\n"), kind) << line;
  }
}

TEST(Signatures, OnlyANetworksErrorsAndABusyGpuMayPass) {
  for (const auto& [kind, line] : Table("passing.tsv")) {
    const Verdict verdict = Fed(line).Explain();
    EXPECT_EQ(KindName(verdict.kind), kind) << line;
    EXPECT_TRUE(verdict.passing) << line;
  }
  for (const auto& [kind, line] : Table("wordings.tsv")) {
    EXPECT_FALSE(Fed(line).ExplainFailure().passing) << line;
  }
}

TEST(Signatures, HarmlessWordingsDoNotChangeAFailure) {
  for (const auto& [kind, line] : Table("wordings.tsv")) {
    if (kind != "none") continue;
    EXPECT_EQ(KindOf(absl::StrCat(line, "\nKeyError: 'mask'\n", line)), "user_error") << line;
    EXPECT_FALSE(Fed(line).SawStickyError()) << line;
  }
}

TEST(Signatures, EachHasAWording) {
  auto wordings = Table("wordings.tsv");
  for (const auto& row : Table("passing.tsv")) wordings.push_back(row);
  for (const classify::Signature& signature : classify::Signatures()) {
    const RE2 pattern(signature.pattern, classify::PatternOptions());
    EXPECT_TRUE(absl::c_any_of(wordings, [&](const auto& row) {
      return RE2::PartialMatch(row.second, pattern);
    })) << signature.pattern;
  }
}

}  // namespace
}  // namespace relight::test
