// The kernel of the inner, outer and short reduction schedules. A thread has kGroups groups, and
// goes over its share of them once for each pass. The last pass also writes the full-size outputs,
// so that an output may be an input.
//
// A ragged group is a head, whole vectors and a tail. The head and the tail are its edges, whose
// elements the team takes singly.

#include <algorithm>
#include <map>
#include <set>

#include <tiledag/codegen/cuda/expression.h>
#include <tiledag/codegen/cuda/kernel_writer.h>
#include <tiledag/codegen/cuda/running_sum_writer.h>
#include <tiledag/dag/interpreter/evaluate.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail::gpu {
namespace {

struct ReductionPass : GroupPass {
  Formula formula;
  std::set<NodeId> kept = {};  ///< in registers, for later passes
  /// The next pass's sums that run as written in this one, and the formula of their terms.
  std::vector<RunningSum> followers = {};
  Formula follow = {};
};

/// One round of a thread's vectors, from `first` on.
struct VectorRound {
  bool is_guarded = true;  ///< some may lie past `end`
  bool is_of_edges = false;
};

class ReductionWriter {
 public:
  ReductionWriter(KernelWriter& kernel, const std::vector<RunningSum>& running)
      : kernel_(kernel),
        running_(running),
        graph_(kernel.graph),
        schedule_(kernel.schedule),
        code_(kernel.code),
        is_inner_(schedule_.kind == ScheduleKind::inner_reduce),
        vector_axis_((is_inner_ ? schedule_.rank : schedule_.kept_axes) - 1),
        spans_warps_(schedule_.abreast * schedule_.team > 32) {}

  void write() {
    define_formulas();
    kernel_.define_types();
    code_.blank();
    code_.line("constexpr int kTeam = {};  // threads that share a group", schedule_.team);
    code_.line("constexpr int kAbreast = {};  // from one of them to the next", schedule_.abreast);
    code_.line("constexpr int kGroups = {};  // that a thread has", is_inner_ ? "1" : "kWidth");
    code_.line("constexpr int kDepth = kWidth / kGroups;  // lanes of a vector in one group");
    kernel_.define_locator("locate_group", 0, schedule_.kept_axes);
    kernel_.define_locator("locate_in_group", schedule_.kept_axes, schedule_.rank);

    kernel_.open_kernel();
    find_groups();
    compute_hoisted(0);
    if (schedule_.resident) load_resident_groups();
    for (size_t pass = 0; pass < passes_.size(); ++pass) {
      write_pass(passes_[pass]);
      compute_hoisted(pass + 1);
    }
    store_group_outputs();
    code_.close();
  }

 private:
  bool is_full(size_t index) const { return schedule_.is_full(index); }
  bool is_running_peak(NodeId id) const {
    return std::ranges::any_of(
        running_, [&](const RunningSum& sum) { return sum.peak == id && !sum.runs_as_written(); });
  }
  bool is_interleaved(size_t index) const {
    return kernel_.operand(index).access == GpuAccess::interleaved;
  }
  NodeId value_of(size_t output) const {
    return graph_.outputs[output - kernel_.input_count()].value;
  }
  /// A float sum over many rounds keeps its rounding errors, and so is better than pairwise.
  bool is_compensated(NodeId id) const {
    return graph_[id].op == Op::reduce_sum && is_float(graph_[id].dtype) && !schedule_.resident;
  }
  std::string identity(NodeId id) const {
    return literal(reduction_identity(graph_[id].op, graph_[id].dtype), graph_[id].dtype);
  }

  void define_formulas() {
    const GroupPasses passes = group_passes(graph_, [&](size_t index) { return is_full(index); });
    for (const GroupPass& pass : passes.in_order) passes_.push_back({pass, {}});
    group_outputs_ = passes.group_outputs;
    std::vector<bool> varying_inputs(kernel_.input_count());
    for (size_t input = 0; input < varying_inputs.size(); ++input) {
      varying_inputs[input] = is_full(input);
    }
    Formulas formulas(graph_, kernel_.names, invariant_nodes(graph_, varying_inputs), code_);
    const auto outputs_as_results = [&](const std::vector<size_t>& outputs) {
      std::vector<FormulaResult> results;
      results.reserve(outputs.size());
      for (const size_t index : outputs) results.push_back({value_of(index), kernel_.name(index)});
      return results;
    };
    std::vector<std::vector<FormulaResult>> results;
    std::set<std::string> combiners;
    for (const ReductionPass& pass : passes_) {
      results.push_back(outputs_as_results(pass.outputs));
      for (const NodeId id : pass.reductions) {
        results.back().push_back({graph_[id].args[0], formulas.name(id) + "_term"});
        if (combiners.insert(combiner_name(graph_[id])).second) {
          define_combiner(graph_[id], kernel_.architecture, code_);
        }
      }
    }
    const std::vector<std::set<NodeId>> kept = values_worth_keeping(graph_, varying_inputs, passes);
    for (size_t number = 0; number < passes_.size(); ++number) {
      ReductionPass& pass = passes_[number];
      if (schedule_.resident) pass.kept = kept[number];
      for (const NodeId id : pass.kept)
        results[number].push_back({id, formulas.name(id) + "_kept"});
      pass.formula = formulas.define(fmt::format("pass{}", number), results[number], kept_);
      kept_.insert(pass.kept.begin(), pass.kept.end());
      define_followers(pass, formulas);
    }
    for (const RunningSum& sum : running_) {
      if (sum.runs_as_written()) continue;
      const Node& peak = graph_[sum.peak];
      if (combiners.insert(running_sum_type(peak)).second) define_running_sum(peak, kernel_);
    }
    if (!group_outputs_.empty()) {
      finish_ = formulas.define("finish", outputs_as_results(group_outputs_));
    }
    hoisted_ = formulas.define_hoisted();
  }

  void define_followers(ReductionPass& pass, Formulas& formulas) {
    std::vector<FormulaResult> terms;
    std::set<NodeId> given;
    for (const RunningSum& sum : running_) {
      if (!sum.runs_as_written() || std::ranges::count(pass.reductions, sum.peak) == 0) continue;
      pass.followers.push_back(sum);
      const std::string name = formulas.name(sum.sum);
      const NodeId x = graph_[sum.peak].args[0];
      terms.push_back({graph_[sum.sum].args[0], name + "_term"});
      given.insert(x);
      if (sum.term == RunningSum::scaled)
        weights_[sum.sum] = formulas.define("weight_in_" + name, {terms.back()}, {x});
    }
    if (!terms.empty()) pass.follow = formulas.define(pass.formula.name + "_ahead", terms, given);
  }

  void find_groups() {
    if (spans_warps_) code_.line("__shared__ u64 scratch[kThreads];");
    if (schedule_.in_pieces) {
      code_.line("Index piece = blockIdx.x;");
      code_.line("const Index block = take_remainder(piece, params.piece_blocks);");
    } else {
      code_.line("const Index block = blockIdx.x;");
    }
    code_.line("const Index member = threadIdx.x / kAbreast % kTeam;");
    code_.line("const Index strip = (block * kThreads + threadIdx.x) / (kAbreast * kTeam);");
    code_.line("const Index group = (strip * kAbreast + threadIdx.x % kAbreast) * kGroups;");
    code_.line("const bool live = group < params.groups;");
    code_.line("const Place start = locate_group(group, params);");
    find_share_of_group();
    for (size_t input = 0; input < kernel_.input_count(); ++input) {
      if (is_full(input)) continue;
      code_.line("{} {}_once[kGroups];", kernel_.type(input), kernel_.name(input));
      kernel_.load(input, kernel_.name(input) + "_once", kernel_.offset(input, "start"),
                   vector_axis_, "live");
    }
  }

  /// The vectors lie in [begin, end).
  void find_share_of_group() {
    std::string begin = "0";
    std::string end = "params.elements";
    if (schedule_.ragged) {
      // Only the offset counts, so that the order of a sum does not depend on addresses.
      code_.line("const Index head = {};",
                 schedule_.peeled_for < 0
                     ? "0"
                     : fmt::format("min(-{} % kWidth, params.elements)",
                                   kernel_.offset(schedule_.peeled_for, "start")));
      code_.line("const Index body = (params.elements - head) / kWidth * kWidth;");
      code_.line("const Index edges = live{} ? params.elements - body : 0;",
                 schedule_.in_pieces ? " && piece == 0" : "");
      begin = "head";
      end = "head + body";
    }
    if (schedule_.in_pieces) {
      begin = fmt::format("{}piece * params.piece_elements", schedule_.ragged ? "head + " : "");
      end = fmt::format("min(begin + params.piece_elements, {})", end);
    }
    code_.line("const Index begin = {};", begin);
    code_.line("const Index end = live ? {} : 0;", end);
  }

  /// A value of group `g`, and of lane `lane` of vector `k` if it varies in the group.
  std::string variable(NodeId id) const {
    if (kept_.contains(id) && !bits_of_lane_.contains(id))
      return computed_name(graph_, id) + "_lanes[k][lane]";
    if (graph_[id].op == Op::random_bits) return computed_name(graph_, id) + bits_of_lane_.at(id);
    if (graph_[id].op != Op::input) return computed_name(graph_, id) + "[g]";
    const size_t input = graph_[id].immediate;
    return is_full(input) ? lane_of(input) : kernel_.name(input) + "_once[g]";
  }

  std::string lane_of(size_t index) const {
    return kernel_.name(index) +
           (is_interleaved(index) ? "_lanes[lane * kUnroll + k]" : "_lanes[k][lane]");
  }

  void call(const Formula& formula, const std::vector<std::string>& results) {
    kernel_.call(formula, [&](NodeId id) { return variable(id); }, results);
  }

  void compute_hoisted(size_t phase) {
    if (phase >= hoisted_.size() || hoisted_[phase].results.empty()) return;
    std::vector<std::string> results;
    for (const FormulaResult& result : hoisted_[phase].results) {
      code_.line("{} {}[kGroups];", stored_type(graph_[result.value].dtype),
                 computed_name(graph_, result.value));
      results.push_back(variable(result.value));
    }
    code_.open_unrolled("g", "kGroups");
    call(hoisted_[phase], results);
    code_.close();
  }

  void declare_lanes(size_t index) {
    code_.line("{} {}_lanes{};", kernel_.type(index), kernel_.name(index),
               is_interleaved(index) ? "[kWidth * kUnroll]" : "[kUnroll][kWidth]");
  }

  /// Gives what holds if vector `k` is to be loaded and stored, or nothing if it always is.
  std::string_view open_vector(VectorRound round) {
    code_.open_unrolled("k", "kUnroll");
    if (round.is_of_edges) {
      code_.line("const Index edge = first + k * kTeam;");
      code_.line("[[maybe_unused]] const Index element = {}edge + body;",
                 schedule_.peeled_for < 0 ? "" : "edge < head ? edge : ");
    } else {
      code_.line("[[maybe_unused]] const Index element = first + k * kTeam * kDepth;");
    }
    return !round.is_guarded ? "" : round.is_of_edges ? "edge < edges" : "element < end";
  }

  std::string vector_offset(size_t index) const {
    return fmt::format("{} + {}", kernel_.offset(index, "start"), kernel_.offset(index, "at"));
  }

  std::set<size_t> full_inputs_of(const std::vector<ReductionPass>& passes) const {
    std::set<size_t> inputs;
    for (const ReductionPass& pass : passes) {
      add_full_inputs(pass.formula, inputs);
      add_full_inputs(pass.follow, inputs);
    }
    return inputs;
  }

  void add_full_inputs(const Formula& formula, std::set<size_t>& inputs) const {
    for (const NodeId id : formula.parameters) {
      const Node& node = graph_[id];
      if (node.op == Op::input && is_full(node.immediate)) inputs.insert(node.immediate);
    }
    for (const Formula& stream : formula.streams) add_full_inputs(stream, inputs);
  }

  /// Draws a formula's random numbers: those of all of a thread's vectors, where its short groups
  /// are one run of the stream, or else those of vector `k`.
  void draw(const Formula& formula, bool for_all_vectors) {
    for (const Formula& stream : formula.streams) {
      std::set<size_t> index;
      add_full_inputs(stream, index);
      if (is_interleaved(*index.begin()) != for_all_vectors) continue;
      kernel_.draw(
          stream, [&](NodeId id) { return variable(id); },
          for_all_vectors ? "kWidth * kUnroll" : "kWidth",
          for_all_vectors ? "g = 0, lane = 0, k = 0" : "g = 0, lane = 0");
      bits_of_lane_[stream.drawn] = for_all_vectors ? "_bits[lane * kUnroll + k]" : "_bits[lane]";
    }
  }

  void load_resident_groups() {
    const std::set<size_t> inputs = full_inputs_of(passes_);
    code_.blank();
    code_.line("// The groups stay in registers.");
    code_.line("const Index first = begin + member * kDepth;");
    for (const size_t input : inputs) declare_lanes(input);
    load_vectors(inputs, {});
    for (const NodeId id : kept_) {
      code_.line("{} {}_lanes[kUnroll][kWidth];", stored_type(graph_[id].dtype),
                 computed_name(graph_, id));
    }
    if (!schedule_.ragged) return;
    code_.line("constexpr int kEdges = {};  // that a thread has",
               ceil_div(schedule_.most_edges(), schedule_.team));
    const auto hold_edges = [&](std::string_view type, const std::string& name) {
      code_.line("{} {}_edges[kEdges][1];", type, name);
      held_edges_.push_back(name);
    };
    for (const size_t input : inputs) hold_edges(kernel_.type(input), kernel_.name(input));
    for (const NodeId id : kept_)
      hold_edges(stored_type(graph_[id].dtype), computed_name(graph_, id));
    open_resident_edges();
    load_vectors(inputs, {.is_of_edges = true});
    code_.close();
  }

  void open_resident_edges() {
    code_.open("");
    code_.line("[[maybe_unused]] constexpr int kUnroll = kEdges, kWidth = 1, kDepth = 1;");
    code_.line("const Index first = member;");
    for (const std::string& name : held_edges_)
      code_.line("[[maybe_unused]] auto& {0}_lanes = {0}_edges;", name);
  }

  void load_vectors(std::set<size_t> inputs, VectorRound round) {
    for (const size_t input : inputs) {
      if (!is_interleaved(input)) continue;
      kernel_.load(input, kernel_.name(input) + "_lanes", kernel_.offset(input, "start"),
                   vector_axis_, "live");
    }
    std::erase_if(inputs, [&](size_t input) { return is_interleaved(input); });
    if (inputs.empty()) return;
    const std::string_view inside = open_vector(round);
    code_.line("const Place at = locate_in_group(element, params);");
    for (const size_t input : inputs) {
      kernel_.load(input, kernel_.name(input) + "_lanes[k]", vector_offset(input), vector_axis_,
                   inside);
    }
    code_.close();
  }

  void write_pass(const ReductionPass& pass) {
    code_.blank();
    for (const NodeId id : pass.reductions) {
      const std::string_view type = value_type(graph_[id].dtype);
      code_.line("{} {}[kGroups];", type, computed_name(graph_, id));
      if (is_compensated(id))
        code_.line("{} {}_lost[kGroups] = {{}};", type, computed_name(graph_, id));
    }
    for_each_reduction(pass, [&](NodeId id, const std::string& name, const std::string&) {
      code_.line("{}[g] = {};", name, identity(id));
    });

    for (const NodeId id : pass.reductions) {
      if (!is_running_peak(id)) continue;
      code_.line("{} {}_running[kGroups];", running_sum_type(graph_[id]),
                 computed_name(graph_, id));
    }

    declare_followers(pass);

    std::vector<RunningSum> running = running_;
    std::erase_if(running, [&](const RunningSum& sum) {
      return std::ranges::count(pass.reductions, sum.sum) == 0;
    });
    if (schedule_.resident) {
      walk_registers(pass);
    } else if (running.empty()) {
      walk_memory(pass, true);
    } else if (running[0].runs_as_written()) {
      finish_followers(pass, running);
    } else {
      finish_running_sums(pass, running);
    }

    for_each_reduction(pass, [&](NodeId id, const std::string& name, const std::string& combine) {
      if (is_compensated(id)) {
        code_.line("if (isfinite({0}_lost[g])) {0}[g] = {1}({0}[g], {0}_lost[g]);", name, combine);
      }
      code_.line("{0}[g] = combine_in_{2}<kAbreast, kTeam>({0}[g], {1}{3});", name, combine,
                 spans_warps_ ? "block" : "warp", spans_warps_ ? ", scratch" : "");
    });
  }

  void walk_registers(const ReductionPass& pass) {
    code_.open("");
    write_round(pass, {});
    code_.close();
    if (!schedule_.ragged) return;
    open_resident_edges();
    write_round(pass, {.is_of_edges = true});
    code_.close();
  }

  /// A group that takes several passes from memory is long. So most of its rounds are whole, and
  /// need no guards, and single vectors take the rest.
  void walk_memory(const ReductionPass& pass, bool is_hot) {
    const auto loop = [&](std::string_view head, std::string_view constants, VectorRound round) {
      code_.line("#pragma unroll 1");
      code_.open("for ({})", head);
      if (!constants.empty()) code_.line("constexpr int {};", constants);
      write_round(pass, round);
      code_.close();
    };
    const std::string round = "first += kTeam * kUnroll * kDepth";
    if (passes_.size() == 1) {
      loop("Index first = begin + member * kDepth; first < end; " + round, "", {});
    } else {
      code_.open("");
      code_.line("Index first = begin + member * kDepth;");
      if (is_hot && schedule_.unroll > 1) {
        loop(fmt::format("; first + {} * kTeam * kDepth < end; {}", schedule_.unroll - 1, round),
             "", {.is_guarded = false});
      }
      loop("; first < end; first += kTeam * kDepth", "kUnroll = 1", {.is_guarded = false});
      code_.close();
    }
    if (schedule_.ragged) {
      loop("Index first = member; first < edges; first += kTeam",
           "kUnroll = 1, kWidth = 1, kDepth = 1", {.is_guarded = false, .is_of_edges = true});
    }
  }

  void finish_running_sums(const ReductionPass& pass, const std::vector<RunningSum>& sums) {
    std::set<std::string> peaks;
    for (const RunningSum& sum : sums) peaks.insert(computed_name(graph_, sum.peak));
    const std::string is_done = computed_name(graph_, sums[0].sum) + "_is_done";
    code_.line("// Unless a peak is huge or not finite, the pass before has taken these sums.");
    code_.line("bool {} = true;", is_done);
    code_.open_unrolled("g", "kGroups");
    for (const std::string& peak : peaks) {
      code_.line("{0} &= {1}_running[g].suits({1}[g]);", is_done, peak);
    }
    code_.close();
    code_.open("if (__builtin_expect(!{}, false))", is_done);
    walk_memory(pass, false);
    code_.close();
    code_.open("if ({})", is_done);
    code_.open_unrolled("g", "kGroups");
    for (const std::string& peak : peaks) code_.line("{0}_running[g].finish({0}[g]);", peak);
    for (const RunningSum& sum : sums) {
      const AtOrigin here(graph_[sum.sum].origin);
      const std::string state = computed_name(graph_, sum.peak) + "_running[g]";
      code_.line(
          "{}[g] = {};", computed_name(graph_, sum.sum),
          sum.term == RunningSum::weights
              ? fmt::format("{0}()({1}.rest, {1}.ties)", combiner_name(graph_[sum.sum]), state)
              : state + (sum.term == RunningSum::rest ? ".rest" : ".ties"));
    }
    code_.close();
    code_.close();
  }

  /// NAME_own is a thread's share of a sum, beside the peak NAME_base. That is never -inf, so that
  /// an element of -inf has the weight 0.
  void declare_followers(const ReductionPass& pass) {
    if (pass.followers.empty()) return;
    for (const RunningSum& sum : pass.followers) {
      const std::string name = computed_name(graph_, sum.sum);
      code_.line("{} {}_base[kGroups];", value_type(graph_[sum.peak].dtype), name);
      code_.line("{} {}_own[kGroups];", value_type(graph_[sum.sum].dtype), name);
      if (is_compensated(sum.sum))
        code_.line("{} {}_own_lost[kGroups] = {{}};", value_type(graph_[sum.sum].dtype), name);
    }
    code_.open_unrolled("g", "kGroups");
    for (const RunningSum& sum : pass.followers) {
      code_.line("{0}_base[g] = {1}, {0}_own[g] = {2};", computed_name(graph_, sum.sum),
                 least_base(sum), identity(sum.sum));
    }
    code_.close();
  }

  /// The bits before those of -inf are the least finite number's.
  std::string least_base(const RunningSum& sum) const {
    return literal(lowest_bits(graph_[sum.peak].dtype) - 1, graph_[sum.peak].dtype);
  }

  /// Puts group `g`'s share right for its peak so far.
  void rebase(const RunningSum& sum) {
    const AtOrigin here(graph_[sum.sum].origin);
    const std::string name = computed_name(graph_, sum.sum);
    const DType dtype = graph_[sum.peak].dtype;
    code_.open("");
    code_.line("const {} base = {}()({}, {});", value_type(dtype), combiner_name(graph_[sum.peak]),
               variable(sum.peak), least_base(sum));
    if (sum.term == RunningSum::place) {
      code_.line("if ({0}_base[g] != base) {0}_own[g] = {1};", name, identity(sum.sum));
    } else {
      const auto old_beside_new = [&](NodeId id) {
        return id == sum.peak                   ? "base"
               : id == graph_[sum.peak].args[0] ? name + "_base[g]"
                                                : variable(id);
      };
      code_.line("{} weight;", value_type(dtype));
      kernel_.call(weights_.at(sum.sum), old_beside_new, {"weight"});
      for (const std::string& part : {name + "_own[g]", name + "_own_lost[g]"}) {
        code_.line("{} = {};", part,
                   expression({.op = Op::mul, .dtype = dtype}, dtype, {part, "weight"}));
      }
    }
    code_.line("{}_base[g] = base;", name);
    code_.close();
  }

  /// After a round has raised the peaks, takes its elements into the sums that follow them.
  void follow_peaks(const ReductionPass& pass, std::string_view prelude) {
    std::map<NodeId, std::string> known;
    std::vector<std::string> results;
    code_.open_unrolled("g", "kGroups");
    for (const RunningSum& sum : pass.followers) rebase(sum);
    code_.close();
    for (const RunningSum& sum : pass.followers) {
      results.push_back(declare_terms(sum.sum));
      known[sum.peak] = computed_name(graph_, sum.sum) + "_base[g]";
      known[graph_[sum.peak].args[0]] = computed_name(graph_, sum.peak) + "_terms[g][term]";
    }
    code_.open_unrolled("k", "kUnroll");
    draw(pass.follow, false);
    kernel_.call_for_lanes(
        pass.follow, [&](NodeId id) { return known.contains(id) ? known.at(id) : variable(id); },
        results, prelude);
    code_.close();
    code_.open_unrolled("g", "kGroups");
    for (const RunningSum& sum : pass.followers)
      take_terms(sum.sum, computed_name(graph_, sum.sum) + "_own", false);
    code_.close();
  }

  void finish_followers(const ReductionPass& pass, const std::vector<RunningSum>& sums) {
    const std::string is_done = computed_name(graph_, sums[0].sum) + "_is_done";
    code_.line("// Unless something is not finite, the pass before has taken these.");
    code_.line("bool {} = true;", is_done);
    code_.open_unrolled("g", "kGroups");
    for (const RunningSum& sum : sums) {
      rebase(sum);
      code_.line("{} &= isfinite({});", is_done, variable(sum.peak));
      if (sum.term == RunningSum::scaled)
        code_.line("{} &= isfinite({}_own[g]);", is_done, computed_name(graph_, sum.sum));
    }
    code_.close();
    code_.open("if (__builtin_expect(!{}, false))", is_done);
    walk_memory(pass, false);
    code_.close();
    code_.open("if ({})", is_done);
    for_each_reduction(pass, [&](NodeId id, const std::string& name, const std::string&) {
      code_.line("{0}[g] = {0}_own[g];", name);
      if (is_compensated(id)) code_.line("{0}_lost[g] = {0}_own_lost[g];", name);
    });
    code_.close();
  }

  /// Declares the array of a round's terms of a reduction, and gives a lane's.
  std::string declare_terms(NodeId id) {
    const std::string name = computed_name(graph_, id);
    code_.line("{} {}_terms[kGroups][kUnroll * kDepth];", value_type(graph_[id].dtype), name);
    return name + "_terms[g][term]";
  }

  /// Takes group `g`'s terms into the array `total`.
  void take_terms(NodeId id, const std::string& total, bool is_masked) {
    const AtOrigin here(graph_[id].origin);
    const std::string name = computed_name(graph_, id);
    const std::string combine = combiner_name(graph_[id]) + "()";
    const std::string folded =
        is_masked ? fmt::format("fold_inside<kDepth>({}_terms[g], inside, {}, {})", name,
                                identity(id), combine)
                  : fmt::format("fold<kUnroll * kDepth>({}_terms[g], {})", name, combine);
    if (is_running_peak(id)) {
      code_.line("{0}_running[g].add<kUnroll * kDepth>({0}[g], {0}_terms[g]);", name);
    } else if (is_compensated(id)) {
      code_.line("add_exactly({0}[g], {0}_lost[g], {1}, {2});", total, folded, combine);
    } else {
      code_.line("{0}[g] = {1}({0}[g], {2});", total, combine, folded);
    }
  }

  template <class Write>
  void for_each_reduction(const ReductionPass& pass, Write write) {
    if (pass.reductions.empty()) return;
    code_.open_unrolled("g", "kGroups");
    for (const NodeId id : pass.reductions) {
      const AtOrigin here(graph_[id].origin);
      write(id, computed_name(graph_, id), combiner_name(graph_[id]) + "()");
    }
    code_.close();
  }

  void write_round(const ReductionPass& pass, VectorRound round) {
    if (!schedule_.resident) {
      const std::set<size_t> inputs = full_inputs_of({pass});
      for (const size_t input : inputs) declare_lanes(input);
      load_vectors(inputs, round);
    }
    std::vector<std::string> results;
    for (const size_t output : pass.outputs) {
      declare_lanes(output);
      results.push_back(lane_of(output));
    }
    for (const NodeId id : pass.reductions) results.push_back(declare_terms(id));
    for (const NodeId id : pass.kept) results.push_back(variable(id));
    const bool masks_terms = round.is_guarded && !pass.reductions.empty();
    if (masks_terms) code_.line("bool inside[kUnroll];");

    const std::string prelude =
        fmt::format("const int g = lane / kDepth{};",
                    pass.reductions.empty() ? "" : ", term = k * kDepth + lane % kDepth");
    draw(pass.formula, true);
    const std::string_view inside = open_vector(round);
    if (masks_terms) code_.line("inside[k] = {};", inside);
    draw(pass.formula, false);
    kernel_.call_for_lanes(pass.formula, [&](NodeId id) { return variable(id); }, results, prelude);
    bits_of_lane_.clear();
    if (!std::ranges::all_of(pass.outputs, [&](size_t index) { return is_interleaved(index); })) {
      code_.line("const Place at = locate_in_group(element, params);");
    }
    for (const size_t output : pass.outputs) {
      if (is_interleaved(output)) continue;
      kernel_.store(output, kernel_.name(output) + "_lanes[k]", vector_offset(output), vector_axis_,
                    inside);
    }
    code_.close();
    for (const size_t output : pass.outputs) {
      if (!is_interleaved(output)) continue;
      kernel_.store(output, kernel_.name(output) + "_lanes", kernel_.offset(output, "start"),
                    vector_axis_, "live");
    }

    for_each_reduction(pass, [&](NodeId id, const std::string& name, const std::string&) {
      take_terms(id, name, masks_terms);
    });
    if (!pass.followers.empty()) follow_peaks(pass, prelude);
  }

  void store_group_outputs() {
    if (group_outputs_.empty()) return;
    code_.blank();
    // Without a reduction, nothing has yet made the team wait for its members' loads.
    if (std::ranges::any_of(group_outputs_, [&](size_t i) { return kernel_.operand(i).aliased; })) {
      code_.line("__syncthreads();");
    }
    code_.line("if (!live || member != 0) return;");
    std::vector<std::string> results;
    for (const size_t output : group_outputs_) {
      code_.line("{} {}_lanes[kGroups];", kernel_.type(output), kernel_.name(output));
      results.push_back(kernel_.name(output) + "_lanes[g]");
    }
    code_.open_unrolled("g", "kGroups");
    call(finish_, results);
    code_.close();
    for (const size_t output : group_outputs_) {
      std::string offset = kernel_.offset(output, "start");
      if (schedule_.in_pieces) {
        offset += fmt::format(" + piece * params.{}_piece_stride", kernel_.name(output));
      }
      kernel_.store(output, kernel_.name(output) + "_lanes", offset, vector_axis_);
    }
  }

  KernelWriter& kernel_;
  const std::vector<RunningSum>& running_;
  const FlatGraph& graph_;
  const GpuSchedule& schedule_;
  CodeWriter& code_;
  bool is_inner_;
  int vector_axis_;
  bool spans_warps_;
  std::vector<ReductionPass> passes_;
  std::vector<size_t> group_outputs_;
  std::set<NodeId> kept_;
  /// How a lane finds the random numbers that have just been drawn.
  std::map<NodeId, std::string> bits_of_lane_;
  /// For each scaled running sum, its term as a function of x and the peak.
  std::map<NodeId, Formula> weights_;
  std::vector<std::string> held_edges_;
  std::vector<Formula> hoisted_;
  Formula finish_;
};

}  // namespace

void write_reduction_kernel(KernelWriter& kernel, const std::vector<RunningSum>& running) {
  ReductionWriter(kernel, running).write();
}

}  // namespace tiledag::detail::gpu
