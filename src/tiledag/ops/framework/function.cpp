#include <tiledag/ops/framework/function.h>

#include <tiledag/base/fail.h>
#include <tiledag/ops/framework/operator.h>

namespace tiledag::detail {
namespace {

/// The options' axes and keepdim stand for the parameters of those names.
BoundCall bind_with_options(const Operator& op, Arguments arguments, const CallOptions* options) {
  if (options == nullptr) return op.bind(arguments);
  const Signature& signature = op.signature();
  if (!options->attributes.empty()) {
    fail("{}: the options' attributes are for DAG types; give {} as an argument of {}",
         signature.name, options->attributes[0].name, prototype(signature));
  }
  if (options->axes.empty() && !options->keepdim) return op.bind(arguments);
  std::vector<Argument> all(arguments.begin(), arguments.end());
  all.resize(signature.parameters.size());
  const auto set = [&](std::string_view name, const Argument& argument) {
    const std::optional<size_t> place = signature.find(name);
    if (!place || all[*place].form() != Argument::Form::omitted) {
      fail("{}: the options give a {}, but the operator {}", signature.name, name,
           place ? "was given one already" : "takes none");
    }
    all[*place] = argument;
  };
  if (options->axes.size() == 1) set("dim", Argument(Scalar(options->axes[0])));
  if (options->axes.size() > 1) set("dim", Argument(options->axes));
  if (options->keepdim) set("keepdim", Argument(Scalar(true)));
  return op.bind(all);
}

void* stream_in(const CallOptions* options) {
  return options == nullptr ? nullptr : options->stream;
}

}  // namespace

std::vector<Tensor> call_operator(const Operator& op, Arguments arguments,
                                  const CallOptions* options) try {
  return op.run(bind_with_options(op, arguments, options), stream_in(options));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

void call_operator_into(const Operator& op, List<Tensor> outputs, Arguments arguments,
                        const CallOptions* options) try {
  op.run_into(outputs, bind_with_options(op, arguments, options), stream_in(options));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

std::vector<Value> trace_operator(const Operator& op, Arguments arguments) {
  return op.trace(arguments);
}

}  // namespace tiledag::detail
