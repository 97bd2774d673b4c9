"""Checks aotc on this machine's GPU, and times it beside PyTorch's own compilers.

The parts:
  runtime    tensors, streams, graphs, the error word, state, and the PTX
  models     attention, products and whole models, with and without cuBLASLt and cuDNN
  operators  PyTorch's operator database, as far as time allows
  speed      four models in float16, beside eager, AOTInductor and torch.compile

Results are written as they come, to $OUT if that is set, and otherwise to ./gpu-kit-results.
"""
