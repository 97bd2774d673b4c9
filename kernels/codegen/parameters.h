#pragma once

#include <algorithm>

#include "kernels/codegen/emitter.h"
#include "kernels/codegen/module.h"
#include "lowering/indexing.h"

namespace aotc::kernels {

/// What a kernel's launcher and its body take: where to report to, its operands, and its symbols.
struct Parameters {
  const Kernel& kernel;

  size_t count() const { return 1 + kernel.operandCount + kernel.symbols.size(); }
  bool isPointer(size_t i) const { return i <= static_cast<size_t>(kernel.operandCount); }

  std::vector<Module::Type> types(Module::Type operand) const {
    std::vector<Module::Type> all(count(), Module::Type::I64);
    std::fill_n(all.begin(), 1 + kernel.operandCount, operand);
    all[0] = Module::Type::Pointer;
    return all;
  }

  Emitter emitter(Code& code, const std::vector<Val>& values) const {
    Emitter emitter(code, values[0], lowering::sliceOf(values, 1, 1 + kernel.operandCount));
    for (size_t i = 0; i < kernel.symbols.size(); ++i) {
      emitter.bind(kernel.symbols[i], values[1 + kernel.operandCount + i]);
    }
    return emitter;
  }
};

}  // namespace aotc::kernels
