// The microkernel that multiplies floats. It widens a narrower panel in its registers.
#pragma once

#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {

int floatTileHeight(const TileForm& form, const Target& target);
void emitFloatTile(Code& code, const TileForm& form, int rows, const TileProduct& product);

}  // namespace aotc::kernels
