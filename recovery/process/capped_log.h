// One attempt's output in a file of bounded size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "recovery/loop/event_loop.h"
#include "recovery/process/head_and_tail.h"

namespace relight {

// The file trails the output by a moment, so a flood or a slow mount costs few writes. It grows to
// at most the head and twice the tail, then loses its middle. A failed write is made good later.
class CappedLog {
 public:
  static constexpr size_t kHeadBytes = 512 << 10;
  static constexpr size_t kTailBytes = 1 << 20;

  explicit CappedLog(EventLoop& loop) : loop_(loop) {}

  void Open(const std::string& path);
  void Append(std::string_view bytes);
  void Flush();

 private:
  bool Put(std::string_view bytes);

  EventLoop& loop_;
  HeadAndTail kept_{kHeadBytes, kTailBytes};
  UniqueFd file_;
  size_t file_bytes_ = 0;
  uint64_t flushed_bytes_ = 0;  // How much of the output the file accounts for.
  EventLoop::Watch next_flush_;
};

}  // namespace relight
