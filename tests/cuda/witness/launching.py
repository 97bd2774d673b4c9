"""Compiles a Triton kernel with no GPU, and launches it on the emulator."""

import re
from ctypes import addressof, c_float, c_int32, c_void_p

import torch

POINTEES = {
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float32: "fp32",
    torch.float64: "fp64",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
}
MAX_DYNAMIC_SHARED_BYTES = 8


def compile_for_sm_80(kernel, arguments, constants, options):
    """As a launch would, it tells Triton which addresses and integers are multiples of 16."""
    import triton
    from triton.backends.compiler import GPUTarget

    kinds = [
        f"*{POINTEES[x.dtype]}" if torch.is_tensor(x) else "i32" if type(x) is int else "fp32"
        for x in arguments
    ]
    signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(constants), strict=True))
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, x in enumerate(arguments)
        if torch.is_tensor(x) or (type(x) is int and x % 16 == 0)
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 80, 32), options=options)


def launch(gpu, compiled, grid, arguments):
    """Runs it on copies of the tensors, and returns the first of those."""
    ptx, about = compiled.asm["ptx"], compiled.metadata
    # Triton adds parameters for scratch memory, which these kernels do not use.
    extra = len(re.findall(rf"\.param .*{about.name}_param_", ptx)) - len(arguments)
    copies = [gpu.tensor(x) if torch.is_tensor(x) else x for x in arguments]
    words = {int: c_int32, float: c_float}
    values = [words.get(type(x), lambda x: c_void_p(x.address))(x) for x in copies]
    values += [c_void_p() for _ in range(extra)]
    pointers = (c_void_p * len(values))(*map(addressof, values))
    blocks, threads = (*grid, 1, 1)[:3], (32 * about.num_warps, 1, 1)
    with gpu.context():
        module = gpu.make("cuModuleLoadData", ptx.encode())
        function = gpu.make("cuModuleGetFunction", module, about.name.encode())
        gpu.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, about.shared)
        gpu.cuLaunchKernel(function, *blocks, *threads, about.shared, None, pointers, None)
        gpu.cuCtxSynchronize()
        gpu.cuModuleUnload(module)
    return copies[0]
