// Views in DAG types.

#include "support.h"

namespace tiledag::test {
namespace view_nodes {

using detail::Problem;

template <int kIndex, class T = float>
using Load = Bind<Vec::CopyIn<T>, Placeholder::In<kIndex, T>>;
template <int kIndex, class Result, class T = float>
using Store = Bind<Vec::CopyOut<T>, Placeholder::Out<kIndex, T>, Result>;

using X = Load<0>;
using Seven = MAKE_CONST(int, 7);

class ViewNodes : public OnEachDevice {
 protected:
  template <class... Results>
  static std::vector<std::string> results_of(const std::vector<Tensor>& inputs,
                                             const CallOptions& options = {}) {
    const Kernel kernel = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      return compile<DAGSch<Elems<Store<kIndex, Results>...>>>();
    }(std::make_integer_sequence<int, sizeof...(Results)>());
    std::vector<std::string> texts;
    for (const Tensor& result : kernel(inputs, {}, options)) texts.push_back(shown(result));
    return texts;
  }
};

TEST_P(ViewNodes, EachGivesItsFunctionsElements) {
  EXPECT_THAT(
      (results_of<Bind<Vec::Slice<float, -1, 1>, X>,
                  Bind<Vec::Slice<float, 1, -1, INT64_MIN, -2>, X>,
                  Bind<Vec::WithSlice<float, 0, 1>, X, Seven>, Bind<Vec::Transpose<float>, X>,
                  Bind<Vec::Reshape<float, 3, -1>, X>, Bind<Vec::Flip<float, 0>, X>,
                  Bind<Vec::Roll<float, 1, -1>, X>, Bind<Vec::Pad<float, 1, 1, 0>, X, Seven>,
                  Bind<Vec::PadEdges<float, 1, 0, 1, Padding::reflect>, X>,
                  Bind<Vec::Windows<float, 1, 2>, X>>({counting({2, 3}, device())})),
      testing::ElementsAre("[2,2] 2 3 5 6", "[2,2] 3 1 6 4", "[2,3] 1 2 3 7 7 7",
                           "[3,2] 1 4 2 5 3 6", "[3,2] 1 2 3 4 5 6", "[2,3] 4 5 6 1 2 3",
                           "[2,3] 2 3 1 5 6 4", "[2,4] 7 1 2 3 7 4 5 6", "[2,4] 1 2 3 2 4 5 6 5",
                           "[2,2,2] 1 2 2 3 4 5 5 6"));
}

struct Joined {
  static Value apply(const Value& a, const Value& b) { return cat({a, b}, 0); }
};

TEST_P(ViewNodes, AViewEndsTheCommonShape) {
  const std::vector inputs = {counting({2}, device()), counting({3}, device())};
  using Three = Bind<Vec::Cat<float, 0>, X, Load<1>, X>;
  EXPECT_THAT((results_of<Three, Bind<Vec::Neg<float>, X>>(inputs)),
              testing::ElementsAre("[7] 1 2 1 2 3 1 2", "[2] -1 -2"));
  EXPECT_EQ((results_of<Bind<Joined, X, Load<1>>>(inputs)[0]), "[5] 1 2 1 2 3");
}

TEST_P(ViewNodes, AReductionTakesTheCallsAxesAfterAView) {
  using Sums = Bind<Vec::ReduceSumOp<float>, Bind<Vec::Windows<float, 0, 3>, X>>;
  EXPECT_EQ(results_of<Sums>({counting({5}, device())}, {.axes = {-1}})[0], "[3] 6 9 12");
}

TEST_P(ViewNodes, PackedMasksAreViewedByTheirBits) {
  using Bits = Bind<Vec::CopyIn<uint8_t>, Placeholder::In1<uint1_t>>;
  using Large = Bind<Vec::Compare<uint8_t, float, Cmp::GT>, X, Seven>;
  using Chosen = Bind<Vec::Select<uint8_t, float, 1>, Bind<Vec::Flip<uint8_t, 0>, Bits>, X, Seven>;
  using Both = Bind<Vec::Cat<uint8_t, 0>, Bind<Vec::Slice<uint8_t, 0, 7>, Bits>, Large>;
  const Kernel kernel = compile<DAGSch<
      Elems<Store<0, Chosen>, Bind<Vec::CopyOut<uint8_t>, Placeholder::Out1<uint1_t>, Both>>>>();
  // The elements 0, 1 and 9 are set.
  const std::vector<Tensor> results = kernel({counting({10}, device()), tensor<uint8_t>({3, 2})});
  EXPECT_EQ(shown(results[0]), "[10] 1 7 7 7 7 7 7 7 9 10");
  EXPECT_EQ(shown(results[1]), "[2] 4 28");
}

TEST_P(ViewNodes, IotaHasTheShapeOfInputsThatOnlyViewsRead) {
  using Y = Bind<Vec::Mul<float>, Bind<Vec::Flip<float, 0>, X>, Bind<Vec::Iota<float>>>;
  using Forward = DAGSch<Elems<Store<0, Bind<Vec::Slice<float, 0, 1>, Y>>>>;
  const Tensor x = counting({4}, device());
  EXPECT_EQ(shown(compile<Forward>()({x})[0]), "[3] 3 4 3");
  EXPECT_EQ(shown(compile<Grad<Forward>>()({counting({3}, device()), x})[0]), "[4] 9 4 1 0");
}

TEST_P(ViewNodes, GradDerivesThem) {
  using Forward = DAGSch<Elems<Store<0, Bind<Vec::Windows<float, 0, 2>, X>>>>;
  const Kernel backward = compile<Grad<Forward>>();
  EXPECT_EQ(shown(backward({counting({2, 2}, device()), counting({3}, device())})[0]), "[3] 1 5 4");
}

TILEDAG_ON_EACH_DEVICE(ViewNodes);

template <class... Parts>
constexpr Problem kProblemOf = detail::DefinitionOf<Bind<Parts...>>::kTyping.problem;

TEST(ViewNodeTypes, EachFaultHasItsOwnMessage) {
  using Mask = Bind<Vec::Compare<uint8_t, float, Cmp::GT>, X, Seven>;
  EXPECT_EQ((kProblemOf<Vec::Flip<double, 0>, X>), Problem::operand_type);
  EXPECT_EQ((kProblemOf<Vec::Cat<float, 0>, X, Load<1, int>>), Problem::operand_type);
  EXPECT_EQ((kProblemOf<Vec::Flip<float, 0>, Mask>), Problem::mask_as_data);
  EXPECT_EQ((kProblemOf<Vec::Cat<float, 0>>), Problem::operand_count);
  EXPECT_EQ((kProblemOf<Vec::Pad<float, 0, 1, 1>, X>), Problem::operand_count);
  EXPECT_EQ((kProblemOf<Vec::Cat<float, 0>, X, Seven>), Problem::view_of_scalar);
  EXPECT_EQ((kProblemOf<Vec::WithSlice<float, 0, 1>, Seven, X>), Problem::view_of_scalar);
  EXPECT_EQ((kProblemOf<Vec::Transpose<float, 0, 16>, X>), Problem::view_axis);
  EXPECT_EQ((kProblemOf<Vec::Slice<float, 0, 0, 4, 0>, X>), Problem::view_size);
  EXPECT_EQ((kProblemOf<Vec::Reshape<float, -1, -1>, X>), Problem::view_size);
  EXPECT_EQ((kProblemOf<Vec::Windows<float, 0, 2, 0>, X>), Problem::view_size);
  EXPECT_EQ((kProblemOf<Vec::Reshape<float>, X>), Problem::none);
}

}  // namespace view_nodes
}  // namespace tiledag::test
