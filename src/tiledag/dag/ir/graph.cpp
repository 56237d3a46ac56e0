#include <tiledag/dag/ir/graph.h>

#include <utility>

#include <tiledag/base/fail.h>
#include <tiledag/base/file_io.h>
#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/dag/text/graph_text.h>

namespace tiledag {

Graph::Graph(detail::FlatGraph flat)
    : flat_(std::make_shared<const detail::FlatGraph>(std::move(flat))) {
  detail::check_limits(*flat_);
}

Graph Graph::load(const std::string& path) try {
  return Graph(detail::parse_graph(detail::read_file(path, detail::kMaxGraphBytes), path));
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

void Graph::save(const std::string& path) const try {
  const std::string bytes = text();
  if (bytes.size() > detail::kMaxGraphBytes) {
    detail::fail("cannot write {}: the graph takes {} bytes, and the limit is {}", path,
                 bytes.size(), detail::kMaxGraphBytes);
  }
  detail::write_file(path, bytes);
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

std::string Graph::text() const try {
  return detail::print_graph(*flat_);
} catch (const std::bad_alloc&) {
  detail::fail_out_of_memory();
}

}  // namespace tiledag

namespace tiledag::detail {

Graph with_names(const Graph& graph, const GraphNames& names) {
  const auto rename = [](auto& operands, const std::vector<std::string>& given) {
    for (size_t i = 0; i < operands.size() && i < given.size(); ++i) {
      if (!given[i].empty()) operands[i].name = given[i];
    }
  };
  FlatGraph flat = graph.flat();
  if (!names.graph.empty()) flat.name = names.graph;
  rename(flat.inputs, names.inputs);
  rename(flat.vars, names.vars);
  rename(flat.outputs, names.outputs);
  return Graph(std::move(flat));
}

}  // namespace tiledag::detail
