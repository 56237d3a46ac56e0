#include <tiledag/dag/graph.h>

#include <utility>

#include <tiledag/dag/fail.h>
#include <tiledag/dag/file_io.h>
#include <tiledag/dag/flat_graph.h>
#include <tiledag/dag/graph_syntax.h>
#include <tiledag/dag/graph_text.h>

namespace tiledag {

Graph::Graph(detail::FlatGraph flat)
    : flat_(std::make_shared<const detail::FlatGraph>(std::move(flat))) {
  detail::check_limits(*flat_);
}

Graph Graph::load(const std::string& path) {
  return Graph(detail::parse_graph(detail::read_file(path, detail::kMaxGraphBytes), path));
}

void Graph::save(const std::string& path) const {
  const std::string bytes = text();
  if (bytes.size() > detail::kMaxGraphBytes) {
    detail::fail("cannot write {}: the graph takes {} bytes, and the limit is {}", path,
                 bytes.size(), detail::kMaxGraphBytes);
  }
  detail::write_file(path, bytes);
}

std::string Graph::text() const { return detail::print_graph(*flat_); }

}  // namespace tiledag
