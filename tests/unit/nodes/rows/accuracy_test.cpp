#include <tiledag/tiledag.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include <tiledag/runtime/call/kernel_state.h>

#include "arrays.h"
#include "support/cases/machines.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Accuracy : public OnEachDevice {
 protected:
  template <class Results>
  static Doubles numbers_of(const Results& results) {
    Doubles numbers;
    for (const Tensor& result : results) {
      EXPECT_TRUE(result.shape().empty());
      numbers.push_back(doubles_of(result)[0]);
    }
    return numbers;
  }

  /// For each place of one row, whether it is among the k best.
  static Doubles among_best(const std::vector<float>& row, int k) {
    Doubles found;
    for (int64_t label = 0; label < std::ssize(row); ++label) {
      const Tensor scores = tensor(row, {1, std::ssize(row)});
      found.push_back(numbers_of(ops::accuracy(scores, tensor<int64_t>({label}), k))[1]);
    }
    return found;
  }

  static Tensor four_rows() { return tensor<float>({1, 2, 3, 3, 2, 1, 1, 3, 2, 2, 1, 3}, {4, 3}); }
};
TILEDAG_ON_EACH_DEVICE(Accuracy);

TEST_P(Accuracy, GivesTheRatioTheCorrectRowsAndAllRows) {
  const Tensor labels = tensor<int64_t>({2, 1, 0, 0}, {4, 1});
  const auto results = ops::accuracy(four_rows(), labels);
  EXPECT_THAT(numbers_of(results), ElementsAre(0.25, 1, 4));
  EXPECT_EQ(results[1].dtype(), DType::i32);
  EXPECT_EQ(results[2].dtype(), DType::i32);
  EXPECT_THAT(numbers_of(ops::accuracy(four_rows(), labels, 2)), ElementsAre(0.75, 3, 4));
}

TEST_P(Accuracy, TheLowerIndexWinsATieAndNanIsTheLargest) {
  EXPECT_THAT(among_best({5, 5, 5}, 2), ElementsAre(1, 1, 0));
  EXPECT_THAT(among_best({-0.f, 0.f, -1}, 1), ElementsAre(1, 0, 0));
  EXPECT_THAT(among_best({INFINITY, NAN, -NAN}, 1), ElementsAre(0, 1, 0));
  EXPECT_THAT(among_best({INFINITY, NAN, -NAN}, 2), ElementsAre(0, 1, 1));
  EXPECT_THAT(among_best({-INFINITY, -INFINITY, -INFINITY}, 1), ElementsAre(1, 0, 0));
}

TEST(AccuracyInTheInterpreter, HasTheSameOrderAndErrors) {
  const auto correct = [](const auto& function, const Tensor& rows,
                          const std::vector<int64_t>& labels) {
    const std::vector<Tensor> inputs = {rows, tensor_of(labels, {labels.size(), 1})};
    const std::vector<detail::Elements> elements = {download(inputs[0]), download(inputs[1])};
    return detail::interpret(fuse(function).graph(inputs).flat(), elements)[0].bits[0];
  };
  const auto top_two = [](Value scores, Value label) { return ops::accuracy(scores, label, 2)[1]; };
  const auto among_two = [&](const std::vector<float>& row) {
    const Tensor scores = tensor_of(row, {1, 3});
    return std::array{correct(top_two, scores, {0}), correct(top_two, scores, {1}),
                      correct(top_two, scores, {2})};
  };
  EXPECT_THAT(among_two({-0.f, 0.f, -0.f}), ElementsAre(1, 1, 0));
  EXPECT_THAT(among_two({INFINITY, NAN, -NAN}), ElementsAre(0, 1, 1));
  EXPECT_THAT(among_two({NAN, NAN, NAN}), ElementsAre(1, 1, 0));
  EXPECT_THAT(among_two({-INFINITY, 1, -INFINITY}), ElementsAre(1, 1, 0));
  EXPECT_THAT(
      error_of([&] { correct(top_two, tensor_of<float>({1, 2, 3}, {1, 3}), {3}); }),
      HasSubstr("a label must be inside [0, 3) for scores f32[1,3], but that of row 0 is 3"));

  const auto listed = [](Value indices, Value label) {
    return ops::accuracy_from_topk(indices, label, DType::f32, /*check=*/false)[1];
  };
  EXPECT_EQ(correct(listed, tensor_of<int64_t>({4, 4, 1, 2, -1, 0}, {3, 2}), {4, 3, -1}), 1);
}

TEST_P(Accuracy, CountsPastTheRangeOfF16) {
  constexpr int64_t kRows = 70'000;
  std::vector<int32_t> labels(kRows);
  std::fill_n(labels.begin(), 1000, 1);
  const auto results =
      ops::accuracy(tensor(std::vector<float16_t>(2 * kRows, 0), {kRows, 2}), tensor(labels));
  EXPECT_EQ(results[0].dtype(), DType::f16);
  EXPECT_THAT(numbers_of(results), ElementsAre(2019 / 2048.0, 69'000, kRows));
}

TEST_P(Accuracy, NoRowsGiveZeros) {
  EXPECT_THAT(numbers_of(ops::accuracy(tensor<float>({}, {0, 3}), tensor<int64_t>({}))),
              ElementsAre(0, 0, 0));
}

TEST_P(Accuracy, ABadLabelIsAnErrorAndNothingIsWritten) {
  const Tensor ratio = tensor<float>({7}, {});
  const Tensor correct = tensor<int32_t>({7}, {});
  const Tensor total = tensor<int32_t>({7}, {});
  for (const int64_t bad : {int64_t{3}, int64_t{-1}, int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
    const Tensor labels = tensor<int64_t>({2, bad, 1, -5});
    EXPECT_EQ(error_of([&] { ops::accuracy.into(ratio, correct, total, four_rows(), labels); }),
              "accuracy: a label must be inside [0, 3) for scores f32[4,3], but that of row 1 is " +
                  std::to_string(bad));
    EXPECT_THAT(numbers_of(std::array{ratio, correct, total}), ElementsAre(7, 7, 7));
    EXPECT_THAT(numbers_of(ops::accuracy(four_rows(), labels, 3, /*check=*/false)),
                ElementsAre(0.5, 2, 4));
  }
}

TEST_P(Accuracy, RefusesABadKAndBadShapes) {
  const Tensor labels = tensor<int64_t>({0, 0, 0, 0});
  EXPECT_EQ(error_of([&] { ops::accuracy(four_rows(), labels, 4); }),
            "accuracy: k must be inside [1, 3] for scores f32[4,3], but is 4");
  EXPECT_THAT(error_of([&] { ops::accuracy(four_rows(), labels, 0); }), HasSubstr("but is 0"));
  EXPECT_THAT(error_of([&] { ops::accuracy(four_rows(), tensor<int32_t>({0, 0})); }),
              HasSubstr("label must be [4] or [4,1] for scores f32[4,3], but is i32[2]"));
  EXPECT_THAT(error_of([&] { ops::accuracy(tensor<float>({1, 2, 3, 4}), labels); }),
              HasSubstr("scores must be [N,C], but is f32[4]"));
  EXPECT_THAT(error_of([&] { ops::accuracy(four_rows(), tensor<float>({0, 0, 0, 0})); }),
              HasSubstr("label"));
}

TEST_P(Accuracy, FromTopkLooksForTheLabelAmongTheIndices) {
  const Tensor indices = tensor<int64_t>({4, 2, 0, 1, 9, 9}, {3, 2});
  const auto results = ops::accuracy_from_topk(indices, tensor<int32_t>({2, 3, 9}), DType::f64);
  EXPECT_THAT(numbers_of(results), ElementsAre(2.0 / 3, 2, 3));
  EXPECT_EQ(error_of([&] { ops::accuracy_from_topk(indices, tensor<int32_t>({2, 3, -9}), "f64"); }),
            "accuracy_from_topk: a label must be 0 or more, but that of row 2 is -9");
  EXPECT_THAT(error_of([&] { ops::accuracy_from_topk(indices, indices, DType::i32); }),
              HasSubstr("dtype must be one of f16, bf16, f32, f64, but is i32"));
}

struct PercentOfNegated {
  using Scores = Bind<Vec::Neg<float>, Bind<Vec::CopyIn<float>, Placeholder::In0<float>>>;
  using Labels = Bind<Vec::CopyIn<int32_t>, Placeholder::In1<int32_t>>;
  using Judged = Bind<Vec::Accuracy<float>, Scores, Labels>;
  using Hundred = MAKE_CONST(float, 100);
  using Percent = Bind<Vec::Muls<float>, Judged, Hundred>;
  using OpDag =
      DAGSch<Elems<Bind<Vec::CopyOut<float>, Placeholder::Out0<float>, Percent>,
                   Bind<Vec::CopyOut<int32_t>, Placeholder::Out1<int32_t>, Get<1, Judged>>>>;
};

TEST_P(Accuracy, IsOneStepWithTheNodesAroundItInADagType) {
  const Kernel kernel = compile<PercentOfNegated>();
  const std::vector inputs = {four_rows(), tensor<int32_t>({2, 1, 0, 0})};
  EXPECT_THAT(numbers_of(kernel(inputs)), ElementsAre(25, 1));
  EXPECT_THAT(numbers_of(kernel(inputs, {}, {.attributes = {{"k", 2}}})), ElementsAre(75, 3));
  EXPECT_EQ(kernel.plan(inputs).steps.size(), 1);
}

TEST_P(Accuracy, AgreesWithASortInEveryLayout) {
  for (int number = 0; number < case_count(device() == Device::cpu() ? 40 : 8); ++number) {
    Choices choices = test_choices(number);
    const DType dtype = kFloatDTypes[number % 4];
    const int64_t classes = choices.among({1, 2, 7, 8, 10, 40, 131, 1000});
    const int64_t rows = classes > 100 ? choices.among({1, 9, 24}) : choices.among({3, 64, 601});
    const int64_t k = 1 + choices.below(classes);
    const Doubles scores =
        rounded_to(dtype, random_values(choices, rows * classes, 2, choices.one_in(2)));
    Doubles labels;
    double correct = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t label = choices.one_in(20) ? choices.among<int64_t>({-1, classes, INT32_MAX})
                                               : choices.below(classes);
      labels.push_back(static_cast<double>(label));
      std::vector<int64_t> order(classes);
      std::iota(order.begin(), order.end(), 0);
      const double* score = &scores[row * classes];
      std::ranges::sort(order, {}, [&](int64_t i) {
        return std::pair(std::isnan(score[i]) ? -100 : -score[i], i);
      });
      correct += std::ranges::find(order, label) - order.begin() < k ? 1 : 0;
    }
    const GuardedTensor inputs[] = {
        placed_anyhow(choices, elements_of(scores, dtype, {rows, classes}), device()),
        placed_anyhow(choices,
                      elements_of(labels, choices.one_in(2) ? DType::i32 : DType::i64, {rows}),
                      device())};
    const Kernel kernel =
        on_machine(fuse([k](Value x, Value label) { return ops::accuracy(x, label, k, false); }),
                   device(), draw_machine(choices, 2));
    const double ratio = correct / static_cast<double>(rows);
    EXPECT_THAT(
        numbers_of(kernel({inputs[0].tensor(), inputs[1].tensor()})),
        ElementsAre(rounded_to(dtype, {dtype == DType::f64 ? ratio : static_cast<float>(ratio)})[0],
                    correct, rows))
        << "case " << number;
  }
}

}  // namespace
}  // namespace tiledag::test
