#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <type_traits>

namespace tiledag {

/// A parameter that is written in braces or is any contiguous range. It borrows the elements.
template <class T>
class List : public std::span<const T> {
 public:
  constexpr List() = default;
  constexpr List(std::initializer_list<T> items)
      : std::span<const T>(items.begin(), items.size()) {}
  template <class Range>
    requires std::is_constructible_v<std::span<const T>, const Range&>
  constexpr List(const Range& items) : std::span<const T>(items) {}
};

}  // namespace tiledag
