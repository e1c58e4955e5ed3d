// Names that differ only in their numbers, such as step_900.pt and step_2000.pt.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace relight {

struct NumberedName {
  // A fraction, as in loss=0.25, says nothing of the order, and is not among the numbers.
  explicit NumberedName(std::string_view path);

  std::string series;                                   // "step_#.pt"
  std::vector<std::pair<size_t, std::string>> numbers;  // With their lengths, to compare by value.
};

}  // namespace relight
