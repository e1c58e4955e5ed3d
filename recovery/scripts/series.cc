#include "recovery/scripts/series.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace relight {

NumberedName::NumberedName(std::string_view path) {
  const auto end_of_digits = [&](size_t from) {
    return std::min(path.find_first_not_of("0123456789", from), path.size());
  };
  for (size_t i = 0; i < path.size();) {
    if (!absl::ascii_isdigit(path[i])) {
      series += path[i++];
      continue;
    }
    series += '#';
    const size_t end = end_of_digits(i);
    if (end + 1 < path.size() && path[end] == '.' && absl::ascii_isdigit(path[end + 1])) {
      i = end_of_digits(end + 1);
      continue;
    }
    const size_t begin = std::min(path.find_first_not_of('0', i), end);
    numbers.emplace_back(end - begin, path.substr(begin, end - begin));
    i = end;
  }
}

}  // namespace relight
