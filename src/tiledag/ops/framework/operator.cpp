#include <tiledag/ops/framework/operator.h>

#include <algorithm>
#include <bit>
#include <unordered_map>

#include <tiledag/base/fail.h>
#include <tiledag/base/float_environment.h>
#include <tiledag/base/threads.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/ir/var_rules.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/passes/narrow_vars.h>
#include <tiledag/runtime/call/call_cache.h>

namespace tiledag::detail {
namespace {

/// Runs `work`, and puts the operator's name before an Error, in place of the graph's.
template <class Work>
auto in_name_of(std::string_view name, std::string_view graph, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    std::string_view message = error.what();
    for (const std::string_view known : {graph, name}) {
      if (message.starts_with(known) && message.substr(known.size()).starts_with(": ")) {
        message.remove_prefix(known.size() + 2);
      }
    }
    fail("{}: {}", name, message);
  }
}

/// Visits the words that decide a call's variant.
template <class Visit>
void for_each_key_word(const Operator& op, const CompleteArguments& arguments, Visit visit) {
  visit(reinterpret_cast<uintptr_t>(&op));
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    const auto tagged = [&](uint64_t word) {
      visit(word << 16 | static_cast<uint64_t>(argument.dtype()) << 8 |
            static_cast<uint64_t>(argument.form()));
    };
    if (argument.is_tensor()) {
      tagged(argument.shape().size());
    } else if (argument.form() == Argument::Form::ints) {
      const Dims ints = argument.ints();
      tagged(ints.size());
      for (const int64_t item : ints) visit(item);
    } else if (argument.form() == Argument::Form::text) {
      tagged(argument.text().size());
      for (const char letter : argument.text()) visit(letter);
    } else {
      tagged(0);
      if (selects_kernel(op.signature().parameters[i].kind)) visit(argument.number().bits());
    }
  }
}

struct KnownVariant {
  std::vector<uint64_t> words;
  std::shared_ptr<const Variant> variant;
};
/// By the hash of their words. Each thread has its own, and they share the compiled code.
struct KnownVariants : std::unordered_map<uint64_t, KnownVariant> {
  static constexpr size_t kMost = 4096;
};

Builder* builder_among(Arguments arguments) {
  for (const Argument& argument : arguments) {
    Builder* builder = argument.form() == Argument::Form::value
                           ? ValueAccess::builder(argument.value())
                       : argument.form() == Argument::Form::pair ? builder_among(argument.pair())
                                                                 : nullptr;
    if (builder != nullptr) return builder;
  }
  return nullptr;
}

/// Takes the last Var back, so that a formula which drew no noise is not held to be random.
void drop_if_unused(FlatGraph& graph, NodeId var) {
  const auto uses_it = [&](const Node& node) { return std::ranges::count(node.args, var) != 0; };
  if (std::none_of(graph.nodes.begin() + var, graph.nodes.end(), uses_it)) graph.vars.pop_back();
}

/// The parameters that an operator writes in place, in the order of its results.
InlineList<size_t, kMaxParameters> written_parameters(const Signature& signature,
                                                      Arguments arguments) {
  InlineList<size_t, kMaxParameters> written;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (signature.parameters[i].is_written && !arguments[i].is_none()) written.push_back(i);
  }
  return written;
}

std::vector<Tensor> run_bound(const BoundCall& call, const List<Tensor>* outputs, void* stream) {
  const auto run = [&](const CallOptions& options) {
    return run_call({call.variant->kernel.state(), outputs, call.inputs, call.vars, options},
                    call.seeds);
  };
  static constexpr CallOptions kNoOptions;
  return stream == nullptr ? run(kNoOptions) : run({.stream = stream});
}

/// A tensor of rank 0, as the number that a Scalar of its value would be.
Value number_in_tensor(Builder& builder, NodeId input, Kind kind) {
  const DType held = to_scalar(0, builder.dtype(input)).dtype();
  return ValueAccess::number(builder, builder.cast(builder.apply(Op::detach, {input}),
                                                   kind == Kind::Real ? DType::f64 : held));
}

}  // namespace

Operator::Operator(std::string_view name, std::string_view schema, OperatorDefinition definition)
    : signature_(name, schema), definition_(std::move(definition)) {
  if (definition_.formula.arity() != signature_.parameters.size()) {
    internal_error(fmt::format("the formula of {} does not match its schema", name));
  }
}

BoundCall Operator::bind(Arguments arguments) const {
  BoundCall call;
  in_name_of(signature_.name, signature_.name, [&] {
    complete_arguments(*this, arguments, /*is_traced=*/false, call.arguments);
    call.variant = find_variant(call.arguments);
    if (definition_.check != nullptr) definition_.check(call.arguments);
  });
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const Argument& argument = call.arguments[i];
    if (argument.form() == Argument::Form::tensor) {
      call.inputs.push_back(argument.tensor());
    } else if (argument.form() == Argument::Form::pair) {
      for (const Argument& item : argument.pair()) call.vars.push_back(as_double(item.number()));
    } else if (argument.is_number() && takes_number(signature_.parameters[i].kind)) {
      const bool is_given = i < arguments.size() && arguments[i].is_number();
      if (signature_.parameters[i].kind == Kind::Seed && !is_given)
        call.seeds = {call.vars.size(), 1};
      call.vars.push_back(argument.number());
    }
  }
  check_var_rules(call.variant->graph.flat(), call.vars);
  return call;
}

std::vector<Tensor> Operator::run(const BoundCall& call, void* stream) const {
  const Variant& variant = *call.variant;
  if (signature_.is_in_place()) {
    std::vector<Tensor> outputs;
    outputs.reserve(variant.graph.flat().outputs.size());
    for (const size_t i : written_parameters(signature_, call.arguments)) {
      outputs.push_back(call.arguments[i].tensor());
    }
    run_into(outputs, call, stream);
    return outputs;
  }
  return run_bound(call, nullptr, stream);
}

void Operator::run_into(List<Tensor> outputs, const BoundCall& call, void* stream) const {
  const Variant& variant = *call.variant;
  if (const size_t count = variant.graph.flat().outputs.size(); outputs.size() != count) {
    fail("{}: has {} result{} here, but was given {} to write to", signature_.name, count,
         count == 1 ? "" : "s", outputs.size());
  }
  run_bound(call, &outputs, stream);
}

std::vector<Value> Operator::trace(Arguments arguments) const {
  const DefaultFloatEnvironment environment;
  Builder* builder = builder_among(arguments);
  if (builder == nullptr) fail("{}: one of the arguments must be a tensor", signature_.name);
  return in_name_of(signature_.name, std::string(builder->graph().name), [&] {
    CompleteArguments complete;
    complete_arguments(*this, arguments, /*is_traced=*/true, complete);
    InlineList<Value, kMaxParameters> made;
    std::optional<NodeId> seed;
    for (size_t i = 0; i < complete.size(); ++i) {
      const Kind kind = signature_.parameters[i].kind;
      if (kind == Kind::Seed && complete[i].is_none()) {
        seed = builder->var(DType::u64, "seed");
        builder->graph().vars.back().is_seed = true;
        made.push_back(ValueAccess::number(*builder, *seed));
      } else if (kind == Kind::Real && complete[i].form() == Argument::Form::value &&
                 ValueAccess::is_number(complete[i].value())) {
        made.push_back(
            ValueAccess::number(*builder, operand_node(*builder, complete[i].value(), DType::f64)));
      } else {
        continue;
      }
      complete[i] = Argument(made[made.size() - 1]);
    }
    std::vector<Value> values = apply_formula(complete);
    if (seed) drop_if_unused(builder->graph(), *seed);
    const auto claim = [&](VarRule& rule) {
      if (rule.owner.empty()) rule.owner = signature_.name;
    };
    for (GraphVar& var : builder->graph().vars) std::ranges::for_each(var.rules, claim);
    std::ranges::for_each(builder->graph().rules, claim, &ValueRule::rule);
    return values;
  });
}

std::shared_ptr<const Variant> Operator::variant(Arguments arguments) const {
  return in_name_of(signature_.name, signature_.name, [&] {
    CompleteArguments complete;
    complete_arguments(*this, arguments, /*is_traced=*/false, complete);
    return find_variant(complete);
  });
}

std::shared_ptr<const Variant> Operator::find_variant(const CompleteArguments& arguments) const {
  uint64_t hash = 0;
  size_t length = 0;
  for_each_key_word(*this, arguments, [&](uint64_t word) {
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
    ++length;
  });
  KnownVariants& known = per_thread<KnownVariants>();
  if (const auto found = known.find(hash);
      found != known.end() && found->second.words.size() == length) {
    const uint64_t* next = found->second.words.data();
    uint64_t difference = 0;
    for_each_key_word(*this, arguments, [&](uint64_t word) { difference |= word ^ *next++; });
    if (difference == 0) return found->second.variant;
  }
  KnownVariant made = {{}, std::make_shared<Variant>(make_variant(arguments))};
  for_each_key_word(*this, arguments, [&](uint64_t word) { made.words.push_back(word); });
  if (known.size() >= KnownVariants::kMost) known.clear();
  return (known[hash] = std::move(made)).variant;
}

Variant Operator::make_variant(const CompleteArguments& arguments) const {
  const DefaultFloatEnvironment environment;
  if (std::ranges::none_of(arguments, &Argument::is_tensor)) {
    fail("one of the arguments must be a tensor");
  }
  Builder builder{std::string(signature_.name)};
  InlineList<Value, 2 * kMaxParameters> values;
  const auto held = [&](const Value& value) {
    values.push_back(value);
    return Argument(values[values.size() - 1]);
  };
  const auto var = [&](DType dtype, std::string name) {
    return held(ValueAccess::number(builder, builder.var(dtype, std::move(name))));
  };
  std::array<std::array<Argument, 2>, kMaxParameters> pairs;
  CompleteArguments traced = arguments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    const std::string name(signature_.parameters[i].name);
    if (argument.is_tensor()) {
      const NodeId input = builder.input(argument.dtype(), name);
      builder.ranks().declare(input, static_cast<int>(argument.shape().size()));
      const Kind kind = signature_.parameters[i].kind;
      traced[i] = held(takes_tensor(kind) ? value_of(builder, input)
                                          : number_in_tensor(builder, input, kind));
    } else if (argument.form() == Argument::Form::pair) {
      pairs[i] = {var(DType::f64, name + "_0"), var(DType::f64, name + "_1")};
      traced[i] = Argument(pairs[i]);
    } else if (argument.is_number() && takes_number(signature_.parameters[i].kind)) {
      traced[i] = var(argument.dtype(), name);
    }
  }

  const std::vector<Value> results = apply_formula(traced);
  const auto written = written_parameters(signature_, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = signature_.is_in_place() ? signature_.parameters[written[i]].name
                                                           : signature_.results[i].name;
    builder.output(rounded_node(builder, results[i]), std::string(name));
  }
  const Graph graph(narrow_vars(std::move(builder).finish()));
  return {graph, Kernel(graph)};
}

std::vector<Value> Operator::apply_formula(Arguments arguments) const {
  for (const NumberRule& rule : definition_.rules) {
    const Argument& argument = arguments[signature_.find(rule.parameter).value()];
    if (argument.is_none()) continue;
    const bool is_pair = argument.form() == Argument::Form::pair;
    for (const Argument& item : is_pair ? Arguments(argument.pair()) : Arguments(&argument, 1)) {
      require_each(argument_as<Value>(item), rule.holds,
                   fmt::format("{} must be {}", rule.parameter, rule.words));
    }
  }
  return definition_.formula(arguments);
}

}  // namespace tiledag::detail
