#include <tiledag/ops/registry.h>

#include <gtest/gtest.h>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/ops/framework/settings.h>

namespace tiledag::detail {
namespace {

TEST(Registry, FindsEachOperatorByItsName) {
  ASSERT_FALSE(library_operators().empty());
  for (const Operator* op : library_operators()) {
    EXPECT_EQ(find_operator(op->signature().name), op);
  }
  EXPECT_EQ(find_operator("threshold_grad"), nullptr);
  EXPECT_EQ(find_operator("~"), nullptr);
}

TEST(Registry, EachOperatorTakesItsExampleInEachOfItsDTypes) {
  for (const Operator* op : library_operators()) {
    EXPECT_FALSE(op->definition().summary.empty()) << op->signature().name;
    for (const DType dtype : op->definition().dtypes) {
      if (dtype == DType::boolean) continue;  // some take one only beside a number
      SCOPED_TRACE(prototype(op->signature()) + " of " + std::string(name_of(dtype)));
      const Example example = example_of(*op, dtype, {4, 6});
      const BoundCall call = op->bind(example.arguments());
      const FlatGraph& graph = call.variant->graph.flat();
      EXPECT_EQ(graph.name, op->signature().name);
      EXPECT_EQ(graph.inputs.size(), example.inputs.size());
      EXPECT_EQ(graph.vars.size(), call.vars.size());
    }
  }
}

}  // namespace
}  // namespace tiledag::detail
