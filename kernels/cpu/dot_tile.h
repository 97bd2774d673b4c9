// The microkernel for bytes, narrower codes and bfloat16s. Each lane of its panel is a word of
// several neighbours along the depth, which meets such a word of a row in a dot product.
#pragma once

#include "kernels/cpu/dot_products.h"

namespace aotc::kernels {

int dotTileHeight(const TileForm& form, const Target& target);
void emitDotTile(Code& code, const TileForm& form, int rows, const TileProduct& product,
                 const DotProduct& dot);

template <DotProduct (*kChoose)(const TileForm&, const Target&)>
void emitDotTile(Code& code, const TileForm& form, int rows, const TileProduct& product) {
  emitDotTile(code, form, rows, product, kChoose(form, code.target()));
}

}  // namespace aotc::kernels
