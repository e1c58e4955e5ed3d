// Early returns for absl::Status.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                               \
  do {                                                                            \
    if (absl::Status returned_ = (expression); !returned_.ok()) return returned_; \
  } while (false)

#define RELIGHT_JOIN_(a, b) a##b
#define RELIGHT_JOIN(a, b) RELIGHT_JOIN_(a, b)
#define RELIGHT_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return std::move(result).status();       \
  target = *std::move(result)

#define ASSIGN_OR_RETURN(target, expression) \
  RELIGHT_ASSIGN_OR_RETURN(RELIGHT_JOIN(result_, __LINE__), target, expression)
