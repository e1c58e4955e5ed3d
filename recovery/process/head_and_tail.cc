#include "recovery/process/head_and_tail.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/message.h"

namespace relight {

void HeadAndTail::Append(std::string_view bytes) {
  total_bytes_ += bytes.size();
  const std::string_view for_head = bytes.substr(0, head_bytes_ - head_.size());
  head_.append(for_head);
  bytes.remove_prefix(for_head.size());
  if (rest_.size() + bytes.size() > 2 * tail_bytes_) rest_.erase(0, rest_.size() - tail().size());
  rest_.append(bytes);
}

std::string HeadAndTail::Text() const {
  const uint64_t left_out = total_bytes_ - head_.size() - tail().size();
  if (left_out == 0) return absl::StrCat(head_, tail());
  return absl::StrCat(head_, "\nrelight: ", FormatBytes(left_out), " of output left out here\n",
                      tail());
}

std::string_view HeadAndTail::tail() const {
  return std::string_view(rest_).substr(rest_.size() - std::min(rest_.size(), tail_bytes_));
}

}  // namespace relight
