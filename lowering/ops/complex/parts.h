// How a lowering takes complex tensors apart, and puts them together.
//
// To a lowering, a complex tensor looks like a real one of the same shape, with the dtype of its
// parts. It may be viewed, copied, added, multiplied and divided as that. The functions here do the
// rest. They leave ATen nodes, so only a lowering that `lowerComplex` runs may call them.
#pragma once

#include <functional>
#include <vector>

#include "lowering/ops/builder.h"
#include "lowering/ops/complex/numbers.h"

namespace aotc::lowering {

/// Of an operator's own argument.
bool isComplex(const Tensor& x);

// Aliases.
Tensor realPart(const Tensor& z);
Tensor imaginaryPart(const Tensor& z);
Tensor conjugated(const Tensor& z);
Tensor fromPairs(const Tensor& pairs);
/// For reading only. If `z` is real, the imaginary parts are zeros.
Tensor pairsOf(const Tensor& z);
/// ATen's operator of this name, which takes one tensor and keeps its shape: "_neg_view",
/// "resolve_conj" or "resolve_neg".
Tensor withSignOperator(std::string_view name, const Tensor& z);
/// As `torch.view_as_real`.
Tensor viewAsReal(const Tensor& z);

using ComplexScalars = std::vector<Complex>;

/// `fn` of the operands' elements, which are broadcast, and promoted and widened to floats. The
/// operands are an operator's own arguments.
Tensor complexPointwise(const Tensors& operands,
                        const std::function<Complex(const ComplexScalars&)>& fn);
/// Likewise, for a function that gives a real number or a bool.
Tensor realPointwise(const Tensors& operands, const std::function<Expr(const ComplexScalars&)>& fn);
/// The absolute values of any tensor.
Tensor magnitudes(const Tensor& z);
/// As `torch.complex`.
Tensor fromParts(const Tensor& real, const Tensor& imaginary);

}  // namespace aotc::lowering
