#include <tiledag/report/roofline.h>

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <tiledag/report/markup.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail::report {
namespace {

struct NominalGpu {
  int architecture;
  std::string_view name;
  double gigabytes_per_second;
  double f32_teraflops;  ///< with a fused multiply-add as two
};
constexpr NominalGpu kNominalGpus[] = {
    {75, "T4", 320, 8.1},         {80, "A100 80GB SXM", 2039, 19.5}, {86, "A10", 600, 31.2},
    {89, "L40S", 864, 91.6},      {90, "H100 SXM", 3350, 67},        {100, "B200", 8000, 75},
    {120, "RTX 5090", 1792, 105},
};

}  // namespace

Peaks cpu_peaks(const CpuTarget& target, int threads) {
  constexpr double kHertz = 3e9;
  constexpr double kCoreBytesPerSecond = 16e9;
  constexpr double kMostBytesPerSecond = 100e9;
  const int lanes = target.vector_bytes() / 4;
  return {
      std::min(threads * kCoreBytesPerSecond, kMostBytesPerSecond), threads * kHertz * 2 * lanes,
      fmt::format("assumed for {}, each with two instructions of {} lanes a cycle at {}, and {} "
                  "of memory up to {} in all. Data in a cache moves faster",
                  counted(threads, "core"), lanes, with_prefix(kHertz, "Hz"),
                  with_prefix(kCoreBytesPerSecond, "B/s"),
                  with_prefix(kMostBytesPerSecond, "B/s"))};
}

Peaks gpu_peaks(int architecture) {
  const NominalGpu* gpu = kNominalGpus;
  while (gpu + 1 != std::end(kNominalGpus) && gpu[1].architecture <= architecture) ++gpu;
  return {gpu->gigabytes_per_second * 1e9, gpu->f32_teraflops * 1e12 / 2,
          fmt::format("the nominal figures of an NVIDIA {} (sm_{}), without its tensor cores",
                      gpu->name, gpu->architecture)};
}

double operation_count(const FlatGraph& graph, const std::vector<Operand>& inputs,
                       const Dims& extents, AxisMask reduced) {
  std::vector<AxisMask> varies(graph.nodes.size());
  double total = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const NodeId arg : node.args) varies[id] |= varies[arg];
    for (size_t axis = 0; node.op == Op::input && axis < extents.size(); ++axis) {
      if (node.immediate >= inputs.size() || inputs[node.immediate].strides[axis] != 0)
        varies[id] |= AxisMask{1} << axis;
    }
    if (node.args.size() == 0) continue;
    const AxisMask axes = varies[id] | (is_reduction(node.op) ? reduced : 0);
    total += static_cast<double>(instruction_cost(node)) *
             static_cast<double>(count_along(extents, axes));
    if (is_reduction(node.op)) varies[id] &= ~reduced;
  }
  return total;
}

std::string roofline_picture(double bytes, double operations, const Peaks& peaks) {
  constexpr double kLeft = 8;
  constexpr double kRight = 334;
  constexpr double kTop = 22;
  constexpr double kBottom = 104;
  const double ridge = peaks.operations_per_second / peaks.bytes_per_second;
  const double intensity = operations / std::max(bytes, 1.0);
  const double shown = std::max(intensity, 1.0 / 64);
  const double low = std::floor(std::log10(std::min({shown, ridge, 0.1})));
  const double high = std::ceil(std::log10(3 * std::max(shown, ridge)));
  const auto x_of = [&](double value) {
    return kLeft + (std::log10(value) - low) / (high - low) * (kRight - kLeft);
  };
  const auto y_of = [&](double value) {
    const double climbed = (std::log10(std::min(value, ridge)) - low) / (std::log10(ridge) - low);
    return kBottom - 6 - climbed * (kBottom - 6 - kTop);
  };

  std::string svg;
  for (int power = static_cast<int>(low); power <= high; ++power) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="{4}">{5:g}</text>)",
        x_of(std::pow(10, power)), kTop, kBottom, kBottom + 13,
        power == low    ? "start"
        : power == high ? "end"
                        : "middle",
        std::pow(10, power));
  }
  const bool needs_memory = intensity < ridge;
  const bool labels_left = x_of(shown) > kRight - 80;
  svg += fmt::format(
      R"(<path class="roof" d="M{0} {1}V{2:.1f}L{3:.1f} {4}H{5}V{1}"/><path class="step" d="M{6:.1f} {1}V{7:.1f}"/>)"
      R"(<circle cx="{6:.1f}" cy="{7:.1f}" r="4.5"/><text x="{8:.1f}" y="{9}" text-anchor="{10}" class="step">this kernel</text>)"
      R"(<text x="{0}" y="{11}">memory {12}</text><text x="{5}" y="{11}" text-anchor="end">arithmetic {13}</text>)"
      R"(<text x="171" y="{14}" text-anchor="middle">operations for each byte</text>)",
      kLeft, kBottom, kBottom - 6, x_of(ridge), kTop, kRight, x_of(shown), y_of(shown),
      x_of(shown) + (labels_left ? -7 : 7), kBottom - 5, labels_left ? "end" : "start", kTop - 8,
      with_prefix(peaks.bytes_per_second, "B/s"), with_prefix(peaks.operations_per_second, "op/s"),
      kBottom + 27);
  const double seconds =
      std::max(bytes / peaks.bytes_per_second, operations / peaks.operations_per_second);
  return fmt::format(
      R"(<figure><svg class="roofline" viewBox="0 0 342 136" aria-label="The roofline">{}</svg>)"
      "<figcaption>It moves <b>{}</b> and does about <b>{}</b>, or {:.3g} for each byte. At these "
      "peaks <b>{}</b> bounds it, to {}. That is a model, not a measurement: the peaks are {}."
      "</figcaption></figure>",
      svg, with_prefix(bytes, "B"), with_prefix(operations, "op"), intensity,
      needs_memory ? "memory" : "arithmetic", with_prefix(seconds, "s"), peaks.source);
}

}  // namespace tiledag::detail::report
