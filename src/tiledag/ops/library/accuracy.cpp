#include <tiledag/nodes/accuracy/node.h>
#include <tiledag/nodes/dag_nodes.h>
#include <tiledag/ops/framework/define.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {
namespace ranking {
namespace {

/// ratio, which is to be rounded to `dtype`, correct and total.
std::vector<Value> judge(const NodeDefinition& node, const Value& rows, const Value& label,
                         NodeAttributes attributes, DType dtype) {
  Builder& builder = builder_of({rows, label});
  if (label.dtype() != DType::i32 && label.dtype() != DType::i64)
    fail("accuracy: label must be i32 or i64, but is {}", name_of(label.dtype()));
  const Value operands[] = {computed_as(builder, rows, is_float(rows.dtype()) ? dtype : DType::i64),
                            computed_as(builder, label, DType::i64)};
  const std::vector<Value> counts = apply_node(node, std::move(attributes), operands);
  for (const Value& count : counts) builder.ranks().declare(ValueAccess::node(builder, count), 0);
  const Value ratio = computed_as(counts[0], dtype) / computed_as(max(counts[1], 1), dtype);
  return {shown_as(ratio, dtype), counts[0], counts[1]};
}

}  // namespace
}  // namespace ranking

std::vector<Value> accuracy_of_dag(std::span<const Value> operands) {
  return ranking::judge(accuracy_node(), operands[0], operands[1], {std::nullopt, std::nullopt},
                        operands[0].dtype());
}

TILEDAG_OPERATOR(accuracy) {
  return {.summary =
              "The share of the rows of `[N,C]` scores whose label is among their k best.\n"
              "The lower index wins a tie, and NaN is the largest. A label outside `[0, C)` is an "
              "error, for which a CUDA call waits unless it is captured; with `check=False` its "
              "row is wrong instead.",
          .dtypes = kWideFloats,
          .formula =
              [](const Value& scores, const Value& label, int64_t k, bool check) {
                return ranking::judge(accuracy_node(), scores, label,
                                      {Dims{check ? 1 : 0}, Dims{k}}, scores.dtype());
              },
          .example = "scores=9x7 label=i64:9 k=2 check=False"};
}

TILEDAG_OPERATOR(accuracy_from_topk) {
  return {.summary =
              "The share of the rows of `[N,k]` indices that hold their label.\n"
              "`dtype` is the ratio's. A negative label is an error, unless `check=False`.",
          .dtypes = std::span(kIntegers).subspan<2, 2>(),
          .formula =
              [](const Value& indices, const Value& label, DType dtype, bool check) {
                require_dtype("dtype", dtype, kWideFloats);
                return ranking::judge(accuracy_from_topk_node(), indices, label,
                                      {Dims{check ? 1 : 0}}, dtype);
              },
          .example = "indices=i64:9x3 label=i64:9 check=False"};
}

}  // namespace tiledag::detail
