// Lanes that diverge become separate paths. The path that is furthest behind runs first, so paths
// meet again where the code does.
#include <cuda.h>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/ptx/meter.h"
#include "tests/cuda/emulator/ptx/warp.h"
#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

constexpr int kMisuse = CUDA_ERROR_ILLEGAL_INSTRUCTION;

struct Path {
  const Instruction* next;
  uint32_t lanes;
  /// For lanes on other paths.
  bool waiting = false;
};

struct RunningWarp : Warp {
  /// In the order of the code.
  std::vector<Path> paths;
  uint32_t alive = 0;
  bool atBarrier = false;
};

uint32_t coordinate(uint64_t index, const Extent& extent, int axis) {
  for (int before = 0; before < axis; ++before) index /= extent[before];
  return index % extent[axis];
}

/// Visits each number below `count` once.
class Order {
 public:
  explicit Order(uint64_t count) : count_(count) {
    if (settings.seed == 0) return;
    at_ = randomNumber() % count;
    step_ = randomNumber() % count;
    while (std::gcd(step_, count) != 1) ++step_;
  }
  uint64_t next() { return std::exchange(at_, (at_ + step_) % count_); }

 private:
  uint64_t count_, at_ = 0, step_ = 1;
};

/// How many instructions a warp may run before another has a turn. Long turns expose a missing
/// barrier, and short ones an update that is not atomic.
int64_t lengthOfTurn(bool interleaves) {
  constexpr int64_t kLong = 1 << 16;
  if (!interleaves) return kLong;
  const uint64_t draw = randomNumber();
  return draw % 8 == 0 ? kLong : static_cast<int64_t>(1 + draw / 8 % 16);
}

void join(std::vector<Path>& paths, const Instruction* next, uint32_t lanes) {
  if (!lanes) return;
  auto place = paths.begin();
  while (place != paths.end() && place->next < next) ++place;
  if (place != paths.end() && place->next == next) {
    *place = {next, place->lanes | lanes};
  } else {
    paths.insert(place, {next, lanes});
  }
}

/// Stands in for a `Meter`, and compiles to nothing.
struct Unmetered {
  void observe(const Instruction& /*instruction*/, const Warp& /*warp*/) {}
  void finishBlock(uint64_t /*part*/) {}
};

template <class Observer>
class Grid {
 public:
  Grid(const Kernel& kernel, const Launch& launch, int device, Observer& observer)
      : observer_(observer),
        kernel_(kernel),
        launch_(launch),
        shared_(kernel.shared.bytes + launch.dynamicSharedBytes),
        block_{kernel, launch, device, shared_.data()},
        warps_((volume(launch.block) + kLanes - 1) / kLanes),
        local_(warps_.size() * kLanes * kernel.local.bytes) {
    struct alignas(64) Line {
      char bytes[64];
    };
    static auto& registers = *new std::vector<Line>;
    const size_t lines = kernel.registerBytes / sizeof(Line) + 1;
    registers.resize(std::max(registers.size(), lines * warps_.size()));
    for (size_t index = 0; index < warps_.size(); ++index) {
      RunningWarp& warp = warps_[index];
      warp.block = &block_;
      warp.registers = registers[index * lines].bytes;
      warp.local = local_.data() + index * kLanes * kernel.local.bytes;
      setInvariants(warp, index * kLanes);
    }
  }

  void run() {
    const uint64_t blocks = volume(launch_.grid);
    const uint64_t sample = settings.sampled_blocks;
    if (sample == 0 || sample >= blocks) {
      Order order(blocks);
      for (uint64_t left = blocks; left > 0; --left) runBlock(order.next(), 0);
      return;
    }
    // Neighbours share what they read, so a few of them come from each of a few parts of the grid.
    const auto neighbours = static_cast<uint64_t>(std::sqrt(sample));
    const uint64_t parts = sample / neighbours, groups = blocks / neighbours;
    for (uint64_t part = 0; part < parts; ++part) {
      const uint64_t first = part * groups / parts, end = (part + 1) * groups / parts;
      const uint64_t group = first + randomNumber() % (end - first);
      for (uint64_t index = 0; index < neighbours; ++index)
        runBlock(group * neighbours + index, part);
    }
  }

  uint32_t line() const { return at_->line; }
  uint64_t blockIndex() const { return blockIndex_; }

 private:
  void setInvariants(const Warp& warp, uint32_t firstThread) const {
    for (const Constant& constant : kernel_.constants) {
      const auto fill = [&]<class T>(T value) {
        std::fill_n(warp.lanes<T>(constant.slot), kLanes, value);
      };
      switch (constant.bytes) {
        case 1: fill(static_cast<uint8_t>(constant.value)); break;
        case 2: fill(static_cast<uint16_t>(constant.value)); break;
        case 4: fill(static_cast<uint32_t>(constant.value)); break;
        default: fill(constant.value);
      }
    }
    for (const auto& [slot, which, axis] : kernel_.specials) {
      for (int lane = 0; lane < kLanes; ++lane) {
        uint32_t& value = warp.lanes<uint32_t>(slot)[lane];
        switch (which) {
          case Special::Thread: value = coordinate(firstThread + lane, launch_.block, axis); break;
          case Special::BlockSize: value = launch_.block[axis]; break;
          case Special::GridSize: value = launch_.grid[axis]; break;
          case Special::Lane: value = lane; break;
          case Special::Warp: value = firstThread / kLanes; break;
          case Special::Block: break;
        }
      }
    }
  }

  void runBlock(uint64_t index, uint64_t part) {
    blockIndex_ = index;
    startBlock();
    do {
      runToBarrier();
    } while (passBarrier());
    observer_.finishBlock(part);
  }

  void startBlock() {
    std::ranges::fill(shared_, static_cast<char>(kPoison));
    std::ranges::fill(local_, static_cast<char>(kPoison));
    uint64_t threads = volume(launch_.block);
    for (RunningWarp& warp : warps_) {
      warp.alive = threads >= kLanes ? kAllLanes : (1U << threads) - 1;
      threads -= kLanes;
      warp.paths.assign(1, {kernel_.code.data(), warp.alive});
      warp.twist = settings.seed ? static_cast<int>(randomNumber() % kLanes) : 0;
      warp.copies.clear();
      warp.committedGroups = {};
      for (const auto& [slot, which, axis] : kernel_.specials) {
        if (which != Special::Block) continue;
        std::fill_n(warp.lanes<uint32_t>(slot), kLanes,
                    coordinate(blockIndex_, launch_.grid, axis));
      }
    }
  }

  void runToBarrier() {
    const bool interleaves = settings.seed && randomNumber() % 4 == 0;
    for (bool progress = true; progress;) {
      progress = false;
      Order order(warps_.size());
      for (size_t left = warps_.size(); left > 0; --left) {
        RunningWarp& warp = warps_[order.next()];
        if (!warp.alive || warp.atBarrier) continue;
        progress = true;
        for (int64_t turn = lengthOfTurn(interleaves); turn > 0 && warp.alive && !warp.atBarrier;) {
          const int64_t executed = step(warp, turn);
          turn -= executed;
          counters.instructions += executed;
        }
      }
    }
  }

  /// Returns false if every thread has exited.
  bool passBarrier() {
    const Instruction* barrier = nullptr;
    for (RunningWarp& warp : warps_) {
      if (!std::exchange(warp.atBarrier, false)) continue;
      at_ = warp.paths[0].next++;
      if (barrier && barrier != at_) {
        violate(kMisuse, "other warps wait at a different barrier, on line %u", barrier->line);
      }
      barrier = at_;
    }
    return barrier != nullptr;
  }

  /// Runs one path until it branches, waits, meets another or has used up `turn`.
  int64_t step(RunningWarp& warp, int64_t turn) {
    std::vector<Path>& paths = warp.paths;
    const auto path = std::ranges::find(paths, false, &Path::waiting);
    if (path == paths.end()) {
      at_ = paths[0].next;
      violate(kMisuse, "lanes %#x wait here for lanes that wait on line %u", paths[0].lanes,
              paths.back().next->line);
    }
    const Instruction* const first = path->next;
    const uint32_t lanes = warp.active = path->lanes;
    if (path + 1 != paths.end()) turn = std::min(turn, path[1].next - first);
    paths.erase(path);

    const Instruction* next = first;
    for (; next->flow == Flow::Next && next - first < turn; ++next) {
      at_ = next;
      observer_.observe(*next, warp);
      next->run(*next, warp);
    }
    if (next - first == turn) {
      join(paths, next, lanes);
      return turn;
    }
    at_ = next;
    steer(warp, *next);
    return next - first + 1;
  }

  void steer(RunningWarp& warp, const Instruction& instruction) const {
    const uint32_t lanes = warp.active;
    uint32_t jumping = 0;
    if (instruction.flow <= Flow::Exit) observer_.observe(instruction, warp);
    switch (instruction.flow) {
      case Flow::Jump: jumping = lanes; break;
      case Flow::JumpIf: jumping = lanes & warp.ballot(instruction.slots[0]); break;
      case Flow::JumpUnless: jumping = lanes & ~warp.ballot(instruction.slots[0]); break;
      case Flow::Exit:
        warp.alive &= ~lanes;
        for (Path& other : warp.paths) other.waiting = false;
        return;
      default:
        const bool complete = !(awaited(warp, instruction) & ~lanes);
        if (complete) observer_.observe(instruction, warp);
        if (complete && instruction.flow != Flow::Barrier) {
          if (instruction.run) instruction.run(instruction, warp);
          break;
        }
        join(warp.paths, &instruction, lanes);
        std::ranges::find(warp.paths, &instruction, &Path::next)->waiting = !complete;
        warp.atBarrier = complete;
        return;
    }
    if (jumping) join(warp.paths, &kernel_.code[instruction.immediate], jumping);
    join(warp.paths, &instruction + 1, lanes & ~jumping);
  }

  static uint32_t awaited(const RunningWarp& warp, const Instruction& instruction) {
    if (instruction.flow == Flow::Barrier) return warp.alive;
    if (instruction.flow == Flow::WholeWarp) {
      require(warp.alive == kAllLanes, kMisuse, "this needs all 32 lanes, and some have exited");
      return kAllLanes;
    }
    uint32_t members = 0;
    forEachLane(warp.active, [&](int lane) {
      const uint32_t mask = warp.lanes<uint32_t>(instruction.slots[0])[lane];
      if (!(mask >> lane & 1)) violate(kMisuse, "lane %d is not in its own mask %#x", lane, mask);
      members |= mask;
    });
    return members & warp.alive;
  }

  Observer& observer_;
  const Kernel& kernel_;
  const Launch& launch_;
  std::vector<char> shared_;
  Block block_;
  std::vector<RunningWarp> warps_;
  std::vector<char> local_;
  uint64_t blockIndex_ = 0;
  const Instruction* at_ = nullptr;
};

std::string sourceLine(std::string_view source, uint32_t line) {
  for (; line > 1; --line) source.remove_prefix(source.find('\n') + 1);
  source.remove_prefix(source.find_first_not_of(" \t"));
  return std::string(source.substr(0, source.find('\n')));
}

template <class Observer>
void runGrid(const Program& program, const Kernel& kernel, const Launch& launch, int device,
             Observer& observer) {
  Grid grid(kernel, launch, device, observer);
  try {
    grid.run();
  } catch (const Failure& failure) {
    if (failure.violation.empty()) throw;
    violate(failure.code, "%s, block %" PRIu64 ", PTX line %u `%s`: %s", kernel.name.c_str(),
            grid.blockIndex(), grid.line(), sourceLine(program.source, grid.line()).c_str(),
            failure.violation.c_str());
  }
}

}  // namespace

void execute(const Program& program, const Kernel& kernel, const Launch& launch, int device) {
  if (!settings.metering) {
    Unmetered nothing;
    return runGrid(program, kernel, launch, device, nothing);
  }
  Meter meter(kernel, launch);
  runGrid(program, kernel, launch, device, meter);
  recordLaunch(meter.report());
}

}  // namespace emulator::ptx
