#include "kernels/cpu/quicksort.h"

#include <array>

#include "kernels/codegen/shuffles.h"
#include "kernels/cpu/transpose.h"

namespace aotc::kernels {
namespace {

/// A partition reads so many vectors at a time. A range of up to twice that is sorted in registers.
constexpr int kBlockVectors = 4;
constexpr int kNetworkVectors = 2 * kBlockVectors;
/// A split is lopsided if its smaller side has less than one part in so many.
constexpr int64_t kLopsided = 16;
/// The smaller side is done first, so one range waits for each halving at most.
constexpr int64_t kMostWaiting = 66;

Val median(const Val& a, const Val& b, const Val& c) {
  return maximum(minimum(a, b), minimum(maximum(a, b), c));
}

/// A bitonic network. Neighbours in the order lie in the same lane of neighbouring vectors, so that
/// the commonest exchanges need no shuffle.
void sortVectors(std::vector<Val>& vectors) {
  const auto count = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes;
  // Each element meets the one whose number differs in the bits `flipped`. That with `bit` set
  // keeps the greater.
  const auto exchange = [&](int flipped, int bit) {
    const std::vector<Val> before = vectors;
    for (int v = 0; v < count; ++v) {
      Val other = before[v ^ (flipped % count)];
      if (flipped >= count)
        other = shuffled(other, other, lanes, [&](int i) { return i ^ (flipped / count); });
      const Val low = minimum(before[v], other);
      const Val high = maximum(before[v], other);
      if (bit < count) {
        vectors[v] = (v & bit) != 0 ? high : low;
      } else {
        vectors[v] = shuffled(low, high, lanes,
                              [&](int i) { return (i * count & bit) != 0 ? lanes + i : i; });
      }
    }
  };
  for (int half = 1; half < count * lanes; half *= 2) {
    exchange(2 * half - 1, half);
    for (int distance = half / 2; distance > 0; distance /= 2) exchange(distance, distance);
  }
  if (lanes > 1) transpose(*vectors[0].code, vectors);
}

class Quicksort {
 public:
  explicit Quicksort(const Val& words)
      : code_(*words.code),
        words_(words),
        lanes_(sortLanes(code_.target())),
        block_(int64_t{kBlockVectors} * lanes_) {}

  void emit(const Val& count, const Val& first, const Val& last) {
    constexpr int64_t kFields = 3;
    const Val stack = code_.array(DType::I64, kFields * kMostWaiting);
    Var top(code_.integer(0));
    const auto push = [&](const Val& begin, const Val& end, const Val& wasLopsided) {
      const std::array<Val, kFields> fields = {begin, end, code_.cast(wasLopsided, DType::I64)};
      for (int64_t i = 0; i < kFields; ++i) code_.store(stack + top.get() + i, fields.at(i));
      const Val isWanted = (begin < last) & (first < end) & (1 < end - begin);
      top.set(top.get() + select(isWanted, code_.integer(kFields), 0));
    };
    const auto sortNext = [&] {
      top.set(top.get() - kFields);
      const Val begin = code_.load(stack + top.get());
      const Val end = code_.load(stack + top.get() + 1);
      const Val wasLopsided = 0 < code_.load(stack + top.get() + 2);
      const auto split = [&] {
        // Either a range shrinks, or the span of its values is halved at the next step.
        Var pivot(ninther(begin, end));
        code_.rarely(wasLopsided, [&] { pivot.set(midrange(begin, end)); });
        const Val cut = partition(begin, end, pivot.get());
        const Val isLopsided = minimum(cut - begin, end - cut) * kLopsided < end - begin;
        const Val leftFirst = cut - begin < end - cut;
        const Val areAllEqual = wasLopsided & eq(cut, end);
        code_.when(~areAllEqual, [&] {
          push(select(leftFirst, cut, begin), select(leftFirst, end, cut), isLopsided);
          push(select(leftFirst, begin, cut), select(leftFirst, cut, end), isLopsided);
        });
      };
      code_.when(2 * block_ < end - begin, split,
                 [&] { sortShort(words_ + begin, end - begin, kNetworkVectors); });
    };
    push(code_.integer(0), count, code_.integer(0, DType::Bool));
    code_.loopWhile([&] { return 0 < top.get(); }, sortNext);
  }

 private:
  Val lanesBelow(const Val& count) const { return code_.iota(lanes_, DType::I64) < count; }

  /// With the least network that holds `count` words, of up to `size` vectors.
  void sortShort(const Val& start, const Val& count, int size) {
    const auto network = [&] {
      std::vector<Val> vectors;
      for (int64_t v = 0; v < size; ++v) {
        const Val isUsed = lanesBelow(count - v * lanes_);
        // One lane has no mask.
        const Val place = lanes_ == 1 ? minimum(v, count - 1) : code_.integer(v * lanes_);
        vectors.push_back(
            select(isUsed, code_.load(start + place, lanes_, isUsed), ir::Interval::kHighest));
      }
      sortVectors(vectors);
      for (int64_t v = 0; v < size; ++v) {
        const Val isUsed = lanesBelow(count - v * lanes_);
        const auto store = [&] { code_.store(start + v * lanes_, vectors[v], isUsed); };
        code_.when(lanes_ == 1 ? isUsed : code_.integer(1, DType::Bool), store);
      }
    };
    if (size == 1 || size * lanes_ == 2) return network();
    code_.when(int64_t{size} / 2 * lanes_ < count, network,
               [&] { sortShort(start, count, size / 2); });
  }

  /// The median of three medians of three.
  Val ninther(const Val& begin, const Val& end) const {
    const Val step = (end - begin - 1) / 8;
    const auto three = [&](int64_t first) {
      const auto at = [&](int64_t i) { return code_.load(words_ + begin + step * i); };
      return median(at(first), at(first + 3), at(first + 6));
    };
    const Val a = three(0);
    const Val b = three(1);
    return median(a, b, three(2));
  }

  /// Halfway from the least to the greatest, rounded down.
  Val midrange(const Val& begin, const Val& end) const {
    const Val lastVector = end - lanes_;
    Var least(code_.load(words_ + lastVector, lanes_));
    Var most(least.get());
    code_.loop(begin, lastVector, lanes_, [&](const Val& i) {
      const Val next = code_.load(words_ + i, lanes_);
      least.set(minimum(least.get(), next));
      most.set(maximum(most.get(), next));
    });
    const Val low = code_.fold(Op::Min, least.get());
    return low + (code_.fold(Op::Max, most.get()) - low) / 2;
  }

  /// Moves the words above `pivot` to the end, and returns where they start. A block from each end
  /// is set aside, which leaves room to store every vector whole on both sides.
  Val partition(const Val& begin, const Val& end, const Val& pivot) const {
    const Val aside = code_.array(DType::I64, 2 * block_);
    for (int64_t i = 0; i < block_; i += lanes_) {
      code_.store(aside + i, code_.load(words_ + begin + i, lanes_));
      code_.store(aside + block_ + i, code_.load(words_ + (end - block_) + i, lanes_));
    }
    Var readLeft(begin + block_);
    Var readRight(end - block_);
    Var left(begin);
    Var right(end);
    // The lanes from `count` on land between the two sides.
    const auto distribute = [&](const Val& vector, const Val& count) {
      const Val isAbove = (pivot < vector) & lanesBelow(count);
      const Val parted = partitionLanes(vector, ~isAbove);
      const Val above = code_.countOf(isAbove);
      code_.store(words_ + left.get(), parted);
      code_.store(words_ + (right.get() - lanes_), parted);
      left.set(left.get() + count - above);
      right.set(right.get() - above);
    };
    const Val all = code_.integer(lanes_);
    const auto odd = [&] { return (readRight.get() - readLeft.get()) % block_; };
    const auto takeOdd = [&] {
      const Val count = minimum(odd(), all);
      distribute(code_.load(words_ + readLeft.get(), lanes_), count);
      readLeft.set(readLeft.get() + count);
    };
    const auto takeBlock = [&] {
      const Val fromLeft = readLeft.get() - left.get() <= block_;
      const Val start = words_ + select(fromLeft, readLeft.get(), readRight.get() - block_);
      readLeft.set(select(fromLeft, readLeft.get() + block_, readLeft.get()));
      readRight.set(select(fromLeft, readRight.get(), readRight.get() - block_));
      std::vector<Val> vectors;
      for (int64_t i = 0; i < block_; i += lanes_) vectors.push_back(code_.load(start + i, lanes_));
      for (const Val& vector : vectors) distribute(vector, all);
    };
    code_.loopWhile([&] { return 0 < odd(); }, takeOdd);
    code_.loopWhile([&] { return readLeft.get() < readRight.get(); }, takeBlock);
    code_.loop(0, 2 * block_, lanes_,
               [&](const Val& i) { distribute(code_.load(aside + i, lanes_), all); });
    return left.get();
  }

  Code& code_;
  Val words_;
  int lanes_;
  int64_t block_;
};

}  // namespace

int sortLanes(const Target& target) {
  return target.has(loader::feature::kAvx2) ? target.vectorBytes / 8 : 1;
}

Val partitionLanes(const Val& words, const Val& holds) {
  if (words.lanes == 1) return words;
  Code& code = *words.code;
  // For each mask, where each half of a word comes from.
  std::string table;
  for (int mask = 0; mask < 1 << words.lanes; ++mask) {
    for (const int side : {1, 0}) {
      for (int half = 0; half < 2 * words.lanes; ++half) {
        if ((mask >> (half / 2) & 1) == side) table += static_cast<char>(half);
      }
    }
  }
  const Val halves = code.bitcast(words, DType::I32);
  const Val sources =
      code.load(code.constantBytes(table) + code.bitsOf(holds) * halves.lanes, halves.lanes);
  const char* permute = words.lanes == 8 ? "llvm.x86.avx512.permvar.si.512" : "llvm.x86.avx2.permd";
  return code.bitcast(code.intrinsic(permute, DType::I32, {halves, code.cast(sources, DType::I32)}),
                      DType::I64);
}

std::string quicksortSymbol(const Target& target) {
  return "quicksort." + std::string(target.name);
}

void defineQuicksort(Module& module, const Target& target) {
  using Type = Module::Type;
  module.define({quicksortSymbol(target), {Type::Pointer, Type::I64, Type::I64, Type::I64}},
                [](Code& /*code*/, const std::vector<Val>& given) {
                  Quicksort(given[0].as(DType::I64)).emit(given[1], given[2], given[3]);
                });
}

void quicksort(const Val& words, const Val& count, const Number& first, const Number& last) {
  Code& code = *words.code;
  code.call(quicksortSymbol(code.target()), {words, count, first.in(code), last.in(code)});
}

}  // namespace aotc::kernels
