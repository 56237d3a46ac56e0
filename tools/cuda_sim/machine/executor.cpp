// Blocks run one after another. Within a block, each warp runs until it ends or has to wait, so
// warps are as far out of step as their barriers allow.
#include "machine/executor.h"

#include <algorithm>
#include <cfenv>
#include <memory>

#include "fault.h"
#include "machine/request.h"

namespace cuda_sim {
namespace {

// A warp gives way after this many steps, in case it is spinning on another warp's store.
constexpr u64 kTimeSlice = 1 << 18;

// Lanes of one warp that are at the same instruction.
struct Path {
  enum State { kReady, kAwaitingLanes, kAtBarrier };
  uint32_t pc;
  LaneMask lanes;
  State state = kReady;
};

struct WarpRun {
  std::unique_ptr<Warp> warp;  // held from its first step to its last
  std::vector<Path> paths;
  LaneMask live = 0;
  u64 steps = 0;
  bool arrived = false;
};

struct Arrival {
  int warp;
  bool waits;
  uint32_t threads;  // that the barrier expects; 0 for all
  SharedMemory::Knowledge knowledge;
};

// The caller may have changed the rounding mode, or set flush-to-zero.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

Dim3 unflatten(u64 index, Dim3 size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

std::string show(Dim3 index) { return concat("(", index[0], ",", index[1], ",", index[2], ")"); }

LaneMask guarded(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  if (instruction.guard == kNoSlot) return lanes;
  const Lanes& guard = warp[instruction.guard];
  LaneMask set = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    set |= static_cast<LaneMask>(guard[lane] & 1) << lane;
  return lanes & (instruction.guard_negated ? ~set : set);
}

class Executor {
 public:
  Executor(const Kernel& kernel, const Launch& launch, GlobalMemory& memory,
           TiledagSimCounters& counters)
      : kernel_(kernel),
        launch_(launch),
        counters_(counters),
        runs_((volume(launch.block) + kWarpSize - 1) / kWarpSize),
        memories_{memory,
                  launch.device,
                  launch.params,
                  SharedMemory(kernel, launch.dynamic_shared_bytes, static_cast<int>(runs_.size())),
                  SectorCounter(counters.global_loads),
                  SectorCounter(counters.global_stores)} {
    for (u64 thread = 0; thread < runs_.size() * kWarpSize; ++thread) {
      thread_indices_.push_back(unflatten(thread, launch.block));
    }
  }

  void run_grid() {
    try {
      for (u64 block = 0; block < volume(launch_.grid); ++block) {
        block_index_ = unflatten(block, launch_.grid);
        run_block();
      }
    } catch (const Fault& fault) {
      const int thread = blamed_warp_->index * kWarpSize + blamed_warp_->blamed_lane;
      fail(fault.result, "kernel ", kernel_.name, ", PTX line ", blamed_instruction_->line,
           ", block ", show(block_index_), ", thread ", show(thread_indices_[thread]), ": ",
           fault.text);
    }
  }

 private:
  void run_block() {
    memories_.shared.start_block();
    memories_.loads.start_block();
    memories_.stores.start_block();
    for (auto& arrivals : barriers_) arrivals.clear();
    u64 threads_left = volume(launch_.block);
    for (WarpRun& run : runs_) {
      run.live = threads_left >= kWarpSize ? kAllLanes : (1U << threads_left) - 1;
      run.paths = {{0, run.live}};
      run.steps = 0;
      threads_left -= kWarpSize;
    }
    while (live_warps() > 0) {
      bool progress = false;
      for (size_t index = 0; index < runs_.size(); ++index) {
        progress |= run_warp(runs_[index], static_cast<int>(index));
      }
      for (auto& arrivals : barriers_) progress |= release(arrivals);
      if (!progress) report_deadlock();
    }
  }

  size_t live_warps() const {
    return std::count_if(runs_.begin(), runs_.end(), [](auto& run) { return run.live != 0; });
  }

  void blame(WarpRun& run, const Path& path) {
    blamed_warp_ = run.warp.get();
    blamed_warp_->blamed_lane = std::countr_zero(path.lanes);
    blamed_instruction_ = &kernel_.code[path.pc];
  }

  [[noreturn]] void report_deadlock() {
    WarpRun& run = *std::find_if(runs_.begin(), runs_.end(), [](auto& r) { return r.live != 0; });
    blame(run, run.paths[0]);
    fail(kLaunchFailed, "deadlock: it waits for threads that wait elsewhere or have ended");
  }

  std::unique_ptr<Warp> new_warp() {
    auto warp = std::make_unique<Warp>();
    Lanes junk;
    junk.fill(kJunk);
    warp->slots.assign(kernel_.slot_count, junk);
    warp->frames.assign(size_t{kernel_.frame_bytes} * kWarpSize, kJunk & 0xFF);
    warp->memories = &memories_;
    warp->counters = &counters_;
    for (const auto& [slot, value] : kernel_.constants) (*warp)[slot].fill(value);
    return warp;
  }

  void start(WarpRun& run, int index) {
    if (idle_.empty()) idle_.push_back(new_warp());
    run.warp = std::move(idle_.back());
    idle_.pop_back();
    run.warp->index = index;
    ThreadPlace place{
        launch_.grid, launch_.block, block_index_, {}, 0, launch_.dynamic_shared_bytes};
    for (const auto& [slot, read, axis, uniform] : kernel_.specials) {
      Lanes& values = (*run.warp)[slot];
      for (int lane = 0; lane < (uniform ? 1 : kWarpSize); ++lane) {
        place.thread = index * kWarpSize + lane;
        place.thread_index = thread_indices_[place.thread];
        values[lane] = read(place, axis);
      }
      if (uniform) values.fill(u64{values[0]});
    }
  }

  // Returns whether the warp did anything.
  bool run_warp(WarpRun& run, int index) {
    if (run.live == 0 || run.arrived) return false;
    if (!run.warp) start(run, index);
    const u64 first_step = run.steps;
    while (run.steps < first_step + kTimeSlice) {
      if (!run_earliest_path(run) && !release_warp_barrier(run)) break;
    }
    if (run.live == 0) {
      idle_.push_back(std::move(run.warp));
    } else if (run.steps > launch_.step_limit) {
      blame(run, run.paths[0]);
      fail(kLaunchTimeout, "the warp has not ended after ", launch_.step_limit, " steps");
    } else if (std::all_of(run.paths.begin(), run.paths.end(),
                           [](const Path& path) { return path.state == Path::kAtBarrier; })) {
      arrive(run, run.paths[0], true);
    }
    return run.steps != first_step;
  }

  // Removes the paths at `pc` that are not at a barrier, and returns their lanes.
  static LaneMask gather(WarpRun& run, uint32_t pc) {
    LaneMask lanes = 0;
    std::erase_if(run.paths, [&](const Path& path) {
      const bool here = path.pc == pc && path.state != Path::kAtBarrier;
      if (here) lanes |= path.lanes;
      return here;
    });
    return lanes;
  }

  const Path* earliest(const WarpRun& run) const {
    const Path* best = nullptr;
    for (const Path& path : run.paths) {
      if (path.state != Path::kReady) continue;
      if (best == nullptr || kernel_.code[path.pc].rank < kernel_.code[best->pc].rank) best = &path;
    }
    return best;
  }

  // Runs the earliest lanes up to a change of flow, or until they catch up with others.
  bool run_earliest_path(WarpRun& run) {
    const Path* first = earliest(run);
    if (first == nullptr) return false;
    const uint32_t start_pc = first->pc;
    const LaneMask lanes = gather(run, start_pc);
    const Path* rival = earliest(run);
    const uint32_t rival_rank = rival == nullptr ? ~0U : kernel_.code[rival->pc].rank;

    Warp& warp = *run.warp;
    blame(run, {start_pc, lanes});
    const Instruction* instruction = &kernel_.code[start_pc];
    u64 counted = 0;
    for (; instruction->flow == Flow::kNext && instruction->rank < rival_rank; ++instruction) {
      blamed_instruction_ = instruction;
      counted += instruction->counted ? 1 : 0;
      const LaneMask active = guarded(warp, *instruction, lanes);
      if (active != 0) instruction->run(warp, *instruction, active);
    }
    const Path path{static_cast<uint32_t>(instruction - kernel_.code.data()), lanes};
    counters_.instructions += counted;
    run.steps += path.pc - start_pc + 1;
    if (instruction->rank < rival_rank) {
      change_flow(run, path);
    } else {
      run.paths.push_back(path);
    }
    return true;
  }

  void change_flow(WarpRun& run, Path path) {
    const Instruction& instruction = kernel_.code[path.pc];
    blame(run, path);
    if (instruction.flow == Flow::kCollective || instruction.flow == Flow::kWarpBarrier) {
      return run_collective(run, path);
    }
    counters_.instructions += instruction.counted ? 1 : 0;
    const LaneMask active = guarded(*run.warp, instruction, path.lanes);
    if (active != path.lanes) run.paths.push_back({path.pc + 1, path.lanes & ~active});
    if (active == 0) return;
    switch (instruction.flow) {
      case Flow::kBranch: run.paths.push_back({instruction.target, active}); break;
      case Flow::kBarrier: run.paths.push_back({path.pc, active, Path::kAtBarrier}); break;
      case Flow::kArrive:
        arrive(run, {path.pc, active}, false);
        run.paths.push_back({path.pc + 1, active});
        break;
      default:
        run.live &= ~active;
        for (Path& other : run.paths) {
          if (other.state == Path::kAwaitingLanes) other.state = Path::kReady;
        }
    }
  }

  // The live lanes that a collective instruction waits for.
  LaneMask members(WarpRun& run, const Path& path) {
    Warp& warp = *run.warp;
    const Instruction& instruction = kernel_.code[path.pc];
    const Lanes& masks = warp[instruction.slots[instruction.operands - 1]];
    LaneMask all = 0;
    for_each_lane(guarded(warp, instruction, path.lanes), [&](int lane) {
      const auto mask = static_cast<LaneMask>(masks[lane]);
      if ((mask >> lane & 1) == 0) {
        warp.blamed_lane = lane;
        fail(kIllegalInstruction, "the thread is not in its own member mask, ", Hex{mask});
      }
      all |= mask;
    });
    return all & run.live;
  }

  void run_collective(WarpRun& run, Path path) {
    const Instruction& instruction = kernel_.code[path.pc];
    path.lanes |= gather(run, path.pc);
    if ((members(run, path) & ~path.lanes) != 0) {
      run.paths.push_back({path.pc, path.lanes, Path::kAwaitingLanes});
      return;
    }
    counters_.instructions += instruction.counted ? 1 : 0;
    const LaneMask active = guarded(*run.warp, instruction, path.lanes);
    if (active != 0) instruction.run(*run.warp, instruction, active);
    run.paths.push_back({path.pc + 1, path.lanes});
  }

  // Lanes may meet through different bar.warp.sync instructions.
  bool release_warp_barrier(WarpRun& run) {
    const auto waits = [&](const Path& path) {
      return path.state == Path::kAwaitingLanes && kernel_.code[path.pc].flow == Flow::kWarpBarrier;
    };
    for (const Path& candidate : run.paths) {
      if (!waits(candidate)) continue;
      const LaneMask wanted = members(run, candidate);
      const auto joins = [&](const Path& path) {
        return waits(path) && members(run, path) == wanted;
      };
      LaneMask present = 0;
      for (const Path& path : run.paths) present |= joins(path) ? path.lanes : 0;
      if ((wanted & ~present) != 0) continue;
      memories_.shared.sync_lanes(run.warp->index, wanted);
      for (Path& path : run.paths) {
        if (joins(path)) path = {path.pc + 1, path.lanes};
      }
      return true;
    }
    return false;
  }

  uint32_t barrier_operand(WarpRun& run, const Path& path, int index) const {
    const Lanes& values = (*run.warp)[kernel_.code[path.pc].input(index)];
    return static_cast<uint32_t>(values[std::countr_zero(path.lanes)]);
  }

  void arrive(WarpRun& run, const Path& path, bool waits) {
    blame(run, path);
    const uint32_t id = barrier_operand(run, path, 0);
    const uint32_t threads = barrier_operand(run, path, 1);
    if (id >= barriers_.size() || threads % kWarpSize != 0) {
      fail(kIllegalInstruction, "there is no barrier ", id, " for ", threads, " threads");
    }
    const bool aligned = kernel_.code[path.pc].mode.aligned;
    for (const Path& other : run.paths) {
      if (waits && (barrier_operand(run, other, 0) != id || (aligned && other.pc != path.pc))) {
        fail(kLaunchFailed, "divergent barrier: lanes of the same warp wait at PTX line ",
             kernel_.code[other.pc].line);
      }
    }
    run.arrived = waits;
    const int index = run.warp->index;
    barriers_[id].push_back({index, waits, threads, memories_.shared.arrive(index)});
  }

  // As on a GPU, threads that have ended are not waited for.
  bool release(std::vector<Arrival>& arrivals) {
    if (arrivals.empty()) return false;
    const size_t expected =
        arrivals[0].threads == 0 ? live_warps() : arrivals[0].threads / kWarpSize;
    if (arrivals.size() < expected) return false;
    const std::span<const Arrival> group(arrivals.data(), expected);
    const bool everyone = arrivals[0].threads == 0;
    if (everyone) memories_.shared.sync_block();
    reduce(group);
    for (const Arrival& arrival : group) {
      if (!arrival.waits) continue;
      if (!everyone) {
        for (const Arrival& other : group) memories_.shared.learn(arrival.warp, other.knowledge);
      }
      WarpRun& run = runs_[arrival.warp];
      run.arrived = false;
      for (Path& path : run.paths) path = {path.pc + 1, path.lanes};
    }
    arrivals.erase(arrivals.begin(), arrivals.begin() + static_cast<ptrdiff_t>(expected));
    return true;
  }

  void reduce(std::span<const Arrival> group) {
    const auto for_each_reducing_thread = [&](auto visit) {
      for (const Arrival& arrival : group) {
        if (!arrival.waits) continue;
        WarpRun& run = runs_[arrival.warp];
        for (const Path& path : run.paths) {
          const Instruction& barrier = kernel_.code[path.pc];
          if (barrier.outputs == 0) continue;
          for_each_lane(path.lanes, [&](int lane) { visit(*run.warp, barrier, lane); });
        }
      }
    };
    u64 threads = 0, votes = 0;
    for_each_reducing_thread([&](Warp& warp, const Instruction& barrier, int lane) {
      ++threads;
      votes += warp[barrier.input(2)][lane] & 1;
    });
    const std::array<u64, 3> results{votes, votes == threads, votes != 0};
    for_each_reducing_thread([&](Warp& warp, const Instruction& barrier, int lane) {
      warp[barrier.slots[0]][lane] = results[barrier.mode.variant];
    });
  }

  const Kernel& kernel_;
  const Launch& launch_;
  TiledagSimCounters& counters_;
  std::vector<WarpRun> runs_;
  Memories memories_;
  std::vector<std::unique_ptr<Warp>> idle_;
  std::array<std::vector<Arrival>, 16> barriers_;
  std::vector<Dim3> thread_indices_;
  Dim3 block_index_{};
  Warp* blamed_warp_ = nullptr;
  const Instruction* blamed_instruction_ = nullptr;
};

}  // namespace

void execute(const Kernel& kernel, const Launch& launch, GlobalMemory& memory,
             TiledagSimCounters& counters) {
  const DefaultFloatEnvironment environment;
  Executor(kernel, launch, memory, counters).run_grid();
}

}  // namespace cuda_sim
