#include <tiledag/nodes/matmul/contraction.h>

#include <algorithm>

#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail::gemm {
namespace {

Dims batch_axes_of(const Dims& shape) {
  Dims batch;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) batch.push_back(shape[axis]);
  return batch;
}

}  // namespace

std::pair<int, int> axes_of_y(Rule rule, const Dims& y) {
  const int last = static_cast<int>(y.size()) - 1;
  if (last == 0) return {0, -1};
  return rule == Rule::linear ? std::pair(last, last - 1) : std::pair(last - 1, last);
}

Form form_of(const NodeSite& site) {
  return {static_cast<Rule>(site.attributes[0][0]), static_cast<Role>(site.attributes[1][0])};
}

std::optional<Dims> product_shape(Rule rule, const Dims& x, const Dims& y) {
  const auto [depth, columns] = axes_of_y(rule, y);
  std::optional<Dims> shape = broadcast_shapes(batch_axes_of(x), batch_axes_of(y));
  if (!shape || x.back() != y[depth]) return std::nullopt;
  if (x.size() > 1) shape->push_back(x[x.size() - 2]);
  if (columns >= 0) shape->push_back(y[columns]);
  return shape;
}

Contraction contraction_of(const NodeSite& site) {
  const Form form = form_of(site);
  const Dims& x = site.shapes[form.result == Role::x ? 2 : 0];
  const Dims& y = site.shapes[form.result == Role::y ? 2 : 1];
  const Dims z = *product_shape(form.rule, x, y);
  const auto loop = [&](int64_t extent, int of_z, int of_x, int of_y) {
    const std::array<int, 3> by_role = {of_z, of_x, of_y};
    Loop made = {extent};
    for (int i = 0; i < 3; ++i) made.axes[i] = by_role[static_cast<int>(form.roles()[i])];
    return made;
  };

  const auto batch_rank = [](const Dims& shape) { return static_cast<int>(shape.size()) - 2; };
  const int batches = std::max({batch_rank(x), batch_rank(y), 0});
  Contraction contraction;
  for (int axis = 0; axis < batches; ++axis) {
    const auto own = [&](const Dims& shape) {
      const int aligned = axis - batches + batch_rank(shape);
      return aligned >= 0 && shape[aligned] != 1 ? aligned : -1;
    };
    if (z[axis] != 1) contraction.outer.push_back(loop(z[axis], axis, own(x), own(y)));
  }

  const auto [y_depth, y_columns] = axes_of_y(form.rule, y);
  const int x_rows = batch_rank(x);
  const Loop rows = x_rows < 0 ? Loop() : loop(x[x_rows], batches, x_rows, -1);
  const Loop columns =
      y_columns < 0 ? Loop() : loop(y[y_columns], static_cast<int>(z.size()) - 1, -1, y_columns);
  const Loop depth = loop(x.back(), -1, x_rows + 1, y_depth);
  contraction.m = form.result == Role::y ? depth : rows;
  contraction.n = form.result == Role::x ? depth : columns;
  contraction.k = form.result == Role::z ? depth : form.result == Role::x ? columns : rows;
  return contraction;
}

}  // namespace tiledag::detail::gemm
