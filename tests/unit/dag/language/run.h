#pragma once

// Tests of the language write tensors as lists of numbers, and read results as text, in which NaN
// and -0 compare like any other value.

#include <gmock/gmock.h>
#include <support/devices.h>

#include <limits>
#include <string>
#include <utility>
#include <vector>

#include <tiledag/tiledag.h>

namespace tiledag::test {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Numbers = std::vector<Scalar>;

Tensor tensor_of(DType dtype, const Numbers& numbers);
/// The numbers repeat until they fill the shape.
Tensor tensor_of(DType dtype, const Dims& shape, const Numbers& numbers);

/// The elements in row-major order, with spaces between. A float narrower than f64 is printed as
/// the shortest f32.
std::string text_of(const Tensor& tensor);
std::vector<double> doubles_of(const Tensor& tensor);

class LanguageTest : public OnEachDevice {
 protected:
  std::vector<Tensor> on_device(std::vector<Tensor> tensors) const;
  std::vector<Tensor> call(const Kernel& kernel, const std::vector<Tensor>& inputs,
                           const Numbers& vars = {}, const CallOptions& options = {}) const;
  /// The outputs' texts, with " | " between.
  std::string run(const Kernel& kernel, const std::vector<Tensor>& inputs, const Numbers& vars = {},
                  const CallOptions& options = {}) const;
  /// As run, for an elementwise kernel, on columns of one length. They are repeated until they fill
  /// whole vectors and a tail, and each repeat must give the same.
  std::string each(const Kernel& kernel, DType dtype, const std::vector<Numbers>& columns,
                   const Numbers& vars = {}) const;
};

template <int kIndex, class T>
using Load = Bind<Vec::CopyIn<T>, Placeholder::In<kIndex, T>>;
template <int kIndex, class T, class Result>
using Store = Bind<Vec::CopyOut<T>, Placeholder::Out<kIndex, T>, Result>;

/// The kernel that stores one value of type T.
template <class T, class Result>
Kernel kernel_of() {
  return compile<DAGSch<Elems<Store<0, T, Result>>>>();
}

/// The kernel of one node, whose operands are inputs.
template <class Node, class Result, class Operand, int kArity>
Kernel node_kernel() {
  return []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return kernel_of<Result, Bind<Node, Load<kIndex, Operand>...>>();
  }(std::make_integer_sequence<int, kArity>());
}

}  // namespace tiledag::test
