#pragma once

#include <memory>
#include <string>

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

}  // namespace tiledag
