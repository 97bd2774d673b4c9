// Non-maximum suppression. The boxes are taken by falling score, in blocks of a word's bits. Only
// the choice within a block is made in order; those that it keeps then meet all later boxes in
// parallel. So memory is linear, and no step waits for a count from the device.
#include <algorithm>
#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/selection.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/torchvision/operators.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::torchvision {
namespace {

constexpr int64_t kBlock = 64;

/// Eager compares a ratio with a double. This is the limit in `dtype` that decides alike.
Expr limitOf(double threshold, DType dtype) {
  if (dtype == DType::F64) return constant(dtype, threshold);
  const auto nearest = static_cast<float>(threshold);
  return constant(dtype, nearest > threshold ? std::nextafter(nearest, -HUGE_VALF) : nearest);
}

/// Boxes by rank. They are padded with NaN, which overlaps nothing.
class RankedBoxes {
 public:
  RankedBoxes(const Tensor& boxes, const Tensor& order, const Sym& padded, double threshold)
      : limit_(limitOf(threshold, mathType(boxes.dtype))) {
    edges_ = boxes.builder->stored({4, padded}, rowMajor(2), [&](const Index& i) {
      return guarded(less(i[1], order.numel()),
                     widen(elementAt(boxes, {0, i[0]}, 0, order({i[1]}))), NAN);
    });
    areas_ = boxes.builder->compute({padded}, [&](const Index& i) {
      const auto side = [&](int axis) { return edges_({axis + 2, i[0]}) - edges_({axis, i[0]}); };
      return roundedProduct(side(0), side(1));
    });
  }

  /// Whether their intersection over their union exceeds the threshold.
  Expr overlap(const Sym& first, const Sym& second) const {
    // A NaN reaches the ratio through the areas, so these choices need not pass it on.
    const auto shared = [&](int axis) {
      const auto edge = [&](const Sym& box, int end) { return edges_({axis + 2 * end, box}); };
      const Expr low = select(edge(first, 0) < edge(second, 0), edge(second, 0), edge(first, 0));
      const Expr high = select(edge(second, 1) < edge(first, 1), edge(second, 1), edge(first, 1));
      return select(high - low > 0, high - low, 0);
    };
    const Expr common = roundedProduct(shared(0), shared(1));
    return common / (areas_({first}) + areas_({second}) - common) > limit_;
  }

 private:
  Expr limit_;
  /// [left, top, right, bottom] by rank.
  Tensor edges_;
  Tensor areas_;
};

Expr bitAt(const Sym& position) { return 1 << cast(indexValue(position), DType::U64); }

Tensor suppress(const Call& call) {
  Builder& builder = call.builder();
  const Tensor given = call.tensor("dets");
  const Tensor scores = call.tensor("scores");
  if (given.rank() != 2 || scores.rank() != 1 || !isFloat(given.dtype))
    throw Unsupported("it takes a matrix of boxes and a vector of scores, in floats");
  const Sym count = given.size(0);
  builder.require(equal(given.size(1), 4), "a box has {0} numbers instead of 4", given.size(1));
  builder.require(equal(scores.size(0), count), "there are {0} boxes but {1} scores", count,
                  scores.size(0));
  const Tensor order = argsort(scores, true);
  const Sym blocks = ceilDiv(count, kBlock);
  const RankedBoxes boxes(given, order, blocks * kBlock, call.real("iou_threshold"));

  // For each box, a bit for each later one of its block that it would suppress.
  const Tensor rivals = builder.stored({blocks, kBlock}, rowMajor(2), [&](const Index& i) {
    return reduce(Op::Or, {kBlock}, [&](const Index& k) {
      const Sym start = i[0] * kBlock;
      return select(condition(less(i[1], k[0])) & boxes.overlap(start + i[1], start + k[0]),
                    bitAt(k[0]), 0);
    });
  });
  const Tensor dropped = builder.compute(
      {blocks * kBlock}, [&](const Index& i) { return condition(lessEqual(count, i[0])); });
  repeat(builder, blocks, [&](const Sym& block) {
    const Sym start = block * kBlock;
    const Tensor own = narrow(dropped, 0, start, kBlock);
    const Tensor steps =
        scan(own, 0, DType::U64, constant(DType::U64, 0), [&](const Index& i, const Expr& bits) {
          const Expr isDropped = own(i) | ne(bits & bitAt(i[0]), 0);
          return bits | select(isDropped, bitAt(i[0]), rivals({block, i[0]}));
        });
    const Expr kept = ~steps({kBlock - 1});
    const auto isKept = [&](const Index& k) { return ne(kept & bitAt(k[0]), 0); };
    builder.write(own, builder.compute(own.shape, [&](const Index& i) { return ~isKept(i); }));

    const auto later = [&](const Index& i) { return start + kBlock + i[0]; };
    const auto update = [&](const Index& i, const Expr& old) {
      const Expr no = ir::condition(0);
      const Expr meets = reduce(Op::Or, {kBlock}, [&](const Index& k) {
        return apply(Op::If, {isKept(k), boxes.overlap(start + k[0], later(i)), no});
      });
      return old | apply(Op::If, {ne(kept, 0), meets, no});
    };
    builder.write(dropped, builder.scatter(
                               dropped, {max(count - start - kBlock, 0)},
                               [&](const Index& i) { return dropped({later(i)}); }, update, true));
  });
  return takeLast(order,
                  allTrue(builder.compute({count}, [&](const Index& i) { return ~dropped(i); })));
}

}  // namespace

void addSuppressionOperators(OperatorTable& ops) {
  ops.add("torchvision::nms (dets, scores, iou_threshold)", suppress);
}

}  // namespace aotc::lowering::torchvision
