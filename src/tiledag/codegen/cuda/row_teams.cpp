#include <tiledag/codegen/cuda/row_teams.h>

#include <algorithm>
#include <bit>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail::gpu {
namespace {

int power_of_two_holding(int64_t count, int most) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(count), most));
}

}  // namespace

RowTeams::RowTeams(bool is_along, std::initializer_list<const Slot*> slots)
    : is_along(is_along),
      row_axis(static_cast<int>((*slots.begin())->rank()) - 2),
      neighbours((*slots.begin())->shape[row_axis]),
      length((*slots.begin())->shape[row_axis + 1]) {
  int widest = 2;
  for (const Slot* slot : slots) {
    const Operand* tensor = slot == nullptr ? nullptr : slot->largest_operand();
    if (tensor != nullptr) widest = std::max(widest, size_of(tensor->dtype));
  }
  vector = power_of_two_holding(is_along ? length : neighbours, 16 / widest);
}

void RowTeams::share(int turns, int most_threads) {
  constexpr int kWarp = 32;
  if (is_along) {
    // Up to a warp, neighbouring threads read neighbouring vectors of one row.
    const int64_t vectors = ceil_div(length, vector);
    team = std::max(power_of_two_holding(vectors, kWarp),
                    power_of_two_holding(ceil_div(vectors, turns), most_threads));
    return;
  }
  constexpr int kFewestAbreast = 4;  // two sectors
  const int least = power_of_two_holding(teams_among_neighbours(), kFewestAbreast);
  team = power_of_two_holding(ceil_div(length, turns), most_threads / least);
  abreast = team == 1 ? 1
                      : power_of_two_holding(teams_among_neighbours(),
                                             std::clamp(256 / team, least, kWarp));
}

uint32_t RowTeams::threads() const { return std::max(128, team * abreast); }
int64_t RowTeams::teams_among_neighbours() const {
  return is_along ? neighbours : ceil_div(neighbours, vector);
}
int64_t RowTeams::blocks_for(int64_t teams) const { return ceil_div(teams, threads() / team); }

void RowTeams::declare_in(CudaNodeSource& source) const {
  source.threads = threads();
  source.preamble += fmt::format(
      "constexpr int kThreads = {}, kTeam = {}, kAbreast = {}, kVector = {}, kRowAxis = {};\n"
      "constexpr bool kAlong = {}, kRagged = {};\n",
      threads(), team, abreast, vector, row_axis, is_along,
      (is_along ? length : neighbours) % vector != 0);
  source.headers.emplace_back("codegen/cuda/row_teams.cuh");
  source.add_index("length", length);
  source.add_index("neighbours", neighbours);
}

std::string RowTeams::describe() const {
  return is_along
             ? fmt::format("{} threads for each row, with vectors of {} along it", team, vector)
             : fmt::format("{} threads for each vector of {} rows, {} teams abreast", team, vector,
                           abreast);
}

}  // namespace tiledag::detail::gpu
