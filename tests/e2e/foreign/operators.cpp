// A library of custom operators, as a user would write one.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

/// Adds its operand's strides to it, so that a result shows what it was given.
at::Tensor addStrides(const at::Tensor& x) {
  return x.add(100 * x.stride(0) + x.stride(1)).contiguous();
}

void scale(const at::Tensor& x, double factor) {
  TORCH_CHECK(factor != 0, "the factor is zero");
  x.mul_(factor);
}

at::Tensor likeContiguous(const at::Tensor& x) { return x.new_empty_symint(x.sym_sizes()); }

}  // namespace

TORCH_LIBRARY(sample, library) {
  library.def("exact(Tensor x) -> Tensor");
  library.def("contiguous(Tensor x) -> Tensor", {at::Tag::needs_contiguous_strides});
  library.def("scale_(Tensor(a!) x, float factor=3.) -> ()");
}

TORCH_LIBRARY_IMPL(sample, CPU, library) {
  library.impl("exact", addStrides);
  library.impl("contiguous", addStrides);
  library.impl("scale_", scale);
}

TORCH_LIBRARY_IMPL(sample, Meta, library) {
  library.impl("exact", likeContiguous);
  library.impl("contiguous", likeContiguous);
  library.impl("scale_", [](const at::Tensor& /*x*/, double /*factor*/) {});
}
