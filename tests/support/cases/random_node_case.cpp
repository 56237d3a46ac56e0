#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/tiledag.h>

#include "support/cases/random_case.h"

namespace tiledag::test {
namespace {

class NodeCaseMaker {
 public:
  explicit NodeCaseMaker(Choices& choices)
      : choices_(choices),
        dtype_(choices.among({DType::f32, DType::f16, DType::bf16, DType::f64})) {}

  Case make() && {
    const int64_t kind = choices_.below(4);
    const std::vector<Value> results = kind < 2 ? product() : kind == 2 ? accuracy() : sample();
    for (const Value& result : results) builder_.output(detail::rounded_node(builder_, result));

    Case call = {.graph = Graph(std::move(builder_).finish()),
                 .shapes = shapes_,
                 .forces_schedules = false,
                 .has_small_integers = true};
    for (const Dims& shape : shapes_)
      call.inputs.push_back(random_arrangement(choices_, shape, false, false));
    const detail::ShapedGraph shaped = detail::infer_shapes(call.graph.flat(), {shapes_});
    for (const detail::GraphOutput& output : shaped.graph.outputs)
      call.outputs.push_back(
          random_arrangement(choices_, shaped.stored_shape(output), true, false));
    if (overwritten_ >= 0) {
      call.in_place = overwritten_;
      call.inputs[overwritten_] = call.outputs[0];
    }
    call.machine = draw_machine(choices_, 3);
    call.data_seed = choices_.details().below(1 << 30);
    return call;
  }

 private:
  int64_t extent() {
    if (choices_.one_in(2)) return choices_.between(1, 9);
    const int64_t least = choices_.among({10, 17, 33, 65});
    return choices_.details().between(least, least * 3 / 2);
  }

  Value input(const Dims& shape, DType dtype) {
    shapes_.push_back(shape);
    return detail::value_of(builder_, builder_.input(dtype));
  }

  /// A tensor, or a formula for a load slot.
  Value operand(const Dims& shape) {
    const Value x = input(shape, dtype_);
    switch (choices_.below(5)) {
      case 2: return max(x, 0);
      case 3: return x * input({shape.back()}, dtype_);
      case 4: return x + cast(input(shape, DType::i8), dtype_);
      default: return x;
    }
  }

  /// A result, or a formula of it for a store slot.
  Value stored(const Value& result, const Dims& shape) {
    switch (choices_.below(4)) {
      case 1: return max(result + input({shape.back()}, dtype_), 1);
      case 2: overwritten_ = static_cast<int>(shapes_.size()); return result - input(shape, dtype_);
      case 3: return result > 0;
      default: return result;
    }
  }

  std::vector<Value> product() {
    const int64_t m = extent();
    const int64_t n = extent();
    const int64_t k = extent();
    const int64_t batch = choices_.one_in(4) ? choices_.details().between(2, 3) : 0;
    const auto batched = [&](int64_t rows, int64_t columns) {
      return batch > 0 ? Dims{batch, rows, columns} : Dims{rows, columns};
    };
    const Value x = operand(batched(m, k));
    const Value y = operand(choices_.one_in(2) ? batched(k, n) : Dims{k, n});
    // Adding 0 hides the sign of a sum of zeros, which follows their order.
    const Value total = ops::matmul(x, y) + 0;
    std::vector<Value> results = {stored(total, batched(m, n))};
    if (choices_.one_in(4)) results.push_back(amax(total, {-1}));
    return results;
  }

  std::vector<Value> accuracy() {
    const Dims shape = {extent(), extent()};
    const Value scores = operand(shape);
    const Value label = input({shape[0]}, choices_.among({DType::i64, DType::i32}));
    const auto [ratio, correct, total] = ops::accuracy(
        scores, label * 3, std::min(choices_.between(1, 9), shape[1]), /*check=*/false);
    return {ratio, correct + 1, total};
  }

  std::vector<Value> sample() {
    Dims shape = {extent(), extent()};
    if (choices_.one_in(3)) shape.push_back(choices_.between(1, 5));
    const Value x = operand(shape);
    const int64_t axis = choices_.below(std::ssize(shape));
    const Value hard = ops::gumbel_softmax(x, 1, /*hard=*/true, axis, choices_.below(100))[0];
    return {stored(hard, shape)};
  }

  Choices& choices_;
  DType dtype_;
  detail::Builder builder_{"node"};
  std::vector<Dims> shapes_;
  int overwritten_ = -1;
};

}  // namespace

Case random_node_case(Choices& choices) { return NodeCaseMaker(choices).make(); }

}  // namespace tiledag::test
