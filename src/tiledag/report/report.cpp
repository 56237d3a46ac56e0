#include <tiledag/report/report.h>

#include <fmt/format.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/base/float_environment.h>
#include <tiledag/build_config.h>
#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/ir/origins.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/report/graph_picture.h>
#include <tiledag/report/markup.h>
#include <tiledag/report/passes.h>
#include <tiledag/runtime/call/plan_report.h>

namespace tiledag {
namespace detail::report {
namespace {

struct StageNames {
  std::string_view id;
  std::string_view title;
};

StageNames names_of(Stage stage) {
  constexpr StageNames kNames[] = {{"llvm", "LLVM IR"},
                                   {"assembly", "Assembly"},
                                   {"cuda", "CUDA"},
                                   {"ptx", "PTX"},
                                   {"sass", "SASS"}};
  return kNames[static_cast<int>(stage) - static_cast<int>(Stage::llvm)];
}

std::string_view id_of(const Side& side) { return side.is_gpu ? "gpu" : "cpu"; }

std::string note_html(const std::string& note) {
  return note.empty() ? "" : fmt::format(R"(<p class="note">{}</p>)", escaped(note));
}

std::string listing_html(const Listing& listing) {
  std::string html = note_html(listing.note) + "<pre>";
  for (const Listing::Line& line : listing.lines) {
    const size_t start = line.text.find_first_not_of(" \t");
    const bool is_quiet =
        start != std::string::npos &&
        (std::string_view(".;#!").find(line.text[start]) != std::string_view::npos ||
         line.text.compare(start, 2, "//") == 0);
    html += line.origin >= 0 ? fmt::format(R"(<span data-n="{}">)", line.origin)
            : is_quiet       ? R"(<span class="quiet">)"
                             : "<span>";
    html.append(escaped(line.text)).append("\n</span>");
  }
  return html + "</pre>";
}

std::string code_html(const std::vector<Side>& sides) {
  std::string tabs;
  std::string listings;
  for (const Side& side : sides) {
    for (size_t place = 0; place < side.stages.size(); ++place) {
      const StageNames names = names_of(side.stages[place]);
      tabs += fmt::format(R"(<button data-stage="{}" data-side="{}">{}<b></b></button>)", names.id,
                          id_of(side), names.title);
      listings += fmt::format(R"(<div class="listing" id="{}">{})", names.id, note_html(side.note));
      for (size_t i = 0; i < side.steps.size(); ++i) {
        if (side.steps.size() > 1) {
          listings += fmt::format("<h2>Kernel {} of {}: {}</h2>", i + 1, side.steps.size(),
                                  escaped(side.steps[i].plan.schedule));
        }
        listings += listing_html(side.steps[i].listings[place]);
      }
      listings += "</div>\n";
    }
  }
  return fmt::format(
      R"(<section><div class="bar">{}</div><div class="pane" id="code">{}</div></section>)", tabs,
      listings);
}

std::string step_html(const StepReport& step, size_t number, size_t count) {
  std::string details;
  for (const auto& [name, value] : step.plan.details)
    details += fmt::format("<tr><th>{}<td>{}", escaped(name), escaped(value));
  const auto titled = [](std::string_view title, const std::string& figure) {
    return figure.empty() ? "" : fmt::format("<h3>{}</h3>{}", title, figure);
  };
  return fmt::format(
      "<article><h2>Schedule: {}<small>kernel {} of {}</small></h2><p>Why: {}.</p>"
      "<table>{}</table>{}{}</article>\n",
      escaped(step.plan.schedule), number + 1, count, escaped(step.plan.reason), details,
      titled("Tiles", step.tiles), titled("Roofline, modelled", step.roofline));
}

std::string plans_html(const FlatGraph& graph, const std::vector<Side>& sides) {
  std::string tabs;
  std::string plans;
  for (const Side& side : sides) {
    tabs += fmt::format(R"(<button data-opens="{}" data-side="{}">{}</button>)",
                        names_of(side.stages[0]).id, id_of(side), escaped(side.name));
    plans += fmt::format(R"(<div class="plan" id="{}">{})", id_of(side), note_html(side.note));
    for (size_t i = 0; i < side.steps.size(); ++i)
      plans += step_html(side.steps[i], i, side.steps.size());
    plans += (side.steps.empty() ? "" : passes_html(graph, side)) + "</div>\n";
  }
  return fmt::format(R"(<section><div class="bar">{}</div><div class="pane">{}</div></section>)",
                     tabs, plans);
}

std::string graph_html(const FlatGraph& graph, const ShapedGraph& shaped,
                       const std::vector<Side>& sides) {
  NodeNotes notes = {{}, removed_nodes(graph, sides[sides[0].steps.empty() ? 1 : 0])};
  // The nodes that fill or reshape a value have its origin too, but another primitive.
  for (NodeId id = 0; id < shaped.graph.size(); ++id) {
    const Node& node = shaped.graph[id];
    if (node.origin < 0) continue;
    const Op written = graph[node.origin].op;
    // Of the several nodes that stand for one of these, the last has its shape.
    if (node.op == written || written == Op::sum_to || written == Op::cat || written == Op::fold)
      notes.shapes[node.origin] = shaped.shapes[id];
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    notes.shapes[output_origin(i)] = shaped.shapes[shaped.graph.outputs[i].value];
  return fmt::format(
      R"(<section><div class="bar"><span>{} as written</span>)"
      R"(<button data-zoom-by="0.8" aria-label="Zoom out">&minus;</button>)"
      R"(<button data-zoom-by="1.25" aria-label="Zoom in">+</button><button data-zoom-by="fit">Fit</button>)"
      R"(</div><div class="pane" id="graph">{}</div><div id="chosen">Choose a node to mark its lines, )"
      R"(or a line to find its node. Dashed nodes need no code.</div></section>)",
      counted(std::ranges::count(needed_nodes(graph), true), "node"), graph_picture(graph, notes));
}

std::string page(const KernelState& kernel, const CallSpec& call, const Target& target) {
  const Backend& first = backend_for(target, device_of(call));
  const PlannedCall planned = plan_call(kernel, call, first);
  const FlatGraph graph = without_gradient_rules(planned.graph.flat());
  const std::vector<Side> sides = {side_of(kernel, call,
                                           first.is_gpu()        ? first.name()
                                           : target.name.empty() ? "cpu"
                                                                 : target.name),
                                   side_of(kernel, call, first.is_gpu() ? "cpu" : "sm_90")};

  return fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head>
<body><header><h1>{0}</h1><code title="{2}">{2}</code><span>tiledag {3}</span></header>
<main>{4}
{5}
{6}</main>
<script>{7}</script></body></html>
)",
      escaped(graph.name), kPageStyle,
      escaped(describe_operands(graph, call.inputs, planned.outputs)), kVersion,
      graph_html(graph, infer_shapes(planned.graph.flat(), call.shapes(planned.graph.flat())),
                 sides),
      code_html(sides), plans_html(graph, sides), kPageScript);
}

}  // namespace
}  // namespace detail::report

std::string html_report(const Kernel& kernel, const SpecList& inputs, const Target& target,
                        const CallOptions& options) try {
  const detail::DefaultFloatEnvironment environment;
  return detail::report::page(kernel.state(), detail::described_call(inputs, options), target);
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

std::string to_svg(const Graph& graph) try {
  const detail::DefaultFloatEnvironment environment;
  return detail::report::graph_picture(detail::report::without_gradient_rules(graph.flat()), {});
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

}  // namespace tiledag
