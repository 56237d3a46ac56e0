#include <tiledag/ops/define.h>

#include <tiledag/dag/graph_names.h>

namespace tiledag::detail {

Graph name_after(const Signature& signature, const Graph& graph) {
  GraphNames names = {.graph = std::string(signature.name),
                      .inputs = {signature.inputs.begin(), signature.inputs.end()},
                      .outputs = {signature.outputs.begin(), signature.outputs.end()}};
  for (const Attribute& attribute : signature.attributes) names.vars.emplace_back(attribute.name);
  return with_names(graph, names);
}

}  // namespace tiledag::detail
