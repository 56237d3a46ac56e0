#include <tiledag/report/graph_picture.h>

#include <algorithm>

#include <fmt/format.h>

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/ir/node_use.h>
#include <tiledag/dag/ir/origins.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/axis_set.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/dag/text/graph_text.h>
#include <tiledag/report/graph_layout.h>
#include <tiledag/report/markup.h>

namespace tiledag::detail::report {
namespace {

constexpr double kBoxHeight = 36;
constexpr double kLayerHeight = 62;
constexpr double kMargin = 12;
constexpr size_t kLongestLabel = 28;

constexpr std::string_view kGraphStyle = R"css(<style>
.tiledag-graph { background: #fff; font-family: ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
.tiledag-graph text { text-anchor: middle; font-size: 12px; fill: #1c2430; white-space: pre; }
.tiledag-graph text.type { font-size: 10px; fill: #5a6676; }
.tiledag-graph path { fill: none; stroke: #98a3b3; stroke-width: 1.2; }
.tiledag-graph path.far { opacity: .25; }
.tiledag-graph rect { fill: #f3f5f8; stroke: #a9b3c1; }
.tiledag-graph .input rect { fill: #e0edff; stroke: #6c9be0; }
.tiledag-graph .output rect { fill: #dcf5e4; stroke: #58ad78; }
.tiledag-graph .number rect { fill: #fff; stroke: #c9d0da; }
.tiledag-graph .cast rect { fill: #fbf3e2; stroke: #d3b671; }
.tiledag-graph .math rect { fill: #efe7fc; stroke: #a288d8; }
.tiledag-graph .axes rect { fill: #fde7ea; stroke: #dc8a97; }
.tiledag-graph .removed rect { fill: #fff; stroke-dasharray: 4 3; }
.tiledag-graph .removed text { fill: #7d8897; }
</style>)css";

struct Caption {
  NodeId origin;
  std::string_view kind;
  std::string label;
  std::string type;
};

std::string_view kind_of(const Node& node) {
  if (node.op == Op::input) return "input";
  if (node.args.size() == 0) return "number";
  if (node.op == Op::cast || node.op == Op::wrap_cast || node.op == Op::bitcast) return "cast";
  if (is_math(node.op)) return "math";
  return primitive(node.op).shape_rule == ShapeRule::elementwise ? "plain" : "axes";
}

std::string shortened(const std::string& text) {
  if (text.size() <= kLongestLabel) return text;
  size_t end = kLongestLabel - 1;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;
  return text.substr(0, end) + "…";
}

class GraphPainter {
 public:
  GraphPainter(const FlatGraph& graph, const NodeNotes& notes) : graph_(graph), notes_(notes) {
    // Each use of a constant has a box of its own, which saves a long line.
    std::vector<size_t> box_of(graph.nodes.size());
    const auto source = [&](NodeId id) {
      return graph[id].op == Op::constant ? add_node(id, {}) : box_of[id];
    };
    const std::vector<bool> needed = needed_nodes(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op == Op::constant || !needed[id]) continue;
      std::vector<size_t> sources;
      for (const NodeId arg : graph[id].args) sources.push_back(source(arg));
      box_of[id] = add_node(id, std::move(sources));
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const GraphOutput& output = graph.outputs[i];
      add({output_origin(i), "output", output.name,
           type_of(output_origin(i), graph[output.value].dtype)},
          {source(output.value)});
    }
  }

  std::string paint() && {
    const double width = lay_out(boxes_) + 2 * kMargin;
    const double height =
        top_of(std::ranges::max_element(boxes_, {}, &Box::layer)->layer) + kBoxHeight + 2 * kMargin;
    svg_ = fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" class="tiledag-graph" width="{0:.0f}" height="{1:.0f}" )"
        R"(viewBox="{2} {2} {0:.0f} {1:.0f}" aria-label="The graph of {3}">{4})",
        width, height, -kMargin, escaped(graph_.name), kGraphStyle);
    for (size_t i = 0; i < boxes_.size(); ++i) paint_lines(i);
    for (size_t i = 0; i < boxes_.size(); ++i) paint_box(boxes_[i], captions_[i]);
    return svg_ + "</svg>";
  }

 private:
  static double top_of(int layer) { return layer * kLayerHeight; }

  std::string type_of(NodeId origin, DType dtype) const {
    const auto shape = notes_.shapes.find(origin);
    return shape == notes_.shapes.end() || shape->second.empty()
               ? std::string(name_of(dtype))
               : describe_tensor(dtype, shape->second);
  }

  size_t add_node(NodeId id, std::vector<size_t> sources) {
    const Node& node = graph_[id];
    return add({id, kind_of(node), node_label(graph_, node), type_of(id, node.dtype)},
               std::move(sources));
  }

  size_t add(Caption caption, std::vector<size_t> sources) {
    const auto length = [](const std::string& text) {
      return static_cast<double>(std::min(text.size(), kLongestLabel));
    };
    boxes_.push_back({std::max(7.3 * length(caption.label), 6.1 * length(caption.type)) + 18,
                      std::move(sources)});
    captions_.push_back(std::move(caption));
    return boxes_.size() - 1;
  }

  /// From the bottom of one layer to the top of a lower one.
  static std::string curve(double from, int from_layer, double to, int to_layer) {
    const double middle = (top_of(from_layer) + kBoxHeight + top_of(to_layer)) / 2;
    return fmt::format("C{0:.0f} {1} {2:.0f} {1} {2:.0f} {3}", from, middle, to, top_of(to_layer));
  }

  static double x_at(const Box& box, int layer) {
    return layer == box.layer ? box.x : box.lane[layer - box.layer - 1];
  }

  void paint_line(size_t from, std::string_view kind, int layer, const std::string& rest) {
    svg_ += fmt::format(R"(<path{} data-n="{}" d="M{:.0f} {}{}"/>)", kind, captions_[from].origin,
                        x_at(boxes_[from], layer), top_of(layer) + kBoxHeight, rest);
  }

  void paint_lines(size_t number) {
    const Box& box = boxes_[number];
    std::string lane;
    for (int layer = box.layer; layer < box.layer + std::ssize(box.lane); ++layer) {
      lane += fmt::format("{}v{}", curve(x_at(box, layer), layer, x_at(box, layer + 1), layer + 1),
                          kBoxHeight);
    }
    if (!lane.empty()) paint_line(number, "", box.layer, lane);
    for (size_t port = 0; port < box.sources.size(); ++port) {
      const Box& source = boxes_[box.sources[port]];
      const bool is_far = box.layer - source.layer - 1 > std::ssize(source.lane);
      const int layer = is_far ? source.layer : box.layer - 1;
      paint_line(box.sources[port], is_far ? R"( class="far")" : "", layer,
                 curve(x_at(source, layer), layer, box.x + box.port(port), box.layer));
    }
  }

  void paint_box(const Box& box, const Caption& caption) {
    svg_ += fmt::format(
        R"svg(<g class="node {}{}" data-n="{}" transform="translate({:.0f} {})"><title>{}</title>)svg"
        R"(<rect x="{:.0f}" width="{:.0f}" height="{}" rx="7"/><text y="16">{}</text>)"
        R"(<text y="29" class="type">{}</text></g>)"
        "\n",
        caption.kind, notes_.removed.contains(caption.origin) ? " removed" : "", caption.origin,
        box.x, top_of(box.layer), escaped(caption.label + ": " + caption.type), -box.width / 2,
        box.width, kBoxHeight, escaped(shortened(caption.label)), escaped(shortened(caption.type)));
  }

  const FlatGraph& graph_;
  const NodeNotes& notes_;
  std::vector<Box> boxes_;
  std::vector<Caption> captions_;
  std::string svg_;
};

}  // namespace

FlatGraph without_gradient_rules(FlatGraph graph) {
  const auto bypass = [&](NodeId& id) {
    const Op op = graph[id].op;
    if (op == Op::detach || op == Op::with_slope || op == Op::check_extent ||
        op == Op::check_within)
      id = graph[id].args[0];
  };
  for (Node& node : graph.nodes) std::ranges::for_each(node.args, bypass);
  for (GraphOutput& output : graph.outputs) bypass(output.value);
  return graph;
}

std::string node_label(const FlatGraph& graph, const Node& node) {
  if (node.op == Op::input) return graph.inputs[node.immediate].name;
  if (node.op == Op::var) return graph.vars[node.immediate].name;
  if (node.op == Op::constant) return format_element(node.immediate, node.dtype);
  if (node.op == Op::attribute) return attribute_name(node);
  if (node.op == Op::node) {
    const NodeDefinition::Signature& signature = node_use(node).definition->signature;
    return signature.results.size() == 1
               ? std::string(signature.name)
               : fmt::format("{}.{}", signature.name, result_row(node).name);
  }
  const Primitive& row = primitive(node.op);
  std::string label(row.name);
  const bool shows_mode = row.mode_kind == ModeKind::compare || node.op == Op::round ||
                          (row.mode_kind == ModeKind::round && node.mode != Round::RINT);
  if (shows_mode) label.append(".").append(mode_names(row.mode_kind)[node.mode]);
  if (takes_axes(row.shape_rule) && node.immediate != 0)
    label += " " + to_string(AxisSet{node.immediate}.axes());
  return label;
}

std::string graph_picture(const FlatGraph& graph, const NodeNotes& notes) {
  return GraphPainter(graph, notes).paint();
}

}  // namespace tiledag::detail::report
