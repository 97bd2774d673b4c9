#include "loader/cuda/trials.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda {
namespace {

/// Short plans run several times in a row, so that they overlap as they would in a call's graph.
constexpr size_t kMostRepeats = 8;
constexpr float kMillisecondsOfRound = 0.3F;
constexpr int kRounds = 5;
constexpr size_t kMostBytesOfCopies = size_t{256} << 20;

struct FloatFormat {
  size_t bytes;
  uint64_t infinity;

  uint64_t magnitudeOf(uint64_t bits) const { return bits & ~(uint64_t{1} << (8 * bytes - 1)); }
  bool isNan(uint64_t bits) const { return magnitudeOf(bits) > infinity; }
  uint64_t nan() const { return magnitudeOf(infinity | infinity >> 1); }

  double valueOf(uint64_t bits) const {
    const int mantissa = std::countr_zero(infinity);
    const uint64_t magnitude = magnitudeOf(bits);
    if (magnitude >= infinity) return NAN;
    const uint64_t exponent = std::max<uint64_t>(magnitude >> mantissa, 1);
    const auto bias = static_cast<int>(infinity >> mantissa >> 1);
    const double value = std::ldexp(static_cast<double>(magnitude - ((exponent - 1) << mantissa)),
                                    static_cast<int>(exponent) - bias - mantissa);
    return magnitude == bits ? value : -value;
  }
};

FloatFormat formatOf(int64_t dtype) {
  switch (dtype) {
    case AOTC__FORMAT__DTYPE__FLOAT16: return {2, 0x7c00};
    case AOTC__FORMAT__DTYPE__BFLOAT16: return {2, 0x7f80};
    case AOTC__FORMAT__DTYPE__FLOAT32: return {4, 0x7f800000};
    case AOTC__FORMAT__DTYPE__FLOAT64: return {8, 0x7ff0000000000000};
    default: return {};
  }
}

size_t aligned(size_t bytes) { return roundUp(bytes, kDeviceAlignment); }

class Stopwatch {
 public:
  Stopwatch(const Device& device, void* stream)
      : device_(device),
        stream_(stream),
        begin_(device.makeEvent(kEventDefault)),
        end_(device.makeEvent(kEventDefault)) {}

  template <typename Enqueue>
  float milliseconds(const Enqueue& enqueue) const {
    constexpr std::string_view kAction = "time an algorithm";
    device_.check(device_.cuEventRecord(begin_.get(), stream_), kAction);
    enqueue();
    device_.check(device_.cuEventRecord(end_.get(), stream_), kAction);
    device_.wait(stream_);
    float time = 0;
    device_.check(device_.cuEventElapsedTime(&time, begin_.get(), end_.get()), kAction);
    return time;
  }

 private:
  const Device& device_;
  void* stream_;
  Handle begin_, end_;
};

class Launches final : public Plan {
 public:
  Launches(const Device& device, const Recording& launches)
      : Plan(0), device_(device), launches_(launches) {}

  void run(const Operands& /*operands*/, void* stream) const override {
    launches_.issue(device_, 0, launches_.size(), stream);
  }

 private:
  const Device& device_;
  const Recording& launches_;
};

struct Contestant {
  size_t position;
  Recording recording;
  Segment segment;
  float time = INFINITY;
};

}  // namespace

std::unique_ptr<Plan> Trials::ownPlan() const {
  if (ownLaunches_ == nullptr) return nullptr;
  return std::make_unique<Launches>(context_.device, *ownLaunches_);
}

void Trials::run(const Plan& plan, const Work& work) {
  Operands operands = work.operands;
  operands.workspace = context_.memory.workspace(plan.workspaceBytes());
  context_.queue.tryPlan(plan, operands);
}

std::byte* Trials::prepare(size_t bytes) {
  context_.queue.issue();
  context_.device.wait(context_.queue.stream());
  if (spare_.memory != nullptr && bytes <= spare_.size) return spare_.data();
  spare_ = {};
  try {
    constexpr size_t kLeast = size_t{2} << 20;
    spare_ = allocate(context_.device, std::max(bytes, kLeast));
  } catch (const Error& error) {
    if (error.code() != Code::OutOfMemory) throw;
    decline("there is no memory to try its algorithms");
  }
  return spare_.data();
}

std::vector<double> Trials::rehearse(const Plan& plan, const Work& work) {
  constexpr size_t kPieces = 8;
  constexpr size_t kLongestPiece = 1024;
  constexpr std::string_view kAction = "try an algorithm";
  const Device& device = context_.device;
  void* stream = context_.queue.stream();
  const FloatFormat format = formatOf(work.resultDtype);
  const size_t count = format.bytes != 0 ? work.rows * work.columns : 0;
  Operands operands = work.operands;
  operands.workspace = prepare(plan.workspaceBytes());
  // What the plan leaves unwritten is then NaN.
  if (count != 0)
    device.check(device.cuMemsetD8Async(operands.result, 0xff, count * format.bytes, stream),
                 kAction);
  plan.run(operands, stream);
  device.wait(stream);
  const size_t length = std::min(count, kLongestPiece);
  std::vector<std::byte> piece(length * format.bytes);
  std::vector<double> sample;
  for (size_t i = 0; i < kPieces && count != 0; ++i) {
    const size_t first = (count - length) * i / (kPieces - 1);
    const std::byte* source = static_cast<std::byte*>(operands.result) + first * format.bytes;
    device.check(device.cuMemcpyDtoHAsync(piece.data(), source, piece.size(), stream), kAction);
    device.wait(stream);
    for (size_t at = 0; at < piece.size(); at += format.bytes) {
      uint64_t bits = 0;
      std::memcpy(&bits, &piece[at], format.bytes);
      sample.push_back(format.valueOf(bits));
    }
  }
  return sample;
}

bool Trials::keepsNan(const Plan& plan, const Work& work) {
  const Device& device = context_.device;
  void* stream = context_.queue.stream();
  const FloatFormat format = formatOf(work.resultDtype);
  std::vector<std::byte> row(work.columns * format.bytes);
  std::byte* zeros = prepare(aligned(work.mostBytes) + aligned(row.size()) + plan.workspaceBytes());
  std::byte* bias = zeros + aligned(work.mostBytes);
  const Operands operands{.result = work.operands.result,
                          .lhs = zeros,
                          .rhs = zeros,
                          .bias = bias,
                          .addend = work.operands.addend != nullptr ? zeros : nullptr,
                          .workspace = bias + aligned(row.size())};
  constexpr std::string_view kAction = "try an algorithm";
  device.check(device.cuMemsetD8Async(zeros, 0, work.mostBytes, stream), kAction);
  for (const uint64_t special : {format.nan(), format.infinity}) {
    for (size_t at = 0; at < row.size(); at += format.bytes) {
      std::memcpy(&row[at], &special, format.bytes);
    }
    device.check(device.cuMemcpyHtoDAsync(bias, row.data(), row.size(), stream), kAction);
    device.wait(stream);
    plan.run(operands, stream);
    device.check(device.cuMemcpyDtoHAsync(row.data(), operands.result, row.size(), stream),
                 kAction);
    device.wait(stream);
    for (size_t at = 0; at < row.size(); at += format.bytes) {
      uint64_t bits = 0;
      std::memcpy(&bits, &row[at], format.bytes);
      if (bits != special && !(format.isNan(bits) && format.isNan(special))) return false;
    }
  }
  return true;
}

size_t Trials::fastest(std::span<const Plan* const> plans, const Work& work) {
  if (plans.size() == 1) return 0;
  const Device& device = context_.device;
  void* stream = context_.queue.stream();

  // A call finds a large model's weights in memory, and not in the cache. So each repeat reads a
  // copy of its own, and the cache is overwritten before a round.
  const size_t cacheBytes = aligned(device.attribute(kAttributeL2Bytes));
  const auto* rhs = static_cast<const std::byte*>(work.operands.rhs);
  const bool readsCold = context_.weights.size() > cacheBytes / 2 &&
                         work.rhsBytes * kMostRepeats <= kMostBytesOfCopies &&
                         !overlapOf(context_.weights, Bytes(rhs, work.rhsBytes)).empty();
  const size_t copyBytes = readsCold ? aligned(work.rhsBytes) : 0;
  size_t workspaceBytes = 0;
  for (const Plan* plan : plans) workspaceBytes = std::max(workspaceBytes, plan->workspaceBytes());
  std::byte* filler = prepare(cacheBytes + kMostRepeats * copyBytes + workspaceBytes);
  std::byte* copies = filler + cacheBytes;
  Operands operands = work.operands;
  operands.workspace = copies + kMostRepeats * copyBytes;

  const Stopwatch stopwatch(device, stream);
  const float once = stopwatch.milliseconds([&] { plans[0]->run(operands, stream); });
  const auto repeats =
      static_cast<size_t>(std::clamp<float>(kMillisecondsOfRound / once, 1, kMostRepeats));
  std::vector<Operands> runs(repeats, operands);
  for (size_t i = 0; readsCold && i < repeats; ++i) {
    runs[i].rhs = copies + i * copyBytes;
    device.check(device.cuMemcpyDtoDAsync(copies + i * copyBytes, rhs, work.rhsBytes, stream),
                 "copy a weight");
  }

  GraphMaker maker(device);
  std::vector<Contestant> field(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    field[i] = {.position = i, .segment = {0, repeats}};
    for (const Operands& run : runs) field[i].recording.addPlan(*plans[i], run);
    if (context_.usesGraphs) maker.capture(field[i].recording, field[i].segment);
  }
  for (int round = 0; round < kRounds && field.size() > 1; ++round) {
    for (Contestant& next : field) {
      // This also gives the host time to enqueue what is timed.
      device.check(device.cuMemsetD8Async(filler, 0, cacheBytes, stream), "clear the cache");
      const auto launch = [&] {
        maker.launch(next.recording, {&next.segment, 1}, 0, stream, [](auto&) { return true; });
      };
      next.time = std::min(next.time, stopwatch.milliseconds(launch));
    }
    // A graph's first launch also uploads it.
    const float limit =
        std::ranges::min_element(field, {}, &Contestant::time)->time * (round == 0 ? 1.9F : 1.2F);
    std::erase_if(field, [&](const Contestant& other) { return other.time > limit; });
  }
  return std::ranges::min_element(field, {}, &Contestant::time)->position;
}

}  // namespace aotc::loader::cuda
