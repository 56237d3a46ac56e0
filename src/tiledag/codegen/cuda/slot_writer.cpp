#include <tiledag/codegen/cuda/slot_writer.h>

#include <algorithm>

#include <tiledag/codegen/cuda/expression.h>
#include <tiledag/codegen/cuda/formulas.h>
#include <tiledag/codegen/cuda/node_source.h>
#include <tiledag/tiling/gpu/plan_draft.h>

namespace tiledag::detail::gpu {
namespace {

constexpr std::string_view kInline = "__device__ __forceinline__";

std::string slot_type_name(std::string_view name) {
  std::string type = std::string(name) + "Slot";
  type[0] = static_cast<char>(type[0] - 'a' + 'A');
  return type;
}

std::string slot_tensor_type(const Operand& operand) {
  AxisMask moving = 0;
  AxisMask adjacent = 0;
  int alignment = kVectorBytes;
  for (size_t axis = 0; axis < operand.strides.size(); ++axis) {
    if (operand.strides[axis] != 0) moving |= AxisMask{1} << axis;
    if (operand.strides[axis] != 1) continue;
    adjacent |= AxisMask{1} << axis;
    alignment = std::min(alignment, row_alignment(operand, axis));
  }
  const std::string axes =
      fmt::format("{}, {:#b}, {:#b}", operand.strides.size(), moving, adjacent);
  if (operand.storage == Storage::index) return fmt::format("SlotIndex<{}>", axes);
  return fmt::format("SlotTensor<{}, {}, {}>", stored_type(operand.dtype), axes, alignment);
}

std::vector<size_t> vars_used_by(const FlatGraph& graph) {
  std::vector<size_t> vars;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::var) vars.push_back(node.immediate);
  }
  return vars;
}

/// All of a graph as one device function, and the calls of it.
class WholeFormula {
 public:
  WholeFormula(const FlatGraph& written, std::string name, int architecture, CodeWriter& code)
      : graph(lower(written, native_ops(architecture))), names(graph) {
    std::vector<FormulaResult> results;
    results.reserve(graph.outputs.size());
    for (size_t i = 0; i < graph.outputs.size(); ++i)
      results.push_back({graph.outputs[i].value, output_name(i)});
    formula_ = Formulas(graph, names, std::vector<bool>(graph.size()), code)
                   .define(std::move(name), std::move(results));
  }

  const std::string& output_name(size_t i) const { return names.operands[graph.inputs.size() + i]; }
  std::string_view output_type(size_t i) const {
    return stored_type(graph[graph.outputs[i].value].dtype);
  }

  /// Each input's argument is its name between `before` and `after`.
  std::string call(std::string_view before, std::string_view after,
                   const std::vector<std::string>& results) const {
    std::vector<std::string> arguments;
    for (const NodeId id : formula_.parameters) {
      const size_t number = graph[id].immediate;
      arguments.push_back(graph[id].op == Op::var
                              ? names.vars[number] + "_arg"
                              : fmt::format("{}{}{}", before, names.operands[number], after));
    }
    arguments.insert(arguments.end(), results.begin(), results.end());
    return fmt::format("{}({});", formula_.name, joined(arguments));
  }

  const FlatGraph graph;
  const SourceNames names;

 private:
  Formula formula_;
};

class SlotWriter {
 public:
  SlotWriter(std::string_view name, const Slot& slot, int architecture, CodeWriter& code)
      : slot_(slot),
        formula_(slot.graph, fmt::format("{}Formula", slot_type_name(name)), architecture, code),
        code_(code) {
    code.blank();
    code.open("struct {0} : SlotBase<{0}>", slot_type_name(name));
    code.line("static constexpr int kRank = {};", slot.rank());
    for (size_t i = 0; i < slot.operands.size(); ++i)
      code.line("{} {}_tensor;", slot_tensor_type(slot.operands[i]), operand(i));
    for (const size_t var : vars_used_by(slot.graph))
      code.line("{} {}_arg;", stored_type(slot.graph.vars[var].dtype), formula_.names.vars[var]);
    code.blank();
    code.line("template <int kAxis>");
    code.open("{} void move(Index places)", kInline);
    for (size_t i = 0; i < slot.operands.size(); ++i)
      code.line("{}_tensor.move<kAxis>(places);", operand(i));
    code.close();
    slot.is_store() ? write_stores() : write_loads();
    code.close(";");
  }

 private:
  const std::string& operand(size_t i) const {
    return i < slot_.input_count ? formula_.names.operands[i]
                                 : formula_.output_name(i - slot_.input_count);
  }

  void declare_lanes() {
    for (size_t i = 0; i < slot_.operands.size(); ++i)
      code_.line("{} {}_lanes[N];", stored_type(slot_.operands[i].dtype), operand(i));
  }

  void write_loads() {
    const std::optional<size_t> plain = slot_.plain_operand();
    code_.line("using Type = {};", formula_.output_type(0));
    code_.line("static constexpr bool kIsPlain = {};", plain.has_value());
    if (plain)
      code_.line("{} auto plain() const {{ return {}_tensor; }}", kInline, operand(*plain));
    code_.line("template <int N>");
    code_.open("struct Raw");
    for (size_t i = 0; i < slot_.input_count; ++i)
      code_.line("Fetched<{}, N> {}_lanes;", stored_type(slot_.operands[i].dtype), operand(i));
    code_.close(";");

    code_.line("template <int kAxis, int N, int kMultiple = N>");
    code_.open("{} Raw<N> fetch(bool inside = true) const", kInline);
    code_.line("Raw<N> raw = {{}};");
    for (size_t i = 0; i < slot_.input_count; ++i)
      code_.line("{0}_tensor.read<kAxis, kMultiple>(raw.{0}_lanes, inside);", operand(i));
    code_.line("return raw;");
    code_.close();

    code_.line("template <int N>");
    code_.open("{} void compute(const Raw<N>& raw, Type (&lanes)[N]) const", kInline);
    code_.open_unrolled("lane", "N");
    code_.line("{}", formula_.call("raw.", "_lanes[lane]", {"lanes[lane]"}));
    code_.close();
    code_.close();
  }

  void write_stores() {
    std::vector<std::string> uses;
    std::vector<std::string> arrays;
    std::vector<std::string> elements;
    std::vector<std::string> singles;
    for (size_t i = slot_.input_count; i < slot_.graph.inputs.size(); ++i) {
      const std::string_view type = stored_type(slot_.graph.inputs[i].dtype);
      const std::string& name = formula_.names.operands[i];
      uses.emplace_back(slot_.uses_result(i - slot_.input_count) ? "true" : "false");
      arrays.push_back(fmt::format("const {} (&{}_lanes)[N]", type, name));
      elements.push_back(fmt::format("{} {}_once", type, name));
      singles.push_back(fmt::format("{{{}_once}}", name));
    }
    code_.line("static constexpr bool kUses[] = {{{}}};", joined(uses));
    code_.line("template <int kAxis, int kMultiple = 0, int N>");
    code_.open("{} void store({}) const", kInline, joined(arrays));
    code_.line("constexpr int kKnown = kMultiple == 0 ? N : kMultiple;");
    declare_lanes();
    std::vector<std::string> results;
    for (size_t i = 0; i < slot_.operands.size(); ++i) {
      if (i < slot_.input_count) {
        code_.line("{0}_tensor.read<kAxis, kKnown>({0}_lanes, true);", operand(i));
      } else {
        results.push_back(operand(i) + "_lanes[lane]");
      }
    }
    code_.open_unrolled("lane", "N");
    code_.line("{}", formula_.call("", "_lanes[lane]", results));
    code_.close();
    for (size_t i = slot_.input_count; i < slot_.operands.size(); ++i)
      code_.line("{0}_tensor.write<kAxis, kKnown>({0}_lanes);", operand(i));
    code_.close();

    code_.open("{} void put({}) const", kInline, joined(elements));
    code_.line("store<0, 1, 1>({});", joined(singles));
    code_.close();
  }

  const Slot& slot_;
  WholeFormula formula_;
  CodeWriter& code_;
};

}  // namespace

void define_slot(std::string_view name, const Slot& slot, int architecture, CodeWriter& code) {
  const SlotWriter writer(name, slot, architecture, code);
}

std::vector<int64_t> open_strides(const Slot& slot) {
  std::vector<int64_t> strides;
  for (const Operand& operand : slot.operands) {
    std::ranges::copy_if(operand.strides, std::back_inserter(strides),
                         [](int64_t stride) { return !is_compiled_in(stride); });
  }
  return strides;
}

void declare_slot(std::string_view name, const Slot& slot, const SourceNames& parameters,
                  CodeWriter& code) {
  std::vector<std::string> members = {"{}"};
  int open = 0;
  for (size_t i = 0; i < slot.operands.size(); ++i) {
    std::vector<std::string> strides;
    for (const int64_t stride : slot.operands[i].strides) {
      strides.push_back(is_compiled_in(stride)
                            ? std::to_string(stride)
                            : fmt::format("params.{}_strides[{}]", name, open++));
    }
    const std::string tensor = fmt::format(
        "{{{}_ptr, {{{}}}, 0}}", parameters.operands[slot.first_operand + i], joined(strides));
    members.push_back(slot.operands[i].storage == Storage::index ? "{" + tensor + "}" : tensor);
  }
  for (const size_t var : vars_used_by(slot.graph))
    members.push_back(parameters.vars[var] + "_arg");
  code.line("const {} {} = {{{}}};", slot_type_name(name), name, joined(members));
}

void define_function(const FlatGraph& graph, int architecture, CodeWriter& code) {
  const WholeFormula formula(graph, graph.name + "Formula", architecture, code);
  std::vector<std::string> parameters;
  std::vector<std::string> results;
  parameters.reserve(graph.inputs.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    parameters.push_back(
        fmt::format("{} {}", stored_type(graph.inputs[i].dtype), formula.names.operands[i]));
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    results.push_back(formula.output_name(i));
    parameters.push_back(fmt::format("{}& {}", formula.output_type(i), results.back()));
  }
  code.open("{} void {}({})", kInline, graph.name, joined(parameters));
  code.line("{}", formula.call("", "", results));
  code.close();
}

}  // namespace tiledag::detail::gpu
