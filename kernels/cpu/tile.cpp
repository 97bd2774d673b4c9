#include "kernels/cpu/tile.h"

#include <array>
#include <string>

#include "lowering/quantize/formats.h"

namespace aotc::kernels {

Tile::Tile(Code& code, const TileForm& form, int rows, const TileProduct& product,
           const std::function<int(int)>& needs)
    : code_(code),
      form_(form),
      product_(product),
      width_(form.width()),
      rows_(rows),
      lanes_(code.target().vectorBytes / byteSize(form.sums)),
      vectors_(width_ / lanes_),
      ahead_(product.ahead.as(DType::U8)) {
  while (width_ / lanes_ % vectors_ != 0 || needs(vectors_) > code.target().vectorRegisters)
    --vectors_;
}

void Tile::forStrips(const std::function<void(const Val&)>& body) {
  code_.loop(0, width_, vectors_ * lanes_, body);
}

void Tile::clearSums(int rows, DType dtype) {
  sums_.clear();
  for (int i = 0; i < rows * vectors_; ++i)
    sums_.emplace_back(code_.splat(code_.cast(code_.integer(0), dtype), lanes_));
}

std::vector<Val> Tile::rowsAt(const Val& segment) const {
  std::vector<Val> rows(rows_);
  for (int r = 0; r < rows_; ++r)
    rows[r] = product_.lhs + segment * product_.segmentStride + code_.load(product_.rowOffsets + r);
  return rows;
}

Val Tile::outAt(const Val& column, int row, int vector) const {
  return product_.out + column + product_.outStride * row + vector * lanes_;
}

void Tile::storeSums(const Val& column) {
  const auto storeAll = [&](bool adds) {
    for (int i = 0; i < rows_ * vectors_; ++i) {
      const Val out = outAt(column, i / vectors_, i % vectors_);
      code_.store(out, adds ? sums_[i].get() + code_.load(out, lanes_) : sums_[i].get());
    }
  };
  code_.when(eq(product_.accumulates, 0), [&] { storeAll(false); }, [&] { storeAll(true); });
}

void Tile::forBlocks(const Val& column, const std::function<void(const Val&)>& body) {
  constexpr int kBytesAhead = 1024;
  code_.when(eq(product_.accumulates, 0), [&] {
    for (int i = 0; i < rows_ * vectors_; ++i)
      code_.store(outAt(column, i / vectors_, i % vectors_), code_.splat(code_.real(0), lanes_));
  });
  code_.loop(0, product_.segments, 1, [&](const Val& segment) {
    for (int byte = 0; byte < form_.termBytes(); byte += kLineBytes)
      code_.prefetch(product_.rhsTerms + segment * form_.termBytes() + (kBytesAhead + byte));
    body(segment);
  });
}

std::pair<std::optional<Val>, Val> Tile::rhsTerms(const Val& segment, const Val& column) const {
  const Val row = product_.rhsTerms + segment * form_.termBytes();
  if (form_.terms == TileForm::Terms::Compact) {
    const Expr both = accumulator(DType::U16);
    Emitter emitter(code_, {}, {});
    emitter.bind(both, code_.load(row.as(DType::U16) + column, lanes_));
    const lowering::CompactTerms terms{form_.packing.codeBits};
    const Val scale = emitter.value(lowering::CompactTerms::scale(both));
    return {scale, emitter.value(terms.zero(both))};
  }
  const auto term = [&](int which) {
    const Val place = row.as(form_.termType) + column + which * width_;
    return converted(code_.load(place, lanes_), DType::F32);
  };
  if (form_.terms == TileForm::Terms::Sums) return {std::nullopt, term(0)};
  if (form_.terms == TileForm::Terms::Pairs) return {term(0), term(1)};
  const int middle = form_.hasFloatCodes ? 0 : (1 << form_.packing.codeBits) / 2;
  return {term(0), code_.real(middle)};
}

Val Tile::codesAt(const Val& planes, int step) const {
  Emitter emitter(code_, {}, {});
  const auto word = [&](const Sym& which) {
    const Expr leaf = load({0}, DType::U32, {which});
    emitter.bind(leaf, code_.load(planes + which.hint() * width_, lanes_));
    return leaf;
  };
  return emitter.value(lowering::BitPlanes{form_.packing.codeBits}.fourCodes(step, word));
}

Val Tile::doubled(const Val& codes, int offset) const {
  constexpr std::array kDoubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  constexpr std::array kShuffles = {"llvm.x86.ssse3.pshuf.b.128", "llvm.x86.avx2.pshuf.b",
                                    "llvm.x86.avx512.pshuf.b.512"};
  const Target& target = code_.target();
  std::string table(target.vectorBytes, 0);
  for (size_t i = 0; i < table.size(); ++i)
    table[i] = static_cast<char>(kDoubled.at(i % kDoubled.size()) + offset);
  const char* lookUp = target.family == loader::Family::X86 ? kShuffles.at(target.vectorBytes / 32)
                                                            : "llvm.aarch64.neon.tbl1.v16i8";
  const Val bytes = code_.load(code_.constantBytes(table).as(DType::U8), target.vectorBytes);
  return code_.bitcast(code_.intrinsic(lookUp, DType::U8, {bytes, code_.bitcast(codes, DType::U8)}),
                       codes.dtype);
}

// A tile of few rows waits on memory, and streams in a line for each that it uses. Taller ones come
// several to a panel, and can each fetch less.
void Tile::prefetch(int linesUsed) {
  const int most = rows_ <= 3 ? linesUsed : (linesUsed + 1) / 2;
  const int least = rows_ <= 3 ? most : (most + 3) / 4;
  const auto lines = [&](int begin, int end) {
    for (int line = begin; line < end; ++line) code_.prefetch(ahead_.get() + line * kLineBytes);
  };
  lines(0, least);
  // Asking twice for a line is not free.
  if (least < most) {
    code_.when(least * kLineBytes / linesUsed < product_.aheadPerLine, [&] { lines(least, most); });
  }
  ahead_.set(ahead_.get() + product_.aheadPerLine * linesUsed);
}

}  // namespace aotc::kernels
