#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include <tiledag/dag/numbers/scalar.h>

namespace tiledag {

/// An attribute of a DAG's hand-written nodes, such as {"kernel_size", {3, 3}} or {"tau", 0.5}.
struct CallAttribute {
  CallAttribute(std::string name, Scalar value) : name(std::move(name)), values{value} {}
  CallAttribute(std::string name, std::initializer_list<Scalar> values)
      : name(std::move(name)), values(values) {}

  std::string name;
  std::vector<Scalar> values;
};

using CallAttributes = std::vector<CallAttribute>;

}  // namespace tiledag
