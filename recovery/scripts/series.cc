#include "recovery/scripts/series.h"

#include "re2/re2.h"

namespace relight {

NumberedName::NumberedName(std::string_view path) : series(path) {
  static const LazyRE2 kNumber = {R"(\d+\.\d+|0*(\d+))", RE2::Latin1};
  RE2::GlobalReplace(&series, *kNumber, "#");
  for (std::string digits; RE2::FindAndConsume(&path, *kNumber, &digits);) {
    if (!digits.empty()) numbers.emplace_back(digits.size(), digits);
  }
}

}  // namespace relight
