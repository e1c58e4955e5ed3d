// The ways in which real trainers treat a CUDA error.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "relight/cuda.hpp"

#define CALL(...)                                                \
  (::relight::test::on_error == ::relight::test::OnError::kCheck \
       ? RELIGHT_CHECK(__VA_ARGS__)                              \
       : ::relight::test::WithoutRelight(__VA_ARGS__))

namespace relight::test {

enum class OnError { kCheck, kIgnore, kThrow, kExit };
inline OnError on_error = OnError::kCheck;

// It keeps the error's name to itself, so that Relight cannot just read it in the output.
inline void WithoutRelight(cudaError_t status) {
  if (status == cudaSuccess || on_error == OnError::kIgnore) return;
  if (on_error == OnError::kThrow) throw std::runtime_error("a call failed");
  std::fputs("a call failed\n", stderr);
  std::exit(1);
}

}  // namespace relight::test
