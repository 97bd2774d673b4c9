// The microkernel that converts its panel to f32 as it loads it, and then multiplies and adds.
#pragma once

#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {

int floatTileHeight(int width, const Target& target);
/// A panel of u32 is taken for `Int4Packing`.
void emitFloatTile(Code& code, int width, int rows, const TileProduct& product);

}  // namespace aotc::kernels
