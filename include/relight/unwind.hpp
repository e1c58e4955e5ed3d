// Part of relight.hpp: how a clean stop leaves the program. It destroys what is on the stack, as an
// exception would, and then exits. Unlike an exception it needs no handler, and none can keep it.
#ifndef RELIGHT_UNWIND_HPP_
#define RELIGHT_UNWIND_HPP_

#include <unwind.h>

#include <cstdint>
#include <cstdlib>

namespace relight::internal {

inline int stop_exit_code = 0;  // Not 0 while the stack unwinds.

inline _Unwind_Reason_Code ExitAtEndOfStack(int, _Unwind_Action actions, _Unwind_Exception_Class,
                                            _Unwind_Exception*, _Unwind_Context*, void*) {
  if ((actions & _UA_END_OF_STACK) != 0) std::exit(stop_exit_code);
  return _URC_NO_REASON;
}

[[noreturn]] inline void UnwindAndExit(int exit_code) {
  static _Unwind_Exception stop{};
  stop_exit_code = exit_code;
  // Called where a `catch (...)` ends without throwing it again.
  stop.exception_cleanup = [](_Unwind_Reason_Code, _Unwind_Exception*) {
    UnwindAndExit(stop_exit_code);
  };
  _Unwind_ForcedUnwind(&stop, ExitAtEndOfStack, nullptr);
  std::exit(exit_code);
}

}  // namespace relight::internal

#endif  // RELIGHT_UNWIND_HPP_
