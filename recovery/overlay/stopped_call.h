// A system call that a traced thread is about to make.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "recovery/overlay/calls.h"
#include "recovery/overlay/layer.h"

namespace relight::overlay {

inline constexpr std::array kArguments = {&user_regs_struct::rdi, &user_regs_struct::rsi,
                                          &user_regs_struct::rdx, &user_regs_struct::r10,
                                          &user_regs_struct::r8,  &user_regs_struct::r9};

class StoppedCall {
 public:
  explicit StoppedCall(pid_t thread);

  // Points it at the layer where that is needed, or answers in its place. Returns whether its
  // arguments have changed.
  bool Redirect(Layer& layer);

  const user_regs_struct& original() const { return original_; }

 private:
  // An errno, or 0 for success, if the call must not be made.
  using Answer = std::optional<int>;

  Answer RedirectPath(Layer& layer, const FileArgument& file);
  Answer RedirectSocket(Layer& layer, const FileArgument& file);

  uint64_t Argument(int number) const { return original_.*kArguments[number]; }
  // What the thread's descriptor in that argument, or else its working directory, is called.
  std::string PathOfDescriptor(int argument) const;
  // At most `limit` bytes, up to a zero byte.
  std::optional<std::string> ReadText(uint64_t address, size_t limit) const;
  // Puts `bytes` below the thread's stack, and their address in the argument.
  Answer Substitute(int argument, std::string bytes);

  pid_t thread_;
  user_regs_struct original_{};
  user_regs_struct changed_{};
  uint64_t stack_bytes_ = 0;
};

}  // namespace relight::overlay
