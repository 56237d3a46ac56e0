#pragma once

#include <optional>
#include <vector>

#include <tiledag/verify/space.h>

namespace tiledag::detail::verify {

using Results = std::vector<Elements>;

/// A search runs compiled code. What it finds is reported only if the interpreter agrees.
enum class Engine : uint8_t { compiled, interpreter };

class Runner {
 public:
  explicit Runner(const Closed& closed);

  /// Nothing if the operator refuses these values, as one may an index that is out of range.
  std::optional<Results> run(const Case& values, Engine engine) const;

 private:
  Graph graph_;
  Kernel kernel_;
  CallOptions call_;
};

Tensor tensor_with(const Elements& elements);

}  // namespace tiledag::detail::verify
