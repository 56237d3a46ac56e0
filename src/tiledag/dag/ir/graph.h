#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tiledag/dag/numbers/scalar.h>

namespace tiledag {

namespace detail {
struct FlatGraph;
}

/// The flat form of a DAG. It never changes, and is cheap to copy.
class Graph {
 public:
  /// Reads a .tdg file.
  static Graph load(const std::string& path);
  /// Writes a .tdg file: whole, or not at all.
  void save(const std::string& path) const;
  /// What save writes.
  std::string text() const;

  /// Internal. Throws Error for a graph past a limit.
  explicit Graph(detail::FlatGraph flat);
  /// Internal.
  const detail::FlatGraph& flat() const { return *flat_; }

 private:
  std::shared_ptr<const detail::FlatGraph> flat_;
};

/// The last, optional argument of graph_of, compile and fuse.
struct GraphOptions {
  /// What messages and generated code call the operator.
  std::string name = {};
  /// Lets math leave the documented error bounds, and differ between devices.
  bool fast_math = false;
};

/// An attribute of a DAG's hand-written nodes, such as {"kernel_size", {3, 3}} or {"tau", 0.5}.
struct CallAttribute {
  CallAttribute(std::string name, Scalar value) : name(std::move(name)), values{value} {}
  CallAttribute(std::string name, std::initializer_list<Scalar> values)
      : name(std::move(name)), values(values) {}

  std::string name;
  std::vector<Scalar> values;
};

using CallAttributes = std::vector<CallAttribute>;

namespace detail {

/// Names in the order of the operands. Where one is empty or missing, the old name stays.
struct GraphNames {
  std::string graph = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> vars = {};
  std::vector<std::string> outputs = {};
};

Graph with_names(const Graph& graph, const GraphNames& names);

}  // namespace detail
}  // namespace tiledag
