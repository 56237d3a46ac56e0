#include <tiledag/nodes/max_pool/geometry.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail::pool {
namespace {

class GeometryReader {
 public:
  GeometryReader(const NodeSite& site, const Dims& shape, const std::string& shown)
      : site_(site), shape_(shape), shown_(shown) {}

  Geometry read() {
    const Dims& rank = site_.attributes[kSpatialRank];
    if (rank != Dims{2} && rank != Dims{3})
      fail("{}: spatial_rank is 2 or 3, not {}", site_.who, to_string(rank));
    rank_ = rank[0];
    if (shape_.size() != rank_ + 1 && shape_.size() != rank_ + 2) {
      fail("{}: the axes are [N,]C,{}H,W, so there must be {} or {}, but {} has {}", site_.who,
           rank_ == 3 ? "D," : "", rank_ + 1, rank_ + 2, shown_, shape_.size());
    }
    Geometry geometry = {{}, rank_, shape_, shape_};
    for (size_t i = 0; i < rank_; ++i) {
      const size_t place = shape_.size() - rank_ + i;
      PoolAxis& axis = geometry.axes[3 - rank_ + i];
      axis = read_axis(i, shape_[place]);
      geometry.output_shape[place] = axis.output;
    }
    // These refuse a plane that overflows, which an empty tensor may have.
    const auto& [depth, height, width] = geometry.axes;
    element_count({depth.input, height.input, width.input});
    element_count({depth.output, height.output, width.output});
    return geometry;
  }

 private:
  bool flag(PoolAttribute which, std::string_view name) const {
    const Dims& values = site_.attributes[which];
    if (values != Dims{0} && values != Dims{1})
      fail("{}: {} is true or false, not {}", site_.who, name, to_string(values));
    return values[0] != 0;
  }

  int64_t value(PoolAttribute which, std::string_view name, size_t i, int64_t least) const {
    const Dims& values = site_.attributes[which];
    if (values.size() != 1 && values.size() != rank_) {
      fail("{}: {} is one integer or {}, but is {}", site_.who, name, rank_, to_string(values));
    }
    const int64_t value = values[values.size() == 1 ? 0 : i];
    if (value < least || value > INT32_MAX) {
      fail("{}: {} must be from {} to {}, but is {}", site_.who, name, least, INT32_MAX,
           to_string(values));
    }
    return value;
  }

  PoolAxis read_axis(size_t i, int64_t extent) const {
    const std::string_view name = kAxisNames[3 - rank_ + i];
    if (extent <= 0) {
      fail("{}: a window needs an element, but the {} of {} is {}", site_.who, name, shown_,
           extent);
    }
    const bool is_global = flag(kGlobalPooling, "global_pooling");
    if (is_global || flag(kAdaptive, "adaptive")) {
      const int64_t output = is_global ? 1 : value(kKernelSize, "kernel_size", i, 1);
      if (extent >= INT64_MAX / 2 / (output + 1))
        fail("{}: the {} of {} is too large for {} windows", site_.who, name, shown_, output);
      return {extent, output, true};
    }

    PoolAxis axis = {.input = extent, .size = value(kKernelSize, "kernel_size", i, 1)};
    axis.stride = site_.attributes[kStride].empty() ? axis.size : value(kStride, "stride", i, 1);
    axis.padding = value(kPadding, "padding", i, 0);
    axis.dilation = value(kDilation, "dilation", i, 1);
    if (axis.padding > axis.size / 2) {
      fail("{}: padding is at most half the kernel size, but along the {} they are {} and {}",
           site_.who, name, axis.padding, axis.size);
    }
    if (extent > INT64_MAX / 2) fail("{}: the {} of {} is too large", site_.who, name, shown_);
    const bool rounds_up = flag(kCeilMode, "ceil_mode");
    const int64_t room =
        extent + 2 * axis.padding - axis.reach() - 1 + (rounds_up ? axis.stride - 1 : 0);
    if (room < 0) {
      fail(
          "{}: no window fits: one spans {} along the {}, but {} has {}, and {} of padding on each "
          "side",
          site_.who, axis.reach() + 1, name, shown_, extent, axis.padding);
    }
    axis.output = room / axis.stride + 1;
    if ((axis.output - 1) * axis.stride >= extent + axis.padding) --axis.output;

    // Only a dilation longer than the axis can step over it, from a start in the padding. The first
    // real place repeats within `extent` windows.
    const int64_t suspects =
        std::min({axis.output, ceil_div(axis.padding, axis.stride), extent + 1});
    for (int64_t o = 0; axis.dilation > extent && o < suspects; ++o) {
      if (axis.window(o).first < extent) continue;
      fail(
          "{}: window {} along the {} has only padding: with a dilation of {} it steps over the {} "
          "of {}",
          site_.who, o, name, axis.dilation, extent, shown_);
    }
    return axis;
  }

  const NodeSite& site_;
  const Dims& shape_;
  const std::string& shown_;
  size_t rank_ = 0;
};

}  // namespace

Taps PoolAxis::window(int64_t o) const {
  if (is_adaptive) {
    const int64_t first = o * input / output;
    return {first, ceil_div((o + 1) * input, output) - first};
  }
  const int64_t start = o * stride - padding;
  const int64_t skipped = ceil_div(std::max<int64_t>(-start, 0), dilation);
  return {start + skipped * dilation, std::min(size, ceil_div(input - start, dilation)) - skipped};
}

int64_t PoolAxis::most_taps() const {
  return std::min(input,
                  is_adaptive ? ceil_div(input, output) + (input % output != 0 ? 1 : 0) : size);
}

double Geometry::window_size() const {
  double size = 1;
  for (const PoolAxis& axis : axes) size *= static_cast<double>(axis.most_taps());
  return size;
}

Geometry forward_geometry(const NodeSite& site) {
  return GeometryReader(site, site.shapes[0], "x " + site.describe(0)).read();
}

Geometry gradient_geometry(const NodeSite& site) {
  const Dims& shape = site.shapes.size() > 2 ? site.shapes[2] : site.attributes[kXShape];
  return GeometryReader(site, shape, "x_shape " + to_string(shape)).read();
}

}  // namespace tiledag::detail::pool
