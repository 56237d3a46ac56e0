// The parts of the library's operators that the back end of torch.compile needs by themselves,
// since PyTorch's graphs save a norm's statistics, and call a gradient by name.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/ops/library/statistics.h>
#include <tiledag/python/interop.h>

namespace tiledag::python {
namespace {

using detail::Moments;
using AxisList = std::vector<int64_t>;

Dims dims_of(const AxisList& axes) {
  Dims dims;
  for (const int64_t axis : axes) dims.push_back(axis);
  return dims;
}

/// The slope that an operator gave its own result, with `with_slope`.
Value own_slope(const Value& result) {
  detail::Builder& builder = detail::builder_of({result});
  const detail::Node node = builder.node(detail::ValueAccess::node(builder, result));
  if (node.op != detail::Op::with_slope) throw Error("the operator has no slope of its own");
  return value_of(builder, node.args[2]);
}

}  // namespace

void bind_formulas(nb::module_& module) {
  nb::class_<Moments>(module, "Moments")
      .def("__init__",
           [](Moments* place, const Value& x, const AxisList& axes, bool has_whole_range) {
             new (place) Moments(x, dims_of(axes),
                                 has_whole_range ? Moments::Range::whole : Moments::Range::usual);
           })
      .def("mean", &Moments::mean)
      .def("variance", [](const Moments& self, double lost) { return self.variance(lost); })
      .def("deviation", [](const Moments& self, double lost) { return self.deviation(lost); })
      .def("inverse_deviation",
           [](const Moments& self, double eps) { return self.inverse_deviation(eps); })
      .def("standardised", [](const Moments& self, double eps) { return self.standardised(eps); });
  module.def(
      "inverse_root_mean_square",
      [](const Value& x, const AxisList& axes, std::optional<double> eps) {
        return detail::inverse_root_mean_square(x, dims_of(axes), eps);
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def("softmax_along", [](const Value& x, const AxisList& axes) {
    return detail::softmax_along(x, dims_of(axes));
  });
  module.def("log_softmax_along", [](const Value& x, const AxisList& axes) {
    return detail::log_softmax_along(x, dims_of(axes));
  });
  module.def("own_slope", own_slope);
}

}  // namespace tiledag::python
