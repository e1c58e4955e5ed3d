// Tries many regular expressions on a line at about the cost of reading it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "re2/filtered_re2.h"
#include "re2/re2.h"

namespace relight::classify {

// Patterns match bytes and ignore case.
RE2::Options PatternOptions();

// RE2 works out which literals each pattern needs, and one pass over the line looks for those.
// Every alternative of a pattern must hold a literal of five characters or more. Thread-safe.
class PatternSet {
 public:
  explicit PatternSet(const std::vector<std::string_view>& patterns);

  // The indices of the patterns that may match `line`, in order.
  std::vector<int> Candidates(std::string_view line) const;

  const RE2& operator[](int index) const { return filter_.GetRE2(index); }

 private:
  int id_;
  re2::FilteredRE2 filter_;
  std::vector<std::string> literals_;
  // Literals are chained by a hash of their first bytes. Both hold an index plus one, or zero.
  std::vector<uint16_t> first_in_bucket_;
  std::vector<uint16_t> next_in_bucket_;
};

}  // namespace relight::classify
