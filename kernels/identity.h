#pragma once

#include "lowering/schedule/kernel.h"

namespace aotc::kernels {

/// Equal for kernels, of any schedules, that can share their code.
inline ir::Hash identityOf(const lowering::Kernel& kernel) {
  ir::Hash identity = hashOf(kernel);
  // Code relies on the ranges of its symbols, which their hashes leave out.
  for (const ir::Sym& symbol : kernel.symbols) {
    identity.add(symbol.hash()).add(symbol.bounds().min).add(symbol.bounds().max);
  }
  return identity;
}

}  // namespace aotc::kernels
