// Part of relight.hpp. What Track takes for a shape, and what it says to a wrong call.
#ifndef RELIGHT_SHAPE_HPP_
#define RELIGHT_SHAPE_HPP_

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "relight/relight.h"

namespace relight::internal {

using Flag = decltype(RELIGHT_FROZEN);
// Flags joined by `|`. It is an integer, as in C, but of a type that nobody counts in.
using Flags = char32_t;

template <typename T>
inline constexpr bool kIsFlags = std::is_same_v<T, Flag> || std::is_same_v<T, Flags>;

// An integer of any type, an enumerator, or what converts to one.
template <typename T>
inline constexpr bool kIsCount =
    std::is_convertible_v<T, int64_t> && !std::is_floating_point_v<T> && !kIsFlags<T> &&
    !std::is_same_v<T, relight_dtype> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>;

template <typename Iterator>
using IfOverCounts = std::enable_if_t<kIsCount<std::decay_t<decltype(*std::declval<Iterator>())>>>;

// A template, so that braces take any integer type without a narrowing error.
struct Extent {
  template <typename T, typename = std::enable_if_t<kIsCount<T>>>
  Extent(const T& count) : value(count) {}  // NOLINT(google-explicit-constructor)
  int64_t value;
};

template <typename T>
inline constexpr bool kNever = false;

// The parameters of an overload that is chosen only if no other fits. It spares the user the
// compiler's list of candidates.
struct Anything {
  template <typename... T>
  Anything(const T&...) {}  // NOLINT(google-explicit-constructor)
};
struct WrongCall {
  template <typename T>
  WrongCall(const T&) {  // NOLINT(google-explicit-constructor)
    static_assert(kNever<T>,
                  "call Track(name, pointer, {rows, columns}), Track(name, variable) or "
                  "Track(name, save, load). A shape holds integers. A dtype goes before it, and "
                  "flags behind it");
  }
};

}  // namespace relight::internal

template <
    typename A, typename B,
    typename = std::enable_if_t<relight::internal::kIsFlags<A> && relight::internal::kIsFlags<B>>>
constexpr relight::internal::Flags operator|(A a, B b) {
  return static_cast<uint32_t>(a) | static_cast<uint32_t>(b);
}

// A dtype is no flag.
int operator|(relight_dtype, relight::internal::Flag) = delete;
int operator|(relight::internal::Flag, relight_dtype) = delete;

namespace relight {
namespace internal {

// {rows, columns}, or a container such as a std::vector, of integers of any type.
struct Shape : std::vector<int64_t> {
  // NOLINTBEGIN(google-explicit-constructor)
  Shape() = default;
  Shape(std::initializer_list<Extent> extents) {
    for (const Extent& extent : extents) push_back(extent.value);
  }
  Shape(std::vector<int64_t> extents) : vector(std::move(extents)) {}
  template <typename Range,
            typename = IfOverCounts<decltype(std::begin(std::declval<const Range&>()))>>
  Shape(const Range& extents) : vector(std::begin(extents), std::end(extents)) {}
  template <typename Iterator, typename = IfOverCounts<Iterator>>
  Shape(Iterator first, Iterator last) : vector(first, last) {}
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace internal

// One rank's piece of a tensor. `offset` is the index of its first element in the whole.
struct Shard {
  Shard(internal::Shape own, internal::Shape first, internal::Shape whole)
      : shape(std::move(own)), offset(std::move(first)), whole_shape(std::move(whole)) {}

  std::vector<int64_t> shape;
  std::vector<int64_t> offset;
  std::vector<int64_t> whole_shape;
};

}  // namespace relight

#endif  // RELIGHT_SHAPE_HPP_
