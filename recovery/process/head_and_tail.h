// The start and the end of a stream of any length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace relight {

class HeadAndTail {
 public:
  HeadAndTail(size_t head_bytes, size_t tail_bytes)
      : head_bytes_(head_bytes), tail_bytes_(tail_bytes) {}

  void Append(std::string_view bytes);

  // All of it, or the head, a line that says how much is left out, and the tail.
  std::string Text() const;

  const std::string& head() const { return head_; }
  std::string_view tail() const;
  uint64_t total_bytes() const { return total_bytes_; }

 private:
  size_t head_bytes_;
  size_t tail_bytes_;
  std::string head_;
  std::string rest_;  // Ends with the tail. Trimmed only now and then, which keeps Append cheap.
  uint64_t total_bytes_ = 0;
};

}  // namespace relight
