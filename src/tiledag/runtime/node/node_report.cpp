#include <tiledag/runtime/node/node_report.h>

#include <algorithm>

#include <fmt/core.h>

namespace tiledag::detail {
namespace {

std::string slot_tensors(const Slot& slot, size_t begin, size_t end) {
  std::string text;
  for (size_t i = begin; i < end; ++i) {
    text += fmt::format("{}{} {}", i == begin ? "" : ", ", name_of(slot.operands[i].dtype),
                        slot.name_of(i));
  }
  return text;
}

std::string describe_slot(const Slot& slot) {
  std::string text = slot_tensors(slot, 0, slot.input_count);
  const auto fused = std::ranges::count_if(slot.graph.nodes,
                                           [](const Node& node) { return node.args.size() > 0; });
  if (slot.is_store()) {
    text = slot_tensors(slot, slot.input_count, slot.operands.size()) +
           (text.empty() ? "" : ", with " + text);
  }
  if (text.empty()) text = "no tensor";
  return fused == 0 ? text
                    : fmt::format("{}; {} fused operation{}", text, fused, fused == 1 ? "" : "s");
}

}  // namespace

std::vector<std::pair<std::string, std::string>> describe_slots(const NodeStep& step) {
  const NodeDefinition::Signature& signature = step.definition->signature;
  std::vector<std::pair<std::string, std::string>> details = {
      {"node", std::string(signature.name)}};
  for (size_t i = 0; i < step.loads.size(); ++i) {
    if (signature.operands[i].kind != NodeOperandKind::tensor) continue;
    details.emplace_back(fmt::format("loads of {}", signature.operands[i].name),
                         describe_slot(step.loads[i]));
  }
  details.emplace_back("stores", describe_slot(step.store));
  return details;
}

}  // namespace tiledag::detail
