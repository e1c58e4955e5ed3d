#include "recovery/classify/damaged_file.h"

#include "recovery/classify/signatures.h"

namespace relight {
namespace {

struct Wordings {
  const RE2 never{R"(\b(?:Name|UnboundLocal|Syntax|Indentation|Tab|Import|ModuleNotFound)Error\b|)"
                  R"(Connection\w*Error|HTTPError|URLError|Timeout|timed out|Max retries|gaierror|)"
                  "KeyboardInterrupt|command not found|syntax error|can't open file '|"
                  "error: (?:unrecognized arguments|the following arguments)",
                  classify::PatternOptions()};
  const RE2 reading{
      R"(\bload(?:ing|ed|s|_\w+)?\b|checkpoint\b|\bckpt|restor|pickl|serializ|truncat|corrupt|)"
      R"(\bEOF|buffer is too small|cannot reshape array of size)",  // The last two are NumPy's.
      classify::PatternOptions()};
  const RE2 computing{
      R"(\b(?:Type|Attribute|ZeroDivision|NotImplemented|Recursion)Error\b|shape|broadcast|)"
      R"(size mismatch|sizes? of tensor|(?:batch_|target |input |equal )size|\bdim(?:ension)?s?\b|)"
      R"(\bchannels\b|dtype|(?:scalar|input) type|same device|address already in use|)"
      "invalid device ordinal|invalid configuration argument",
      classify::PatternOptions()};
};

}  // namespace

bool MayComeFromDamagedFile(std::string_view evidence) {
  static const Wordings* const kWordings = new Wordings;
  return !RE2::PartialMatch(evidence, kWordings->never) &&
         (RE2::PartialMatch(evidence, kWordings->reading) ||
          !RE2::PartialMatch(evidence, kWordings->computing));
}

}  // namespace relight
