#include "cli/check/compare.h"

#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/reading/verified.h"
#include "cli/checkpoints/numbers.h"

namespace relight {
namespace {

struct Stored {
  Reader* reader;
  int index;

  const pb::Entry& entry() const { return reader->state().entries(index); }
};

std::vector<Stored> EntriesOf(RankReaders& readers) {
  std::vector<Stored> all;
  for (auto reader = readers.rbegin(); reader != readers.rend(); ++reader) {
    for (int i = 0; i < reader->state().entries_size(); ++i) all.push_back({&*reader, i});
  }
  return all;
}

std::string ElementText(pb::DType dtype, std::string_view bytes) {
  if (DTypeSize(dtype) < 4) {
    return "0x" + absl::BytesToHexString(std::string(bytes.rbegin(), bytes.rend()));
  }
  const Number number = DecodeNumbers(dtype, bytes)[0];
  if (dtype == pb::F32)
    return absl::StrFormat("%.9g", static_cast<float>(std::get<double>(number)));
  if (dtype == pb::F64) return absl::StrFormat("%.17g", std::get<double>(number));
  return std::visit([](auto whole) { return absl::StrCat(+whole); }, number);
}

// Empty if they are equal.
absl::StatusOr<std::string> HowTheyDiffer(const Stored& expected, const Stored& actual) {
  const pb::Entry& entry = expected.entry();
  if (Describe(actual.entry()) != Describe(entry)) {
    return absl::StrCat("it is ", Describe(actual.entry()), ", not ", Describe(entry));
  }
  if (ByteSize(actual.entry()) != ByteSize(entry)) {
    return absl::StrCat("it has ", ByteSize(actual.entry()), " bytes, not ", ByteSize(entry));
  }
  std::string wanted(ByteSize(entry), '\0');
  RETURN_IF_ERROR(expected.reader->ReadEntry(expected.index, absl::MakeSpan(wanted)));

  const size_t width = DTypeSize(entry.dtype());
  uint64_t count = 0;
  uint64_t first = 0;
  std::string values;
  const auto compare = [&](int, uint64_t offset, std::string_view bytes) {
    const std::string_view piece = std::string_view(wanted).substr(offset, bytes.size());
    if (piece == bytes) return absl::OkStatus();
    for (size_t at = 0; at < bytes.size(); at += width) {
      if (piece.substr(at, width) == bytes.substr(at, width) || count++ > 0) continue;
      first = (offset + at) / width;
      values = absl::StrCat(ElementText(entry.dtype(), bytes.substr(at, width)), ", not ",
                            ElementText(entry.dtype(), piece.substr(at, width)));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(actual.reader->ReadAll({actual.index}, compare));

  if (count == 0) return "";
  if (wanted.size() == width) return "it is " + values;
  const char* unit = entry.dtype() == pb::U8 ? "byte" : "element";
  return absl::StrCat(unit, " ", first, " is ", values, " (", count, " of ", wanted.size() / width,
                      " ", unit, count == 1 ? "s differs)" : "s differ)");
}

}  // namespace

absl::StatusOr<Comparison> CompareRuns(const std::string& expected_dir,
                                       const std::string& actual_dir,
                                       const std::set<std::string>& ignore) {
  ASSIGN_OR_RETURN(auto expected, OpenNewestVerified(expected_dir));
  ASSIGN_OR_RETURN(auto actual, OpenNewestVerified(actual_dir));
  std::map<std::string, Stored> unmatched;
  for (const Stored& stored : EntriesOf(actual[0]))
    unmatched.emplace(stored.entry().name(), stored);

  Comparison comparison;
  for (const Stored& stored : EntriesOf(expected[0])) {
    const std::string& name = stored.entry().name();
    const auto other = unmatched.extract(name);
    if (ignore.count(name) > 0) {
      comparison.ignored.insert(name);
      continue;
    }
    // Python's place in the data has several forms. A wrong one shows in the trainer's own state.
    if (name == "relight.json") continue;
    ++comparison.entries;
    std::string how = "it is missing";
    if (other) {
      ASSIGN_OR_RETURN(how, HowTheyDiffer(stored, other.mapped()));
    }
    if (!how.empty()) comparison.differences.push_back({name, how});
  }
  for (const auto& [name, stored] : unmatched) {
    if (ignore.count(name) > 0) continue;
    ++comparison.entries;
    comparison.differences.push_back({name, "the first run does not have it"});
  }
  return comparison;
}

}  // namespace relight
