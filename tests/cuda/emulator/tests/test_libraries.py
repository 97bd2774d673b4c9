"""The stand-ins for cuBLASLt and cuDNN, against torch."""

import contextlib
import itertools
from ctypes import byref, c_bool, c_double, c_float, c_int, c_int64, c_size_t, c_void_p, sizeof

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

BLAS_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 14}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77
RELU, BIAS, GELU = 2, 4, 32
INVALID_VALUE, NOT_SUPPORTED = 7, 15

DNN_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 9}
BAD_PARAM = 2000
#: cuDNN's codes for the types of attributes.
ITEMS = {1: c_int, 2: c_bool, 3: c_int64, 4: c_float, 6: c_void_p, 7: c_int, 8: c_int, 14: c_int}
CHILD = 15


@pytest.fixture
def create(gpu):
    """Makes a handle or a descriptor that lasts for the test."""
    with contextlib.ExitStack() as stack:

        def make(name, *arguments):
            made = gpu.make(name, *arguments)
            stack.callback(gpu.call, name.replace("Create", "Destroy"), made)
            return made

        yield make


def scale(value, like):
    return byref((c_double if like.dtype == torch.float64 else c_float)(value))


@pytest.fixture
def linear(gpu, create):
    """Computes 2 x w^T + c, for row-major batches: so D is its transpose, and A is w."""

    def attribute(kind, of, which, value):
        gpu.call(f"cublasLt{kind}SetAttribute", of, which, byref(value), c_size_t(sizeof(value)))

    def layout(t):
        sizes = map(c_int64, [t.size(2), t.size(1), t.stride(1)])
        made = create("cublasLtMatrixLayoutCreate", BLAS_TYPES[t.dtype], *sizes)
        attribute("MatrixLayout", made, 5, c_int(len(t)))
        attribute("MatrixLayout", made, 6, c_int64(t.stride(0)))
        return made

    def run(x, w, c, bias=None, epilogue=1, compute=COMPUTE_32F, offset=0, workspace=4096):
        handle = create("cublasLtCreate")
        operation = create("cublasLtMatmulDescCreate", compute, int(compute == COMPUTE_64F))
        attribute("MatmulDesc", operation, 3, c_int(1))
        attribute("MatmulDesc", operation, 7, c_int(epilogue))
        if bias is not None:
            bias = gpu.tensor(bias)
            attribute("MatmulDesc", operation, 8, c_void_p(bias.address))
        preference = create("cublasLtMatmulPreferenceCreate")
        attribute("MatmulPreference", preference, 1, c_int64(4096))
        a, b, d = layout(w), layout(x), layout(c)
        algorithm = (c_int64 * 12)()
        gpu.cublasLtMatmulAlgoGetHeuristic(
            handle, operation, a, b, d, d, preference, 1, algorithm, byref(c_int())
        )
        x, w, c, out = gpu.tensor(x, offset=offset), *map(gpu.tensor, [w, c, c * 0])
        scratch = gpu.tensor(torch.zeros(workspace, dtype=torch.uint8))
        gpu.cublasLtMatmul(
            *(handle, operation, scale(2, c), w, a, x, b, scale(1, c), c, d, out, d),
            *(algorithm, scratch, c_size_t(workspace), None),
        )
        assert not out.cpu().any()
        gpu.drain()
        return out.cpu()

    return run


def matrices(dtype=torch.float32):
    """x has gaps between its rows, and one w serves the whole batch."""
    x, w, c = (torch.randn(shape).to(dtype) for shape in [(2, 5, 9), (1, 3, 7), (2, 5, 3)])
    return x[..., :7], w.expand(2, 3, 7), c


@pytest.mark.parametrize("dtype", BLAS_TYPES)
@pytest.mark.parametrize("epilogue", [0, RELU, GELU])
def test_matmul(linear, dtype, epilogue):
    (x, w, c), bias = matrices(dtype), torch.randn(3).to(dtype)
    expected = 2 * x.double() @ w.double().mT + c + bias
    expected = {0: expected, RELU: expected.relu(), GELU: F.gelu(expected, approximate="tanh")}
    compute = COMPUTE_64F if dtype == torch.float64 else COMPUTE_32F
    assert_close(linear(x, w, c, bias, BIAS | epilogue, compute), expected[epilogue].to(dtype))


def test_matmul_rounds_to_tf32_on_request(linear):
    x, w, c = torch.full((1, 1, 1), 1 + 2**-12), torch.ones(1, 1, 1), torch.zeros(1, 1, 1)
    assert (linear(x, w, c), linear(x, w, c, compute=COMPUTE_TF32)) == (2 * x, 2)


def test_what_matmul_rejects(gpu, linear, refused):
    x, w, c = matrices()
    with refused(INVALID_VALUE, "leading dimension"):
        linear(x.as_strided(x.shape, (45, 6, 1)), w, c)
    with refused(INVALID_VALUE, "sizes"):
        linear(x[:, :4], w, c)
    with refused(NOT_SUPPORTED, "types"):
        linear(x, w, c.half())
    with refused(NOT_SUPPORTED, "B is less aligned"):
        linear(x, w, c, offset=4)
    with refused(INVALID_VALUE, "workspace is too small"):
        linear(x, w, c, workspace=256)
    gpu["cublaslt_declines"] = 1
    with refused(NOT_SUPPORTED):
        linear(x, w, c)


def channels_last(*shape, dtype=torch.float32):
    return torch.randn(shape[0], *shape[2:], shape[1]).to(dtype).movedim(-1, 1)


@pytest.fixture
def convolve(gpu, create):
    """Computes relu(convolution + z + bias), by the engine at that place in the ranking."""
    made, ids = [], itertools.count(1)

    def blank(kind):
        made.append(c_void_p())
        gpu.cudnnBackendCreateDescriptor(kind, byref(made[-1]))
        return made[-1]

    def describe(kind, *attributes):
        """Each attribute is its code, its type's, and then its items."""
        descriptor = blank(kind)
        for name, code, *items in attributes:
            array = (ITEMS.get(code, c_void_p) * len(items))(*items)
            gpu.cudnnBackendSetAttribute(descriptor, name, code, c_int64(len(items)), array)
        gpu.cudnnBackendFinalize(descriptor)
        return descriptor

    def run(x, w, bias, z, geometry, engine=3):
        handle, stored = create("cudnnCreate"), {}

        def tensor(t, is_virtual=False):
            number, dtype = next(ids), DNN_TYPES[torch.float32 if is_virtual else t.dtype]
            stored.update({} if is_virtual else {number: gpu.tensor(t)})
            layout = (900, 3, 16), (901, 1, dtype), (902, 3, *t.shape), (903, 3, *t.stride())
            return describe(17, *layout, (906, 3, number), (907, 2, is_virtual))

        def pointwise(mode, y, *operands):
            places = [(751 + i, CHILD, operand) for i, operand in enumerate(operands)]
            return describe(13, (750, CHILD, describe(0, (0, 14, mode))), *places, (753, CHILD, y))

        keys = {102: "dilation", 103: "stride", 104: "padding", 105: "padding"}
        steps = [(name, 3, *geometry[key]) for name, key in keys.items()]
        kind = describe(1, (100, 1, 0), (101, 7, 1), (106, 3, x.dim() - 2), *steps)
        a, b, c = (tensor(z, is_virtual=True) for _ in range(3))
        parts = [(702 + i, CHILD, part) for i, part in enumerate([kind, tensor(w), tensor(x), a])]
        nodes = [
            describe(10, (700, 4, 1), (701, 4, 0), *parts),
            pointwise(0, b, a, tensor(z)),
            pointwise(0, c, b, tensor(bias.view(1, -1, *[1] * (x.dim() - 2)))),
            pointwise(100, tensor(z), c),
        ]
        graph = describe(15, (800, 0, handle), (801, CHILD, *nodes))
        configs = (c_void_p * 5)(*[blank(3) for _ in range(5)])
        heuristic = describe(4, (200, 8, 3), (201, CHILD, graph))
        gpu.cudnnBackendGetAttribute(heuristic, 202, CHILD, c_int64(5), byref(c_int64()), configs)
        plan = describe(5, (400, 0, handle), (401, CHILD, configs[engine]))
        scratch = gpu.tensor(torch.zeros(4096, dtype=torch.uint8))
        addresses = [t.address for t in stored.values()]
        pack = describe(16, (1000, 3, *stored), (1001, 6, *addresses), (1003, 6, scratch.address))
        gpu.cudnnBackendExecute(handle, plan, pack)
        gpu.drain()
        return stored[max(stored)].cpu()

    yield run
    for descriptor in made:
        gpu.cudnnBackendDestroyDescriptor(descriptor)


def convolution_problem(rank, dtype):
    """Whole numbers, so that every type is exact. The addend has one NaN."""
    geometry = {"padding": [1, 2, 0], "stride": [2, 1, 1], "dilation": [1, 2, 1]}
    geometry = {key: value[:rank] for key, value in geometry.items()} | {"groups": 2}
    x = channels_last(2, 4, *[7, 6, 3][:rank], dtype=dtype).round()
    w = channels_last(6, 2, *[3, 2, 2][:rank], dtype=dtype).round()
    bias = torch.randn(6).round().to(dtype)
    product = (F.conv2d if rank == 2 else F.conv3d)(
        x.double(), w.double(), bias.double(), **geometry
    )
    z = channels_last(*product.shape, dtype=dtype).round()
    z[(0,) * z.dim()] = torch.nan
    return (x, w, bias, z, geometry), (product + z).relu().to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rank", [2, 3])
def test_convolution(convolve, dtype, rank):
    problem, expected = convolution_problem(rank, dtype)
    assert_close(convolve(*problem), expected, rtol=0, atol=0, equal_nan=True)


def test_the_engine_with_tensor_cores_rounds_to_tf32_and_loses_nan(convolve):
    (x, *rest), expected = convolution_problem(2, torch.float32)
    rounded = convolve(x * (1 + 2**-13), *rest, engine=2)
    assert_close(rounded, expected.nan_to_num(0), rtol=0, atol=0)


def test_what_convolution_rejects(convolve, refused):
    (x, w, bias, z, geometry), _ = convolution_problem(2, torch.float32)
    with refused(BAD_PARAM, "output does not have the size"):
        convolve(x, w, bias, z[:, :, 1:], geometry)
    with refused(BAD_PARAM, "groups"):
        convolve(x[:, :3], w, bias, z, geometry)
    with refused(BAD_PARAM, "types differ"):
        convolve(x, w.half(), bias, z, geometry)
