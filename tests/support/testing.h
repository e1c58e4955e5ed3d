// Assertions on Status, seeds and waits.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"

#define EXPECT_OK(status) EXPECT_TRUE(::relight::test::IsOk(status))
#define ASSERT_OK(status) ASSERT_TRUE(::relight::test::IsOk(status))
#define EXPECT_CONTAINS(text, part) EXPECT_TRUE(::relight::test::Contains(text, part))
#define EXPECT_LACKS(text, part) EXPECT_FALSE(::relight::test::Contains(text, part))

namespace relight::test {

::testing::AssertionResult IsOk(const absl::Status& status);
template <typename T>
::testing::AssertionResult IsOk(const absl::StatusOr<T>& result) {
  return IsOk(result.status());
}

::testing::AssertionResult Contains(std::string_view text, std::string_view part);

// Throws, which fails the test, unless `status` is OK.
void Must(const absl::Status& status);
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// $TEST_SEED, or a random one. Prints it.
uint64_t Seed();

// Waits for `condition`. False if it does not hold within a limit that only a hang reaches.
bool Eventually(const std::function<bool()>& condition);

}  // namespace relight::test
