// What is fused into a hand-written node and what is not, with max pooling as the node.

#include <support/cases/random_case.h>
#include <support/devices.h>

#include <fmt/core.h>

#include <tiledag/dag/text/graph_text.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/tiledag.h>

namespace tiledag::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Value pooled(const Value& x) { return ops::max_pool2d_with_index(x, 2)[0]; }

class NodeFusion : public OnEachDevice {
 protected:
  /// The count of steps, after the call has been compared with the interpreter.
  static size_t steps_of(const Kernel& kernel, const std::vector<Dims>& shapes, int in_place = -1) {
    SpecList specs;
    for (const Dims& shape : shapes) specs.emplace_back(DType::f16, shape, Dims(), device());
    Case call = {.graph = kernel.graph(specs),
                 .shapes = shapes,
                 .in_place = in_place,
                 .forces_schedules = false};
    for (const Dims& shape : shapes) call.inputs.push_back({detail::row_major_strides(shape)});
    EXPECT_EQ(check_case(call, device()), "");
    return kernel.plan(specs).steps.size();
  }
};
TILEDAG_ON_EACH_DEVICE(NodeFusion);

TEST_P(NodeFusion, FormulasBeforeAndAfterJoinTheNode) {
  const Kernel kernel = fuse([](Value x, Value scale, Value shift, Value other) {
    const auto [out, index] = ops::max_pool2d_with_index(max(x * scale + shift, 0), 2);
    return std::vector{out * scale + other, select(out > 1, index + iota(out, -1), -1)};
  });
  EXPECT_EQ(steps_of(kernel, {{2, 3, 4, 18}, {3, 1, 1}, {3, 1, 1}, {2, 3, 2, 9}}, /*in_place=*/3),
            1);
}

TEST_P(NodeFusion, NothingIsRoundedBeforeTheNode) {
  // In f16, both sums would be 2048, and the first would win.
  const Kernel kernel =
      fuse([](Value x) { return ops::max_pool2d_with_index(x + 2048, Dims{1, 2})[1]; });
  EXPECT_THAT(values_of<int32_t>(kernel({tensor<float16_t>({0.25, 0.5}, {1, 1, 2})})[0]),
              ElementsAre(1));
}

TEST_P(NodeFusion, WhatDoesNotFitASlotTakesAStepOfItsOwn) {
  const Dims shape = {3, 8, 8};
  EXPECT_EQ(steps_of(fuse([](Value x) { return pooled(-pooled(x)); }), {shape}), 2);
  EXPECT_EQ(steps_of(fuse([](Value x, Value y) { return pooled(x) - pooled(y); }), {shape, shape}),
            2);
  EXPECT_EQ(
      steps_of(fuse([](Value x) { return pooled(min(x, ops::amin(abs(x), -1, true))); }), {shape}),
      2);
  EXPECT_EQ(
      steps_of(fuse([](Value x) { return pooled(x) < ops::amax(pooled(x), 0, true); }), {shape}),
      2);
  EXPECT_EQ(steps_of(fuse([](Value x, Value y) { return pooled(x) * y; }), {shape, {2, 1, 1, 1}}),
            2);
  // The reduction comes later in the graph than the node, and must still run first.
  const Kernel later = fuse([](Value x, Value y) {
    const Value first = pooled(x);
    return first < ops::amax(y);
  });
  EXPECT_EQ(steps_of(later, {shape, {5}}), 2);
}

TEST_P(NodeFusion, AnOutputMayBeAnInputOfTheNode) {
  const Tensor x = tensor<float>({1, 2, 3}, {1, 1, 3});
  const Kernel kernel = fuse([](Value a) { return ops::max_pool2d_with_index(-a, 3, 1, 1)[0]; });
  kernel.into({x}, {x});
  EXPECT_THAT(values_of<float>(x), ElementsAre(-1, -1, -2));
}

struct ScaledPool {
  using X = Bind<Vec::CopyIn<float>, Placeholder::In0<float>>;
  using Pool =
      Bind<Vec::MaxPool2d<float, int64_t>, Bind<Vec::Muls<float>, X, Placeholder::Var<float, 0>>>;
  using OpDag =
      DAGSch<Elems<Bind<Vec::CopyOut<float>, Placeholder::Out0<float>, Pool>,
                   Bind<Vec::CopyOut<int64_t>, Placeholder::Out1<int64_t>, Get<1, Pool>>>>;
};

TEST_P(NodeFusion, ADagTypeTakesItsAttributesFromTheCall) {
  const Kernel kernel(Graph(detail::parse_graph(graph_of<ScaledPool::OpDag>().text(), "saved")));
  const Tensor x = tensor<float>({4, 1, 3, 2}, {1, 1, 4});
  const std::vector<Tensor> pairs = kernel({x}, {-1}, {.attributes = {{"kernel_size", {1, 2}}}});
  EXPECT_THAT(values_of<float>(pairs[0]), ElementsAre(-1, -2));
  EXPECT_THAT(values_of<int64_t>(pairs[1]), ElementsAre(1, 3));
  EXPECT_THAT(values_of<float>(kernel({x}, {2}, {.attributes = {{"global_pooling", true}}})[0]),
              ElementsAre(8));

  const CallOptions options = {.attributes = {{"kernel_size", {1, 2}}}};
  const Tensor dx =
      compile<Grad<ScaledPool::OpDag>>()({tensor<float>({5, 7}, {1, 1, 2}), x}, {-1}, options)[0];
  EXPECT_THAT(values_of<float>(dx), ElementsAre(0, -5, 0, -7));

  EXPECT_THAT(error_of([&] { kernel({x}, {1}); }), HasSubstr("kernel_size"));
  EXPECT_THAT(error_of([&] { kernel({x}, {1}, {.attributes = {{"size", 2}}}); }),
              HasSubstr("has no attribute 'size'; it takes adaptive, ceil_mode"));
  EXPECT_THAT(error_of([&] { kernel({x}, {1}, {.attributes = {{"kernel_size", 1.5}}}); }),
              HasSubstr("cannot hold 1.5"));
}

TEST_P(NodeFusion, ANewSizeCompilesNothing) {
  const Kernel kernel = fuse([](Value x) { return pooled(x); });
  kernel.prepare({{DType::f32, {2, 3, 64, 64}, {}, device()}});
  const int64_t before = detail::compile_count();
  for (const int extent : {80, 96, 224})
    kernel.prepare({{DType::f32, {5, 7, extent, extent}, {}, device()}});
  EXPECT_EQ(detail::compile_count(), before);
}

std::string file_with(std::string_view statement) {
  return fmt::format(
      "tiledag 1\ngraph \"g\"\ninput 0 \"x\" f32\n  %0: f32 = input 0\n  %1: {}\noutput 0 \"y\" "
      "%1\nend\n",
      statement);
}

TEST(NodeInAFile, IsReadAsItIsWritten) {
  for (const char* statement :
       {"i32 = node max_pool.index %0 spatial_rank=[2] stride=[] padding=[0,1] index_bits=[32]",
        "f32 = attribute %0 \"tau\""}) {
    EXPECT_EQ(print_graph(detail::parse_graph(file_with(statement), "g.tdg")),
              file_with(statement));
  }
}

TEST(NodeInAFile, IsChecked) {
  const auto refusal = [](std::string_view statement) {
    return error_of([&] {
      Kernel(Graph(detail::parse_graph(file_with(statement), "g.tdg")))
          .plan({{DType::f32, {1, 4, 4}}});
    });
  };
  EXPECT_THAT(refusal("f32 = node min_pool.out %0"),
              HasSubstr("g.tdg:5: expected a hand-written node"));
  EXPECT_THAT(refusal("f32 = node max_pool.out index_bits=[32]"), HasSubstr("but was given 0"));
  EXPECT_THAT(refusal("f32 = node max_pool.index %0 index_bits=[32]"),
              HasSubstr("index is i32, not f32"));
  EXPECT_THAT(refusal("f32 = node max_pool.out %0 size=[2]"),
              HasSubstr("expected an attribute of max_pool"));
  EXPECT_THAT(refusal("f32 = node max_pool.out %0 index_bits=[32] spatial_rank=[7]"),
              HasSubstr("2 or 3"));
}

}  // namespace
}  // namespace tiledag::test
