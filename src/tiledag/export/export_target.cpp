#include <tiledag/export/export_target.h>

#include <tiledag/base/fail.h>

namespace tiledag::detail::exporting {

void ExportTarget::check_node(const FlatGraph& graph, const NodeDefinition& node) const {
  if (has_kernel(node)) return;
  const bool has_opener = planners_of(node).open_cpu != nullptr;
  fail(
      "{}: {} is a hand-written node, whose kernel is planned by the library for each shape, so it "
      "{}; export the parts around it",
      graph.name, node.signature.name,
      has_opener ? "can be exported only for a CPU" : "cannot be exported");
}

ExportedStep ExportTarget::write_node(const OpenNode& /*open*/, CodeWriter& /*code*/) {
  internal_error("this target exports no hand-written node");
}

void write_arguments(const OpenArguments& open, CodeWriter& code) {
  std::vector<std::string> pointers;
  pointers.reserve(open.addresses.size());
  for (const std::string& address : open.addresses) pointers.push_back("(void*)" + address);
  code.line("void* operands[] = {{{}}};", joined(pointers));
  code.line("uint64_t scalars[] = {{{}}};", open.scalars.empty() ? "0" : joined(open.scalars));
}

size_t number_among(std::vector<std::string>& keys, const std::string& key) {
  const auto number = static_cast<size_t>(std::ranges::find(keys, key) - keys.begin());
  if (number == keys.size()) keys.push_back(key);
  return number;
}

}  // namespace tiledag::detail::exporting
