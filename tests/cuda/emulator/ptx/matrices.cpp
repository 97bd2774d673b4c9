// Tensor cores. Every fragment is made of tiles of 8 rows of 16 bytes, one tile to a register: lane
// `4 * row + word` holds that word of that row.
#include "tests/cuda/emulator/floats.h"
#include "tests/cuda/emulator/ptx/decoder.h"

namespace emulator::ptx {
namespace {

/// Lane `8 * tile + row` gives the address of that row.
template <int kTiles, bool kTransposes>
void loadMatrices(const Instruction& instruction, Warp& warp) {
  Accessor memory(warp, instruction.space, 16);
  uint16_t tiles[kTiles][8][8];
  for (int lane = 0; lane < 8 * kTiles; ++lane) {
    const uint64_t address = warp.lanes<uint64_t>(instruction.slots[0])[lane];
    std::memcpy(tiles[lane / 8][lane % 8], memory.at(address + instruction.immediate, lane), 16);
  }
  for (int tile = 0; tile < kTiles; ++tile) {
    auto* to = warp.lanes<uint16_t>(instruction.slots[1 + tile]);
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < 8; ++column) {
        to[8 * row + column] = kTransposes ? tiles[tile][column][row] : tiles[tile][row][column];
      }
    }
  }
}

void takeWholeWarp(Decoder& d) {
  if (!d.take("sync") || !d.take("aligned")) reject("this needs .sync.aligned");
}

void decodeLoad(Decoder& d) {
  constexpr Handler kHandlers[3][2] = {{loadMatrices<1, false>, loadMatrices<1, true>},
                                       {loadMatrices<2, false>, loadMatrices<2, true>},
                                       {loadMatrices<4, false>, loadMatrices<4, true>}};
  takeWholeWarp(d);
  const int log = d.takeOneOf({"x1", "x2", "x4"});
  const std::vector<Operand> targets = d.operand(0).elements();
  if (!d.take("m8n8") || !d.take("b16") || log < 0 || targets.size() != 1U << log) {
    reject("the shape is wrong");
  }
  Instruction& made = d.emit(kHandlers[log][d.take("trans")], {d.address(d.operand(1))});
  for (size_t tile = 0; tile < targets.size(); ++tile) {
    made.slots[1 + tile] = d.target(targets[tile], 4);
  }
  made.flow = Flow::WholeWarp;
  made.space = d.takeSpace();
  made.access = Access::Matrices;
  made.accessBytes = 4 << log;
  made.immediate = static_cast<int64_t>(d.operand(1).value);
}

/// The hardware ignores the bits that this type lacks.
struct Tf32 {
  static float widen(uint32_t bits) { return std::bit_cast<float>(bits & ~0x1fffU); }
};

/// D[16, 8] = A[16, K] B[K, 8] + C, with the registers of D, A, B and C in that order. A's tiles go
/// down and then across. B's rows are its columns. A lane has two neighbours in each half of C.
template <class Format, class Element>
void multiply(const Instruction& instruction, Warp& warp) {
  constexpr int kWidth = 16 / sizeof(Element);
  const auto& slots = instruction.slots;
  float a[4][8 * kWidth], columns[2][8 * kWidth], b[2 * kWidth][8], sums[16][8];
  const auto widenTile = [&](float* to, Slot slot) {
    const Element* from = warp.lanes<Element>(slot);
    for (int index = 0; index < 8 * kWidth; ++index) to[index] = Format::widen(from[index]);
  };
  for (int tile = 0; tile < 4; ++tile) widenTile(a[tile], slots[4 + tile]);
  for (int tile = 0; tile < 2; ++tile) widenTile(columns[tile], slots[8 + tile]);
  for (int k = 0; k < 2 * kWidth; ++k) {
    for (int n = 0; n < 8; ++n) b[k][n] = columns[k / kWidth][n * kWidth + k % kWidth];
  }
  const auto sum = [&](int part, int lane) -> float& {
    return sums[8 * (part / 2) + lane / 4][2 * (lane % 4) + part % 2];
  };
  for (int part = 0; part < 4; ++part) {
    const float* from = warp.lanes<float>(slots[10 + part]);
    for (int lane = 0; lane < kLanes; ++lane) sum(part, lane) = from[lane];
  }
  using Row = float __attribute__((vector_size(32)));
  for (int m = 0; m < 16; ++m) {
    Row total, row;
    std::memcpy(&total, sums[m], sizeof total);
    for (int k = 0; k < 2 * kWidth; ++k) {
      std::memcpy(&row, b[k], sizeof row);
      total += a[m / 8 + 2 * (k / kWidth)][m % 8 * kWidth + k % kWidth] * row;
    }
    std::memcpy(sums[m], &total, sizeof total);
  }
  for (int part = 0; part < 4; ++part) {
    auto* to = warp.lanes<float>(slots[part]);
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = sum(part, lane);
  }
}

void decodeMultiply(Decoder& d) {
  takeWholeWarp(d);
  const auto takeBoth = [&](std::string_view type) { return d.take(type) && d.take(type); };
  Handler handler = nullptr;
  if (d.take("m16n8k16")) {
    if (takeBoth("f16")) handler = multiply<Half, uint16_t>;
    if (takeBoth("bf16")) handler = multiply<BFloat, uint16_t>;
  } else if (d.take("m16n8k8") && takeBoth("tf32")) {
    handler = multiply<Tf32, uint32_t>;
  }
  if (!handler || !d.take("row") || !d.take("col") || !takeBoth("f32")) {
    reject("only m16n8k16 of f16 or bf16 and m16n8k8 of tf32 are emulated, with sums in f32");
  }
  decltype(Instruction::slots) slots{};
  size_t count = 0;
  for (size_t index = 0; index < 4; ++index) {
    const std::vector<Operand>& parts = d.operand(index).parts;
    if (parts.size() != (index == 2 ? 2U : 4U)) reject("a fragment has the wrong size");
    for (const Operand& part : parts)
      slots[count++] = index ? d.source(part, 4) : d.target(part, 4);
  }
  d.emit(handler).slots = slots;
  d.last().flow = Flow::WholeWarp;
}

}  // namespace

void addMatrixOpcodes(Opcodes& opcodes) {
  opcodes["ldmatrix"] = decodeLoad;
  opcodes["mma"] = decodeMultiply;
}

}  // namespace emulator::ptx
