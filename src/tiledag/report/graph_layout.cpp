#include <tiledag/report/graph_layout.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>
#include <utility>

namespace tiledag::detail::report {
namespace {

constexpr double kGap = 14;
constexpr int64_t kMostLanePoints = 100'000;
constexpr int kOrderingSweeps = 6;
constexpr int kPlacingSweeps = 24;
/// Beside that of a link. Without it, long branches drift far apart.
constexpr double kPullToMiddle = 0.12;

/// A box, or a point of a lane.
struct Vertex {
  struct Link {
    size_t other;
    double offset;  ///< from the other's middle to where this one would like its own
  };
  int layer = 0;
  double width = 0;
  double x = 0;
  size_t place = 0;  ///< in its layer
  std::vector<Link> above = {};
  std::vector<Link> below = {};
};

/// Each box lies just above its first user, so an input or a constant appears where it is needed.
void assign_layers(std::vector<Box>& boxes) {
  for (Box& box : boxes) {
    for (const size_t source : box.sources)
      box.layer = std::max(box.layer, boxes[source].layer + 1);
  }
  std::vector<int> first_use(boxes.size(), INT_MAX);
  for (size_t i = boxes.size(); i-- > 0;) {
    if (first_use[i] != INT_MAX) boxes[i].layer = first_use[i] - 1;
    for (const size_t source : boxes[i].sources)
      first_use[source] = std::min(first_use[source], boxes[i].layer);
  }
}

void size_lanes(std::vector<Box>& boxes) {
  std::vector<int> lengths(boxes.size());
  for (const Box& box : boxes) {
    for (const size_t source : box.sources)
      lengths[source] = std::max(lengths[source], box.layer - boxes[source].layer - 1);
  }
  std::vector<size_t> shortest_first(boxes.size());
  std::iota(shortest_first.begin(), shortest_first.end(), 0);
  std::ranges::sort(shortest_first, {}, [&](size_t i) { return std::pair(lengths[i], i); });
  int64_t points = 0;
  for (const size_t i : shortest_first) {
    points += lengths[i];
    if (points > kMostLanePoints) break;
    boxes[i].lane.resize(lengths[i]);
  }
}

class Layers {
 public:
  explicit Layers(std::vector<Box>& boxes) : boxes_(boxes) {
    for (const Box& box : boxes) vertices_.push_back({box.layer, box.width});
    for (size_t i = 0; i < boxes.size(); ++i) {
      lane_starts_.push_back(vertices_.size());
      for (int step = 1; step <= std::ssize(boxes[i].lane); ++step) {
        vertices_.push_back({boxes[i].layer + step});
        link(step == 1 ? i : vertices_.size() - 2, vertices_.size() - 1, 0);
      }
    }
    for (size_t i = 0; i < boxes.size(); ++i) {
      for (size_t port = 0; port < boxes[i].sources.size(); ++port) {
        const size_t source = boxes[i].sources[port];
        const int passed = boxes[i].layer - boxes[source].layer - 1;
        if (passed > std::ssize(boxes[source].lane)) continue;
        link(passed == 0 ? source : lane_starts_[source] + passed - 1, i, boxes[i].port(port));
      }
    }
  }

  double arrange() {
    order_depth_first();
    for (int sweep = 0; sweep < kOrderingSweeps + kPlacingSweeps; ++sweep) {
      const bool downward = sweep % 2 == 0;
      for (size_t i = 0; i < layers_.size(); ++i)
        settle(layers_[downward ? i : layers_.size() - 1 - i], downward, sweep < kOrderingSweeps);
    }
    for (int round = 0; round < 3; ++round) {
      for (size_t i = 0; i < boxes_.size(); ++i) straighten_lane(i);
    }
    double left = vertices_[0].x;
    double right = left;
    for (const Vertex& vertex : vertices_) {
      left = std::min(left, vertex.x - vertex.width / 2);
      right = std::max(right, vertex.x + vertex.width / 2);
    }
    for (size_t i = 0; i < boxes_.size(); ++i) {
      boxes_[i].x = vertices_[i].x - left;
      for (size_t step = 0; step < boxes_[i].lane.size(); ++step)
        boxes_[i].lane[step] = vertices_[lane_starts_[i] + step].x - left;
    }
    return right - left;
  }

 private:
  void link(size_t upper, size_t lower, double port) {
    vertices_[upper].below.push_back({lower, port});
    vertices_[lower].above.push_back({upper, -port});
  }

  /// Up from the outputs, which draws a tree with no crossing.
  void order_depth_first() {
    std::vector<size_t> pending;
    for (size_t i = boxes_.size(); i-- > 0;) {
      if (vertices_[i].below.empty()) pending.push_back(i);
    }
    std::vector<bool> seen(vertices_.size());
    while (!pending.empty()) {
      const size_t next = pending.back();
      pending.pop_back();
      if (seen[next]) continue;
      seen[next] = true;
      Vertex& vertex = vertices_[next];
      if (std::ssize(layers_) <= vertex.layer) layers_.resize(vertex.layer + 1);
      std::vector<size_t>& layer = layers_[vertex.layer];
      if (!layer.empty()) vertex.x = vertices_[layer.back()].x + distance(layer.back(), next);
      layer.push_back(next);
      for (size_t i = vertex.above.size(); i-- > 0;) pending.push_back(vertex.above[i].other);
    }
  }

  double distance(size_t a, size_t b) const {
    return (vertices_[a].width + vertices_[b].width) / 2 + kGap;
  }

  /// Moves each vertex toward its neighbours, as far as the others of its layer allow.
  void settle(std::vector<size_t>& layer, bool downward, bool may_reorder) {
    for (const size_t i : layer) {
      Vertex& vertex = vertices_[i];
      double sum = 0;
      double weights = kPullToMiddle;
      for (const bool is_above : {true, false}) {
        const double weight = is_above == downward ? 1 : may_reorder ? 0.01 : 0.5;
        for (const Vertex::Link& link : is_above ? vertex.above : vertex.below) {
          sum += weight * (vertices_[link.other].x + link.offset);
          weights += weight;
        }
      }
      vertex.x = sum / weights;
    }
    if (may_reorder)
      std::ranges::sort(layer, {}, [&](size_t i) { return std::pair(vertices_[i].x, i); });
    push_apart(layer);
  }

  /// The nearest places that keep the order and the gaps: neighbours that collide move as one run.
  /// A lane gives way less than a box, so that it stays straight.
  void push_apart(const std::vector<size_t>& layer) {
    struct Run {
      double sum;
      double weight;
      size_t end;
      double start() const { return sum / weight; }
    };
    std::vector<double> packed(layer.size());
    std::vector<Run> runs;
    for (size_t i = 0; i < layer.size(); ++i) {
      if (i > 0) packed[i] = packed[i - 1] + distance(layer[i - 1], layer[i]);
      const Vertex& vertex = vertices_[layer[i]];
      const double weight = vertex.width == 0 ? 3 : vertex.above.empty() ? 0.2 : 1;
      Run run = {weight * (vertex.x - packed[i]), weight, i + 1};
      for (; !runs.empty() && runs.back().start() > run.start(); runs.pop_back()) {
        run.sum += runs.back().sum;
        run.weight += runs.back().weight;
      }
      runs.push_back(run);
    }
    size_t i = 0;
    for (const Run& run : runs) {
      for (; i < run.end; ++i) {
        vertices_[layer[i]].x = run.start() + packed[i];
        vertices_[layer[i]].place = i;
      }
    }
  }

  /// Narrows [low, high] to where a vertex can be, between its neighbours.
  std::pair<double, double> room_for(size_t i, double low, double high) const {
    const std::vector<size_t>& layer = layers_[vertices_[i].layer];
    const size_t place = vertices_[i].place;
    if (place > 0)
      low = std::max(low, vertices_[layer[place - 1]].x + distance(layer[place - 1], i));
    if (place + 1 < layer.size())
      high = std::min(high, vertices_[layer[place + 1]].x - distance(layer[place + 1], i));
    return {low, high};
  }

  /// Makes a lane of as few straight runs as there is room for, each near where the last one was.
  void straighten_lane(size_t box) {
    const size_t end = lane_starts_[box] + boxes_[box].lane.size();
    double x = vertices_[box].x;
    for (size_t first = lane_starts_[box], last = first; first < end; first = last) {
      std::pair<double, double> room = room_for(last++, -HUGE_VAL, HUGE_VAL);
      for (; last < end; ++last) {
        const auto narrower = room_for(last, room.first, room.second);
        if (narrower.first > narrower.second) break;
        room = narrower;
      }
      x = std::min(std::max(x, room.first), room.second);
      for (size_t i = first; i < last; ++i) vertices_[i].x = x;
    }
  }

  std::vector<Box>& boxes_;
  std::vector<Vertex> vertices_;  ///< the boxes, then their lanes
  std::vector<size_t> lane_starts_;
  std::vector<std::vector<size_t>> layers_;
};

}  // namespace

double Box::port(size_t source) const {
  const auto count = static_cast<double>(sources.size());
  return (static_cast<double>(source) - (count - 1) / 2) * std::min(24.0, width / count);
}

double lay_out(std::vector<Box>& boxes) {
  assign_layers(boxes);
  size_lanes(boxes);
  return Layers(boxes).arrange();
}

}  // namespace tiledag::detail::report
