// For relight.hpp: tells, as far as C++ can, whether a type's bytes include an address, which means
// nothing in the next process.
#ifndef RELIGHT_ADDRESSES_HPP_
#define RELIGHT_ADDRESSES_HPP_

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <type_traits>
#include <utility>

namespace relight::internal {

template <typename T>
constexpr bool HoldsAddress();

// Whether Probe<T> is well formed, and true.
template <template <typename> class Probe, typename T, typename = void>
struct Is : std::false_type {};
template <template <typename> class Probe, typename T>
struct Is<Probe, T, std::enable_if_t<Probe<T>::value>> : std::true_type {};

// Such as std::span and std::mdspan.
template <typename T>
using Span = std::is_object<typename T::element_type>;
// Such as std::string_view.
template <typename T>
using Slice = std::is_void<decltype(std::declval<T&>().remove_prefix(0))>;
// What owns its elements does not let them be written when it is const.
template <typename T>
using View = std::is_convertible<decltype(std::declval<const T&>().data()), void*>;
template <typename T>
using Iterator = std::conjunction<std::is_class<typename T::iterator_category>,
                                  std::is_reference<typename T::reference>>;
template <typename T>
using Reference = std::is_same<T, std::reference_wrapper<typename T::type>>;
template <typename T>
using List = std::is_same<T, std::initializer_list<typename T::value_type>>;
// Such as std::array and std::optional.
template <typename T>
using Container = std::negation<std::is_same<T, typename T::value_type>>;

// A struct's members show in what it can be initialized from.
struct AnyMember {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};
struct PlainMember {
  template <typename T, std::enable_if_t<!HoldsAddress<T>(), int> = 0>
  operator T() const;  // NOLINT(google-explicit-constructor)
  template <typename T, std::enable_if_t<HoldsAddress<T>(), int> = 0>
  operator T() const = delete;
};

template <typename T, typename Member, size_t... kEach>
auto Takes(std::index_sequence<kEach...>)
    -> decltype(T{(static_cast<void>(kEach), Member{})...}, std::true_type{});
template <typename T, typename Member>
std::false_type Takes(...);

template <typename T, typename Member, size_t kCount>
inline constexpr bool kTakes =
    decltype(Takes<T, Member>(std::make_index_sequence<kCount>{}))::value;

template <typename T, size_t... kLast>
constexpr bool MemberHoldsAddress(std::index_sequence<kLast...>) {
  return ((kTakes<T, AnyMember, kLast + 1> && !kTakes<T, PlainMember, kLast + 1>) || ...);
}

template <typename T>
constexpr bool IsStructWithRoomForAddress() {
  if constexpr (std::is_class_v<T>) {
    return std::is_trivially_copyable_v<T> && sizeof(T) >= sizeof(void*);
  }
  return false;
}

template <typename T>
constexpr bool HoldsAddress() {
  using U = std::remove_cv_t<std::remove_all_extents_t<T>>;
  constexpr size_t kMembersSeen = 96;  // Each element of an array counts.
  if constexpr (!IsStructWithRoomForAddress<U>()) {
    return std::is_pointer_v<U> || std::is_member_function_pointer_v<U>;
  } else if constexpr (std::is_aggregate_v<U>) {
    return MemberHoldsAddress<U>(std::make_index_sequence<kMembersSeen>{});
  } else if constexpr (std::disjunction_v<Is<Span, U>, Is<Slice, U>, Is<View, U>, Is<Iterator, U>,
                                          Is<Reference, U>, Is<List, U>>) {
    return true;
  } else if constexpr (Is<Container, U>::value) {
    return HoldsAddress<typename U::value_type>();
  } else {
    return false;
  }
}

}  // namespace relight::internal

#endif  // RELIGHT_ADDRESSES_HPP_
