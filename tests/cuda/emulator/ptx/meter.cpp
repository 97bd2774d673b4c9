#include "tests/cuda/emulator/ptx/meter.h"

#include <algorithm>
#include <utility>

#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

constexpr int kSectorBytes = 32;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

/// In the order of `Kind`.
constexpr const char* kKindNames[] = {"",        "move",     "integer",    "division", "float",
                                      "double",  "function", "conversion", "matrix",   "memory",
                                      "shuffle", "barrier",  "branch"};
static_assert(std::size(kKindNames) == static_cast<size_t>(Kind::Count));

Space spaceOf(Space declared, uint64_t address) {
  if (declared != Space::Generic) return declared;
  const uint64_t base = address >> 60 << 60;
  return base == kSharedBase ? Space::Shared : base == kLocalBase ? Space::Local : Space::Global;
}

/// Sorts them, and returns the distinct ones.
std::span<uint64_t> distinct(std::span<uint64_t> values) {
  std::ranges::sort(values);
  return {values.begin(), std::ranges::unique(values).begin()};
}

}  // namespace

Kind kindOf(std::string_view name, std::span<const std::string_view> modifiers) {
  using Words = std::initializer_list<std::string_view>;
  const auto is = [&](Words names) { return std::ranges::count(names, name) > 0; };
  const auto has = [&](Words words) {
    return std::ranges::find_first_of(modifiers, words) != modifiers.end();
  };
  const bool isFloating = has({"f16", "f16x2", "bf16", "bf16x2", "tf32", "f32", "f64"});
  if (is({"mov", "cvta"}) || has({"param"})) return Kind::Move;
  if (is({"membar", "fence", "bar", "barrier"}) || has({"commit_group", "wait_group", "wait_all"}))
    return Kind::Barrier;
  if (is({"ld", "ldu", "st", "atom", "red", "cp", "ldmatrix"})) return Kind::Memory;
  if (is({"shfl", "vote", "redux"})) return Kind::Shuffle;
  if (is({"bra", "ret", "exit"})) return Kind::Branch;
  if (is({"mma"})) return Kind::Matrix;
  if (is({"div", "rem"}) && !has({"approx", "full"})) return Kind::Division;
  if (is({"div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"}))
    return Kind::Function;
  if (!isFloating || is({"selp"})) return Kind::Integer;
  if (is({"cvt"})) return Kind::Conversion;
  return has({"f64"}) ? Kind::Double : Kind::Float;
}

void Meter::Traffic::finishBlock(uint64_t part) {
  for (const auto& [sector, bits] : used) {
    bytes += std::popcount(bits);
    ++sectors;
    std::optional<uint64_t>& visitor = visitors.try_emplace(sector, part).first->second;
    if (visitor != part) visitor.reset();
  }
  used.clear();
}

/// Of a sample's sectors, those that several of its parts touched are taken to be common to all,
/// and the others to stand for as many in the blocks that were not run.
double Meter::Traffic::footprint(double scale) const {
  double total = 0;
  for (const auto& [sector, part] : visitors) total += part ? scale : 1;
  return total;
}

Meter::Meter(const Kernel& kernel, const Launch& launch) : kernel_(kernel), launch_(launch) {}

void Meter::observe(const Instruction& instruction, const Warp& warp) {
  if (instruction.kind != Kind::None) {
    ++instructions_[static_cast<size_t>(instruction.kind)];
    Progress& progress = warps_[&warp];
    progress.instructions += instruction.kind != Kind::Move ? 1 : 0;
    const bool loops = instruction.kind == Kind::Branch && instruction.flow != Flow::Exit &&
                       instruction.immediate <= &instruction - kernel_.code.data();
    if (loops || instruction.kind == Kind::Barrier) progress.isLoading = false;
  }
  if (instruction.access != Access::None) observeAccess(instruction, warp);
}

void Meter::observeAccess(const Instruction& instruction, const Warp& warp) {
  const Access access = instruction.access;
  int bytes = instruction.accessBytes;
  uint32_t active = warp.active;
  if (access == Access::Matrices) {
    // Each lane gets 4 bytes of a tile, and 8 lanes give the addresses of its rows.
    active = kAllLanes >> (kLanes - 2 * bytes);
    bytes = 16;
  }
  uint64_t addresses[kLanes];
  uint32_t global = 0, shared = 0;
  forEachLane(active, [&](int lane) {
    addresses[lane] = warp.lanes<uint64_t>(instruction.slots[0])[lane] + instruction.immediate;
    const Space space = spaceOf(instruction.space, addresses[lane]);
    if (space == Space::Global) global |= 1U << lane;
    if (space == Space::Shared) shared |= 1U << lane;
    if (space == Space::Local) localBytes_ += bytes;
  });
  chargeShared(shared, addresses, bytes);

  const auto whole = [&](int /*lane*/) { return bytes; };
  const bool reads = access == Access::Copy || (global != 0 && access != Access::Store);
  if (access == Access::Copy) {
    chargeGlobal(reads_, active, warp.lanes<uint64_t>(instruction.slots[1]),
                 [&](int lane) { return warp.lanes<int>(instruction.slots[3])[lane]; });
  } else if (reads) {
    chargeGlobal(reads_, global, addresses, whole);
  }
  if (access == Access::Store || access == Access::Atomic)
    chargeGlobal(writes_, global, addresses, whole);
  if (reads) {
    Progress& progress = warps_[&warp];
    progress.roundTrips += std::exchange(progress.isLoading, true) ? 0 : 1;
  }
}

template <class Width>
void Meter::chargeGlobal(Traffic& traffic, uint32_t lanes, const uint64_t* addresses, Width width) {
  uint64_t sectors[kLanes];
  size_t count = 0;
  forEachLane(lanes, [&](int lane) {
    // An access is aligned to its width, and so lies in one sector.
    const int bytes = std::clamp(width(lane), 0, 16);
    if (bytes == 0) return;
    sectors[count] = addresses[lane] / kSectorBytes;
    traffic.used[sectors[count++]] |= ((1U << bytes) - 1) << (addresses[lane] % kSectorBytes);
  });
  requestedSectors_ += std::ssize(distinct({sectors, count}));
}

/// The banks serve 128 bytes at a time, so wide accesses go by halves or quarters of a warp. Each
/// part takes as many turns as any one bank has distinct words in it.
void Meter::chargeShared(uint32_t lanes, const uint64_t* addresses, int bytes) {
  const int words = std::max(bytes / kBankBytes, 1);
  const int together = kLanes / words;
  for (int first = 0; first < kLanes; first += together) {
    uint64_t wanted[kLanes];
    size_t count = 0;
    forEachLane(lanes & (kAllLanes >> (kLanes - together) << first), [&](int lane) {
      for (int word = 0; word < words; ++word)
        wanted[count++] = addresses[lane] / kBankBytes + word;
    });
    if (count == 0) continue;
    std::array<int, kBanks> turns{};
    for (const uint64_t word : distinct({wanted, count})) ++turns[word % kBanks];
    wavefronts_ += std::ranges::max(turns);
    bankConflicts_ += std::ranges::max(turns) - 1;
  }
}

void Meter::finishBlock(uint64_t part) {
  ++blocksRun_;
  idleBlocks_ += writes_.used.empty() ? 1 : 0;
  reads_.finishBlock(part);
  writes_.finishBlock(part);
  for (const auto& [warp, progress] : warps_) {
    longest_.instructions = std::max(longest_.instructions, progress.instructions);
    longest_.roundTrips = std::max(longest_.roundTrips, progress.roundTrips);
  }
  warps_.clear();
}

std::string Meter::report() const {
  const uint64_t blocks = volume(launch_.grid);
  const double scale = static_cast<double>(blocks) / static_cast<double>(blocksRun_);
  std::string json = R"({"name": ")" + kernel_.name + '"';
  const auto add = [&](const char* name, auto value, double factor = 1) {
    if (!json.ends_with('{')) json += ", ";
    json += text(R"("%s": %.0f)", name, static_cast<double>(value) * factor);
  };
  add("blocks", blocks);
  add("threads", volume(launch_.block));
  add("shared_bytes", kernel_.shared.bytes + launch_.dynamicSharedBytes);
  add("blocks_run", blocksRun_);
  add("idle_blocks", idleBlocks_, scale);
  add("bytes_read", reads_.bytes, scale);
  add("bytes_written", writes_.bytes, scale);
  add("sectors_read", reads_.sectors, scale);
  add("sectors_written", writes_.sectors, scale);
  add("footprint_read", reads_.footprint(scale), kSectorBytes);
  add("footprint_written", writes_.footprint(scale), kSectorBytes);
  add("sectors_requested", requestedSectors_, scale);
  add("local_bytes", localBytes_, scale);
  add("wavefronts", wavefronts_, scale);
  add("bank_conflicts", bankConflicts_, scale);
  add("longest_warp", longest_.instructions);
  add("round_trips", longest_.roundTrips);
  json += R"(, "instructions": {)";
  for (size_t kind = 1; kind < instructions_.size(); ++kind)
    add(kKindNames[kind], instructions_[kind], scale);
  return json + "}}";
}

}  // namespace emulator::ptx
