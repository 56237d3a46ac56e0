#include <tiledag/ops/registry.h>

#include <gtest/gtest.h>

#include <tiledag/dag/flat_graph.h>

namespace tiledag::detail {
namespace {

TEST(Registry, FindsEachOperatorByItsName) {
  ASSERT_FALSE(library_operators().empty());
  for (const Operator& op : library_operators()) {
    EXPECT_EQ(find_operator(op.signature().name), &op);
  }
  EXPECT_EQ(find_operator("threshold_grad"), nullptr);
  EXPECT_EQ(find_operator("~"), nullptr);
}

template <class Operand>
std::vector<std::string_view> names_of(const Operand& operands) {
  std::vector<std::string_view> names;
  names.reserve(operands.size());
  for (const auto& operand : operands) names.emplace_back(operand.name);
  return names;
}

TEST(Registry, EachGraphHasTheOperandsOfItsSignature) {
  for (const Operator& op : library_operators()) {
    const Signature& signature = op.signature();
    for (const DType dtype : signature.dtypes) {
      SCOPED_TRACE(prototype(signature) + " of " + std::string(name_of(dtype)));
      const Graph graph =
          op.kernel().graph(std::vector(signature.inputs.size(), TensorSpec(dtype, {2})));
      const FlatGraph& flat = graph.flat();
      EXPECT_EQ(flat.name, signature.name);
      EXPECT_EQ(comma_list(names_of(flat.inputs)), comma_list(signature.inputs));
      EXPECT_EQ(comma_list(names_of(flat.outputs)), comma_list(signature.outputs));
      EXPECT_EQ(names_of(flat.vars), names_of(signature.attributes));
    }
  }
}

}  // namespace
}  // namespace tiledag::detail
