#include <tiledag/report/tile_picture.h>

#include <algorithm>

#include <fmt/format.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/report/markup.h>
#include <tiledag/runtime/node_plan.h>
#include <tiledag/tiling/cpu/cpu_planner.h>
#include <tiledag/tiling/gpu/gpu_planner.h>

namespace tiledag::detail::report {
namespace {

struct Plane {
  int64_t rows = 1;
  int64_t columns = 1;
  std::string text() const {
    return rows == 1 ? grouped(columns) : grouped(rows) + " × " + grouped(columns);
  }
};

struct Tiles {
  Plane nest;  ///< its last two loops
  Plane tile;
  Plane count;  ///< of tiles
  int lanes = 1;
  std::string caption;
};

struct Area {
  double x, y, width, height;
};

/// Cells, of which the first is marked. Where they are too many, dots stand for most. Gives the
/// first.
Area paint_grid(std::string& svg, Area area, Plane cells, Plane most, std::string_view kind) {
  const Plane drawn = {std::min(cells.rows, most.rows), std::min(cells.columns, most.columns)};
  const double width = area.width / static_cast<double>(drawn.columns);
  const double height = area.height / static_cast<double>(drawn.rows);
  for (int row = 0; row < drawn.rows; ++row) {
    for (int column = 0; column < drawn.columns; ++column) {
      const double x = area.x + column * width;
      const double y = area.y + row * height;
      const bool skips_rows = drawn.rows < cells.rows && row == drawn.rows - 2;
      const bool skips_columns = drawn.columns < cells.columns && column == drawn.columns - 2;
      svg +=
          skips_rows || skips_columns
              ? fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="1.3"/>)", x + width / 2,
                            y + height / 2)
              : fmt::format(
                    R"(<rect class="{}{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)",
                    kind, row + column == 0 ? " first" : "", x, y, width, height);
    }
  }
  return {area.x, area.y, width, height};
}

std::string picture_of(const Tiles& tiles, int64_t elements) {
  constexpr double kTop = 22;
  constexpr double kHeight = 84;
  constexpr double kStrip = 20;
  const bool spans_rows =
      tiles.tile.columns < tiles.lanes ||
      (tiles.tile.rows > 1 && tiles.tile.columns % tiles.lanes != 0 && tiles.tile.columns <= 64);
  const Plane vectors = spans_rows
                            ? Plane{1, ceil_div(tiles.tile.rows * tiles.tile.columns, tiles.lanes)}
                            : Plane{tiles.tile.rows, ceil_div(tiles.tile.columns, tiles.lanes)};
  const int64_t planes = elements / (tiles.nest.rows * tiles.nest.columns);
  const Area nest = {1, kTop, 150, tiles.nest.rows == 1 ? kStrip : kHeight};
  const Area tile = {190, kTop, 150, vectors.rows == 1 ? kStrip : 48};
  const Area vector = {190, tile.y + tile.height + 22, std::min(150.0, 18.0 * tiles.lanes), 14};

  std::string svg;
  const auto label = [&](double x, double y, const std::string& text) {
    svg += fmt::format(R"(<text x="{}" y="{}">{}</text>)", x, y, text);
  };
  const Area first_tile = paint_grid(svg, nest, tiles.count, {8, 10}, "tile");
  paint_grid(svg, tile, vectors, {6, 8}, "vector");
  paint_grid(svg, vector, {1, tiles.lanes}, {1, 16}, "lane");
  svg += fmt::format(R"(<path d="M{0:.1f} {1}H{2}M{0:.1f} {3:.1f}L{2} {4}V{5}"/>)",
                     first_tile.x + first_tile.width, kTop, tile.x, kTop + first_tile.height,
                     kTop + tile.height, vector.y);
  label(nest.x, kTop - 8, "loops " + tiles.nest.text());
  label(tile.x, kTop - 8, "tile " + tiles.tile.text());
  label(nest.x, nest.y + nest.height + 15,
        counted(tiles.count.rows * tiles.count.columns, "tile") +
            (planes > 1 ? fmt::format(", {} times", grouped(planes)) : ""));
  label(vector.x, vector.y + vector.height + 15, "vector of " + counted(tiles.lanes, "lane"));
  return fmt::format(
      R"(<figure><svg class="tiles" viewBox="0 0 342 {}" aria-label="The tiles">{}</svg><figcaption>{}</figcaption></figure>)",
      std::max(nest.y + nest.height, vector.y + vector.height) + 20, svg, tiles.caption);
}

std::string node_picture(const std::optional<NodeTiles>& tiles) {
  if (!tiles) return "";
  const Plane nest = {tiles->rows, tiles->columns};
  const Plane tile = {std::min(tiles->tile_rows, nest.rows),
                      std::min(tiles->tile_columns, nest.columns)};
  const Plane count = {ceil_div(nest.rows, tile.rows), ceil_div(nest.columns, tile.columns)};
  std::string svg;
  paint_grid(svg, {1, 22, 220, 84}, count, {8, 14}, "tile");
  return fmt::format(
      R"(<figure><svg class="tiles" viewBox="0 0 342 110" aria-label="The tiles">{}<text x="1" y="14">)"
      "{}, in {} of {}</text></svg><figcaption>{}</figcaption></figure>",
      svg, nest.text(), counted(count.rows * count.columns, "tile"), tile.text(),
      escaped(tiles->caption));
}

}  // namespace

std::string tile_picture(const NodeStep& step, const CpuTarget& target) {
  CpuNodePlanner* const plan = planners_of(*step.definition).cpu;
  return plan != nullptr ? node_picture(plan(step, target).tiles) : "";
}

std::string tile_picture(const NodeStep& step, const GpuTarget& target) {
  return node_picture(planners_of(*step.definition).cuda(step, target).tiles);
}

std::string tile_picture(const Region& region, const CpuTarget& target) {
  const CpuPlan plan = plan_for_cpu(region, target);
  const CpuSchedule& schedule = plan.schedule;
  const CpuParams layout(schedule.axes, schedule.operands.size());
  const auto plane = [&](CpuParams::AxisWord word) {
    const auto along = [&](int axis) {
      return axis < 0 ? 1 : plan.params[layout.axis_word(axis, word)];
    };
    return Plane{along(schedule.row_axis), along(schedule.column_axis)};
  };
  Tiles tiles = {plane(CpuParams::extent), plane(CpuParams::block), plane(CpuParams::count),
                 schedule.lanes,
                 "Threads share out the tiles. A step of the inner loop takes one vector."};
  if (schedule.kind == ScheduleKind::inner_reduce) {
    tiles.nest.rows = tiles.count.rows = region.kept_count();
    tiles.caption =
        "Each row is a group. A tile is reduced in registers, and then joins its group's total.";
  } else if (region.reduced != 0) {
    tiles.caption =
        "Each column is a group. Threads share out the strips of tiles, and walk down them.";
  }
  return picture_of(tiles, element_count(region.extents));
}

std::string tile_picture(const Region& region, const GpuTarget& target) {
  const GpuPlan plan = plan_for_gpu(region, target);
  const GpuSchedule& schedule = plan.schedule;
  const int64_t elements = element_count(region.extents);
  Tiles tiles = {{},
                 {},
                 {},
                 schedule.width,
                 fmt::format("A block of {} threads takes a tile. ", plan.threads)};
  if (schedule.is_reduction()) {
    const int64_t teams = schedule.threads / schedule.team;
    const int64_t piece = ceil_div(region.reduced_count(), region.pieces);
    const bool is_inner = schedule.kind == ScheduleKind::inner_reduce;
    tiles.nest = is_inner ? Plane{region.kept_count(), region.reduced_count()}
                          : Plane{region.reduced_count(), region.kept_count()};
    tiles.tile = is_inner ? Plane{teams, piece} : Plane{piece, teams * schedule.width};
    tiles.caption += fmt::format("Each {} is a group, which has {}.", is_inner ? "row" : "column",
                                 counted(schedule.team, "thread"));
  } else if (schedule.kind == ScheduleKind::transposed) {
    tiles.nest = {region.extents[plan.axes[plan.axes.size() - 2]],
                  region.extents[plan.axes.back()]};
    tiles.tile = {schedule.tile_rows, schedule.tile_columns};
    tiles.caption += "Operands that run down its columns are transposed in shared memory.";
  } else {
    const int64_t run = int64_t{plan.threads} * schedule.width;
    const int64_t row = region.extents.back();
    // A run is drawn in rows only where it is whole rows, or a whole part of one.
    tiles.nest = run % row == 0 || row % run == 0 ? Plane{elements / row, row} : Plane{1, elements};
    tiles.tile = {std::max<int64_t>(run / tiles.nest.columns, 1), run};
    tiles.caption = fmt::format("A block of {} threads takes {}: one vector of each for a thread.",
                                plan.threads, counted(schedule.unroll, "tile"));
  }
  tiles.tile = {std::min(tiles.tile.rows, tiles.nest.rows),
                std::min(tiles.tile.columns, tiles.nest.columns)};
  tiles.count = {ceil_div(tiles.nest.rows, tiles.tile.rows),
                 ceil_div(tiles.nest.columns, tiles.tile.columns)};
  return picture_of(tiles, elements);
}

}  // namespace tiledag::detail::report
