#include <tiledag/verify/subject.h>

#include <tiledag/base/fail.h>
#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail::verify {

Subject subject_of(const Kernel& kernel, const SpecList& inputs, const VerifyOptions& options) {
  return {kernel.graph(inputs), options.call, options.vars};
}

void check_var_count(const Subject& subject) {
  const FlatGraph& graph = subject.graph.flat();
  if (subject.vars.size() <= graph.vars.size()) return;
  fail("{}: has {} Vars, but was given {}", graph.name, graph.vars.size(), subject.vars.size());
}

}  // namespace tiledag::detail::verify
