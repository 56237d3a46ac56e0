// Backward graphs, run on a device, against central differences of the interpreted forward graph.

#include <support/cases/choices.h>
#include <support/devices.h>
#include <support/sample.h>

#include <bit>
#include <cmath>
#include <random>

#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/formulas/own_gradient.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/gradients/gradient.h>
#include <tiledag/dag/ir/builder.h>

namespace tiledag::test {
namespace {

using detail::Builder;
using detail::Elements;
using detail::Op;
using detail::Reduced;

double number_at(const Elements& elements, size_t i) {
  return std::bit_cast<double>(elements.bits[i]);
}

Elements random_numbers(const Dims& shape, std::mt19937_64& engine, double least, double most) {
  Elements elements = {DType::f64, shape, std::vector<uint64_t>(detail::element_count(shape))};
  for (uint64_t& bits : elements.bits) {
    bits = std::bit_cast<uint64_t>(std::uniform_real_distribution(least, most)(engine));
  }
  return elements;
}

struct Point {
  Graph graph;
  std::vector<Elements> inputs;
  CallOptions options = {};

  std::vector<Elements> outputs() const {
    return detail::interpret(graph.flat(), inputs, {}, {{}, options.axes, options.keepdim});
  }
};

/// The sum of the outputs, each element by its weight, after a step of one input.
double loss_after_step(Point point, const std::vector<Elements>& weights, size_t input,
                       const Elements& direction, double step) {
  for (size_t i = 0; i < direction.bits.size(); ++i) {
    point.inputs[input].bits[i] =
        std::bit_cast<uint64_t>(number_at(point.inputs[input], i) + step * number_at(direction, i));
  }
  const std::vector<Elements> outputs = point.outputs();
  double loss = 0;
  for (size_t k = 0; k < outputs.size(); ++k) {
    for (size_t i = 0; i < outputs[k].bits.size(); ++i) {
      loss += number_at(weights[k], i) * number_at(outputs[k], i);
    }
  }
  return loss;
}

class FiniteDifferences : public OnEachDevice {
 protected:
  /// Gives the backward call, which can be checked in turn.
  Point check_gradient(const Point& forward) {
    std::vector<Elements> weights;
    for (const Elements& output : forward.outputs()) {
      weights.push_back(random_numbers(output.shape, engine_, -1, 1));
    }
    Point backward = {gradient_of(forward.graph), weights, forward.options};
    backward.inputs.insert(backward.inputs.end(), forward.inputs.begin(), forward.inputs.end());
    std::vector<Tensor> tensors;
    tensors.reserve(backward.inputs.size());
    for (const Elements& input : backward.inputs) tensors.push_back(upload(input, device()));
    const std::vector<Tensor> gradients = Kernel(backward.graph)(tensors, {}, forward.options);

    for (size_t input = 0; input < forward.inputs.size(); ++input) {
      const Elements gradient = download(gradients[input]);
      EXPECT_EQ(to_string(gradient.shape), to_string(forward.inputs[input].shape));
      const Elements direction = random_numbers(gradient.shape, engine_, -1, 1);
      double derived = 0;
      double size = 1;
      for (size_t i = 0; i < gradient.bits.size(); ++i) {
        derived += number_at(gradient, i) * number_at(direction, i);
        size += std::abs(number_at(gradient, i));
      }
      constexpr double kStep = 1e-6;
      const double measured = (loss_after_step(forward, weights, input, direction, kStep) -
                               loss_after_step(forward, weights, input, direction, -kStep)) /
                              (2 * kStep);
      EXPECT_NEAR(derived, measured, 1e-6 * size) << "input " << input << " of\n"
                                                  << forward.graph.text();
    }
    return backward;
  }

  std::mt19937_64 engine_{1};
};

// One graph with an input for each operand of each primitive, in a few parts.
TEST_P(FiniteDifferences, AgreeWithEachPrimitiveToTheSecondOrder) {
  std::vector<detail::Primitive> rows;
  for (const detail::Primitive& row : detail::primitives()) {
    using detail::TypeRule;
    if (row.shape_rule == detail::ShapeRule::elementwise &&
        (row.type_rule == TypeRule::floating || row.type_rule == TypeRule::number ||
         row.type_rule == TypeRule::any)) {
      rows.push_back(row);
    }
  }
  ASSERT_GT(rows.size(), 35U);
  constexpr size_t kRowsInAPart = 8;
  for (size_t first = 0; first < rows.size(); first += kRowsInAPart) {
    Builder builder("primitives");
    std::vector<Elements> inputs;
    for (size_t i = first; i < std::min(rows.size(), first + kRowsInAPart); ++i) {
      const Op op = rows[i].op;
      const bool is_positive = op == Op::sqrt || op == Op::rsqrt || op == Op::pow ||
                               (op >= Op::log && op <= Op::log10) || op == Op::acosh;
      detail::Args args;
      for (int operand = 0; operand < rows[i].arity; ++operand) {
        args.push_back(builder.input(DType::f64));
        inputs.push_back(
            random_numbers({9}, engine_, is_positive ? 1.1 : -0.9, is_positive ? 3 : 0.9));
      }
      builder.output(builder.apply(op, args));
    }
    check_gradient(check_gradient({Graph(std::move(builder).finish()), inputs}));
  }
}

/// Formulas of modest size and slope, with every kind of shape that a graph or a DAG can have.
class SmoothCase {
 public:
  explicit SmoothCase(uint64_t seed) : choices_(Choices::seeded(seed)), engine_(seed) {}

  Point make() && {
    is_dag_ = builder_.graph().common_shape = choices_.one_in(2);
    for (int64_t left = choices_.between(1, 3); left > 0; --left) {
      shape_.push_back(choices_.among({1, 2, 3, 3, 5}));
    }
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (choices_.one_in(2)) axes_.push_back(axis);
    }
    keepdim_ = choices_.one_in(2);
    values_.push_back(input(shape_));
    for (int64_t left = choices_.below(3); left > 0; --left)
      values_.push_back(input(part_of(shape_)));
    if (choices_.one_in(4)) {
      values_.push_back(input(part_of({1, 1}), detail::InputKind::scalar));
    }
    for (int64_t left = choices_.between(2, 7); left > 0; --left) values_.push_back(step());

    output(values_.back());
    if (choices_.one_in(2)) output(any_value());
    if (choices_.one_in(2)) output(biased_reduction());
    return {Graph(std::move(builder_).finish()), inputs_,
            reduces_by_call_ ? CallOptions{axes_, keepdim_} : CallOptions{}};
  }

 private:
  void output(const Value& value) {
    builder_.output(detail::rounded_node(builder_, value));
    for (const detail::Node& node : detail::prune(builder_.graph()).nodes) {
      reduces_by_call_ |= is_dag_ && detail::is_reduction(node.op);
    }
  }

  Value input(const Dims& shape, detail::InputKind kind = detail::InputKind::tensor) {
    inputs_.push_back(random_numbers(shape, engine_, -1.5, 1.5));
    return detail::value_of(builder_, builder_.input(DType::f64, {}, kind));
  }

  Dims part_of(const Dims& shape) {
    Dims part;
    for (auto axis = static_cast<size_t>(choices_.below(shape.size() + 1)); axis < shape.size();
         ++axis) {
      part.push_back(choices_.one_in(3) ? 1 : shape[axis]);
    }
    return part;
  }

  Value any_value() { return values_[choices_.below(static_cast<int64_t>(values_.size()))]; }

  Value reduction(const Value& value, bool keeps) {
    const Op op = choices_.among({Op::reduce_sum, Op::reduce_max, Op::reduce_min, Op::reduce_prod});
    const Value operand = is_dag_ ? sin(value) : sin(value + values_[0]);
    const Reduced mode = is_dag_ ? Reduced::call : keeps ? Reduced::keep : Reduced::drop;
    return detail::value_of(
        builder_,
        builder_.apply(op, {detail::rounded_node(builder_, operand)}, static_cast<int>(mode),
                       is_dag_ ? 0 : detail::AxisSet::of(axes_, "").bits));
  }

  /// Meets an input of the reduced shape.
  Value biased_reduction() {
    Dims shape;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      const bool is_reduced = axes_.empty() || std::ranges::count(axes_, axis) != 0;
      if (!is_reduced || keepdim_) shape.push_back(is_reduced ? 1 : shape_[axis]);
    }
    const Value reduced = reduction(any_value() * values_[0], keepdim_);
    return sin(reduced * input(shape));
  }

  Value step() {
    const Value a = values_.back();
    const Value b = any_value();
    switch (choices_.below(10)) {
      case 0: return sin(a * b);
      case 1: return a - 0.5 * b;
      case 2: return a / (2 + cos(b));
      case 3: return max(a, 0.7 * b + 0.1);
      // Not a number, in the branch not taken.
      case 4: return select(a > 0.25, log(a * (2 + sin(b))), b);
      case 5: return with_slope(sin(a), a, cos(a)) + b;
      case 6: return tanh(fma(a, b, any_value()));
      default: return reduction(a, true);
    }
  }

  Choices choices_;
  std::mt19937_64 engine_;
  Builder builder_{"smooth"};
  bool is_dag_ = false;
  bool keepdim_ = false;
  bool reduces_by_call_ = false;
  Dims shape_;
  Dims axes_;
  std::vector<Value> values_;
  std::vector<Elements> inputs_;
};

TEST_P(FiniteDifferences, AgreeOnRandomGraphsToTheSecondOrder) {
  const uint64_t cases = case_count(device() == Device::cpu() ? 40 : 3);
  for (uint64_t seed = 0; seed < cases && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    check_gradient(check_gradient(SmoothCase(seed).make()));
  }
}

TILEDAG_ON_EACH_DEVICE(FiniteDifferences);

}  // namespace
}  // namespace tiledag::test
