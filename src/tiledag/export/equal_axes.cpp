#include <tiledag/export/equal_axes.h>

#include <algorithm>
#include <map>

#include <tiledag/base/error.h>

namespace tiledag::detail::exporting {
namespace {

class SizeFinder {
 public:
  SizeFinder(const FlatGraph& graph, CallShapes example)
      : graph_(graph), example_(std::move(example)), small_(example_) {
    const bool reads_a_tensor =
        std::ranges::count(graph.inputs, InputKind::tensor, &GraphInput::kind) > 0;
    std::map<int64_t, int64_t> stand_ins = {{1, 1}};
    for (size_t input = 0; input < graph.inputs.size(); ++input) {
      const InputKind kind = graph.inputs[input].kind;
      if (kind == InputKind::scalar || (kind == InputKind::ignored && reads_a_tensor)) continue;
      for (size_t axis = 0; axis < small_.inputs[input].size(); ++axis) {
        int64_t& extent = small_.inputs[input][axis];
        extent = stand_ins.try_emplace(extent, kFirstStandIn + stand_ins.size()).first->second;
        axes_.push_back({input, axis});
      }
    }
  }

  std::vector<AxisGroup> groups() {
    // The trials below set other axes to 1, which a demand for equal shapes would always refuse.
    FlatGraph lenient = graph_;
    for (Node& node : lenient.nodes) {
      if (node.op == Op::check_shape) node.op = Op::sum_to;
    }
    // An extent of 1 that is broadcast against another stays 1.
    std::erase_if(axes_, [&](InputAxis axis) {
      return example_of(axis) == 1 && !accepts(graph_, with_extent(small_, {axis}, 2));
    });
    std::vector<AxisGroup> groups;
    const bool has_node = std::ranges::count(graph_.nodes, Op::node, &Node::op) > 0;
    for (const InputAxis axis : axes_) {
      AxisGroup equals;
      std::ranges::copy_if(axes_, std::back_inserter(equals),
                           [&](InputAxis other) { return example_of(other) == example_of(axis); });
      if (has_node && example_of(axis) != 1) {
        const auto is_grouped = [&](InputAxis other) {
          return std::ranges::any_of(
              groups, [&](const AxisGroup& group) { return std::ranges::count(group, other) > 0; });
        };
        if (is_grouped(axis)) continue;
        std::erase_if(equals, is_grouped);
        groups.push_back(fewest_with_first(equals));
        continue;
      }
      const CallShapes alone = with_extent(with_extent(small_, equals, 1), {axis}, 2);
      AxisGroup* joined = nullptr;
      for (AxisGroup& group : groups) {
        if (group.empty() || example_of(group[0]) != example_of(axis) ||
            accepts(lenient, with_extent(alone, group, 3)))
          continue;
        if (joined == nullptr) {
          joined = &group;
        } else {
          joined->insert(joined->end(), group.begin(), group.end());
          group.clear();
        }
      }
      (joined != nullptr ? *joined : groups.emplace_back()).push_back(axis);
    }
    std::erase_if(groups, [](const AxisGroup& group) { return group.empty(); });
    return groups;
  }

 private:
  static constexpr int64_t kFirstStandIn = 4;

  int64_t example_of(InputAxis axis) const { return example_.inputs[axis.input][axis.axis]; }

  /// The fewest of these axes, the first among them, that may have another extent than the rest.
  /// A node's axes need not broadcast, so this cannot be asked of two at a time.
  AxisGroup fewest_with_first(const AxisGroup& axes) const {
    constexpr int kMostTrials = 4096;
    int trials = 0;
    for (size_t count = 1; count < axes.size(); ++count) {
      std::vector<char> is_chosen(axes.size());
      std::fill_n(is_chosen.begin(), count, 1);
      do {
        if (++trials > kMostTrials) return axes;
        AxisGroup chosen;
        for (size_t i = 0; i < axes.size(); ++i) {
          if (is_chosen[i] != 0) chosen.push_back(axes[i]);
        }
        if (accepts(graph_, with_extent(small_, chosen, 3))) return chosen;
      } while (std::prev_permutation(is_chosen.begin() + 1, is_chosen.end()));
    }
    return axes;
  }

  const FlatGraph& graph_;
  CallShapes example_;
  CallShapes small_;
  AxisGroup axes_;
};

}  // namespace

std::vector<AxisGroup> equal_axes(const FlatGraph& graph, const CallShapes& example) {
  return SizeFinder(graph, example).groups();
}

CallShapes with_extent(CallShapes call, const AxisGroup& axes, int64_t extent) {
  for (const InputAxis axis : axes) call.inputs[axis.input][axis.axis] = extent;
  return call;
}

bool accepts(const FlatGraph& graph, const CallShapes& call) {
  try {
    infer_shapes(graph, call);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tiledag::detail::exporting
