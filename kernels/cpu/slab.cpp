#include "kernels/cpu/slab.h"

#include "kernels/codegen/element.h"
#include "kernels/cpu/transpose.h"

namespace aotc::kernels {

void SlabPacker::emit(Emitter& emitter, const Val& words, const Place& own,
                      const Place& next) const {
  const bool liesAlongDepth = countGathers(element_, depth_) < countGathers(element_, column_);
  liesAlongDepth ? transposeSquares(emitter, words, own, next)
                 : copyRows(emitter, words, own, next);
}

Val SlabPacker::read(Emitter& emitter, const Expr& x, const Place& own, const Place& next) const {
  const Lanes& lanes = emitter.lanes();
  for (const Expr& load : findAll(x, Op::Load)) {
    if (!isDense(load, lanes.variable)) continue;
    const Sym& offset = load->indices[0];
    const auto stride = [&](const Sym& variable) {
      const Sym step = variable.constant() ? 0 : strideOf(offset, variable).value_or(0);
      return emitter.index(step.variables().empty() ? step : 0);
    };
    emitter.code().prefetch(emitter.operand(load->source, load.dtype()) +
                            emitter.index(offset - lanes.variable) + lanes.first +
                            ((next.firstColumn - own.firstColumn) * stride(column_) +
                             (next.start - own.start) * stride(depth_)));
  }
  return emitter.code().splat(emitter.value(x), lanes.count);
}

// The last column also fills what is left of the panel.
void SlabPacker::transposeSquares(Emitter& emitter, const Val& words, const Place& own,
                                  const Place& next) const {
  Code& code = emitter.code();
  const int lanes = code.target().floatLanes();
  const int step = lanes * inWord();
  const Val last = emitter.index(extentOf(column_) - 1);
  const bool isWhole = mod(extentOf(column_), panel_) == 0;
  const std::optional<int64_t> left = mod(extentOf(depth_), step).constant();
  code.loop(0, panel_, lanes, [&](const Val& first) {
    emitter.forLanes(depth_, own.start, own.start + own.run, step, left, [&] {
      std::vector<Val> square(lanes);
      for (int i = 0; i < lanes; ++i) {
        emitter.scoped([&] {
          const Val column = own.firstColumn + first + i;
          emitter.bind(column_, isWhole ? column : minimum(column, last));
          square[i] = code.bitcast(read(emitter, element_, own, next), DType::F32);
        });
      }
      transpose(code, square);
      const Val out = words + (emitter.lanes().first - own.start) / inWord() * panel_ + first;
      for (int i = 0; i < lanes; ++i) code.store(out + i * panel_, square[i]);
    });
  });
}

void SlabPacker::copyRows(Emitter& emitter, const Val& words, const Place& own,
                          const Place& next) const {
  Code& code = emitter.code();
  const int lanes = code.target().floatLanes();
  const Sym columns = extentOf(column_);
  const Val end = minimum(own.firstColumn + panel_, emitter.index(columns));
  const Expr bits = inWord() == 1 ? bitcast(element_, DType::U32)
                                  : cast(bitcast(element_, DType::U16), DType::U32);
  code.loop(0, own.run / inWord(), 1, [&](const Val& k) {
    const Val row = words.as(DType::U32) + k * panel_;
    // What is left on the stack could be subnormal, and slow to multiply.
    code.loop((end - own.firstColumn) / lanes * lanes, panel_, lanes, [&](const Val& unused) {
      code.store(row + unused, code.splat(code.integer(0, DType::U32), lanes));
    });
    emitter.forLanes(column_, own.firstColumn, end, lanes, mod(columns, lanes).constant(), [&] {
      std::optional<Val> word;
      for (int i = 0; i < inWord(); ++i) {
        emitter.scoped([&] {
          emitter.bind(depth_, own.start + k * inWord() + i);
          word = i == 0 ? read(emitter, bits, own, next)
                        : *word | read(emitter, bits << 16, own, next);
        });
      }
      code.store(row + (emitter.lanes().first - own.firstColumn), word.value());
    });
  });
}

}  // namespace aotc::kernels
