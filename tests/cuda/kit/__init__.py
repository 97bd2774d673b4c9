"""Checks aotc on this machine's GPU, and times it beside PyTorch's own compilers.

The parts, in the order in which they get the cores:
  runtime    tensors, streams, graphs, the error word, state, and the PTX
  decoders   contiguous and paged caches in 16, 8 and 4 bits, and their tokens a second
  bridge     torch.compile for inference and training, and standalone_compile
  models     attention, products and whole models, with and without NVIDIA's libraries
  sanitize   each family of kernels under compute-sanitizer
  speed      four models in float16, beside eager, AOTInductor and torch.compile
  profile    the kernels of whatever is timed, beside those of its best peer
  operators  PyTorch's operator database, as far as time allows

Results are written as they come, to $OUT if that is set, and otherwise to ./gpu-kit-results.
"""
