"""The stand-ins for cuBLASLt and cuDNN, against torch."""

import contextlib
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p, sizeof

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

BLAS_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 14}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77
RELU, BIAS, GELU = 2, 4, 32
INVALID_VALUE, NOT_SUPPORTED = 7, 15

DNN_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 9}
DEFAULT_MATH, FMA_MATH = 0, 3
DNN_RELU, DNN_IDENTITY = 1, 5
BAD_PARAM, DNN_NOT_SUPPORTED = 2000, 3000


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


def ints(values):
    return (c_int * len(values))(*values)


def channels_last(*shape, dtype=torch.float32):
    return torch.randn(shape[0], *shape[2:], shape[1]).to(dtype).movedim(-1, 1)


@pytest.fixture
def convolve(gpu, create):
    """Computes relu(convolution + bias + z), in one call or in three."""

    def describe(t):
        made = create("cudnnCreateTensorDescriptor")
        gpu.cudnnSetTensorNdDescriptor(
            made, DNN_TYPES[t.dtype], t.dim(), ints(t.shape), ints(t.stride())
        )
        return made, gpu.tensor(t)

    def run(x, w, bias, z, geometry, fused, math=FMA_MATH, mode=DNN_RELU, algorithm=1, spare=0):
        handle, weights = create("cudnnCreate"), create("cudnnCreateFilterDescriptor")
        gpu.cudnnSetFilterNdDescriptor(weights, DNN_TYPES[w.dtype], 1, w.dim(), ints(w.shape))
        convolution = create("cudnnCreateConvolutionDescriptor")
        steps = [ints(geometry[key]) for key in ("padding", "stride", "dilation")]
        wide = int(w.dtype == torch.float64)
        gpu.cudnnSetConvolutionNdDescriptor(convolution, w.dim() - 2, *steps, 1, wide)
        gpu.cudnnSetConvolutionGroupCount(convolution, geometry["groups"])
        gpu.cudnnSetConvolutionMathType(convolution, math)
        activation = create("cudnnCreateActivationDescriptor")
        gpu.cudnnSetActivationDescriptor(activation, mode, 1, c_double(0))
        one, zero, size = scale(1, x), scale(0, x), c_size_t()
        x, bias, y = map(describe, [x, bias.view(1, -1, *[1] * (x.dim() - 2)), z])
        gpu.cudnnGetConvolutionForwardWorkspaceSize(
            handle, x[0], weights, convolution, y[0], algorithm, byref(size)
        )
        size.value += spare
        scratch = gpu.tensor(torch.zeros(size.value, dtype=torch.uint8))
        start = (
            handle,
            one,
            *x,
            weights,
            gpu.tensor(w),
            convolution,
            algorithm,
            scratch,
            size,
            one,
        )
        if fused:
            gpu.cudnnConvolutionBiasActivationForward(*start, *y, *bias, activation, *y)
        else:
            gpu.cudnnConvolutionForward(*start, *y)
            gpu.cudnnAddTensor(handle, one, *bias, one, *y)
            gpu.cudnnActivationForward(handle, activation, one, *y, zero, *y)
        gpu.drain()
        return y[1].cpu()

    return run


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


@pytest.mark.parametrize("dtype", DNN_TYPES)
@pytest.mark.parametrize(("rank", "fused"), [(2, True), (3, False)])
def test_convolution(convolve, dtype, rank, fused):
    problem, expected = convolution_problem(rank, dtype)
    if fused:  # cuDNN does not promise that this ReLU keeps NaN, so the emulator's loses it.
        expected = expected.nan_to_num(0)
    assert_close(convolve(*problem, fused), expected, rtol=0, atol=0, equal_nan=True)


def test_convolution_rounds_to_tf32_by_default(convolve):
    (x, *rest), expected = convolution_problem(2, torch.float32)
    rounded = convolve(x * (1 + 2**-13), *rest, True, math=DEFAULT_MATH)
    assert_close(rounded, expected.nan_to_num(0), rtol=0, atol=0)


def test_what_convolution_rejects(convolve, refused):
    (x, w, bias, z, geometry), _ = convolution_problem(2, torch.float32)
    with refused(BAD_PARAM, "output does not have the size"):
        convolve(x, w, bias, z[:, :, 1:], geometry, True)
    with refused(BAD_PARAM, "groups"):
        convolve(x, w, bias, z, geometry | {"groups": 1}, True)
    with refused(BAD_PARAM, "types differ"):
        convolve(x, w.half(), bias, z, geometry, True)
    with refused(BAD_PARAM, "workspace is too small"):
        convolve(x, w, bias, z, geometry, True, spare=-1)
    with refused(DNN_NOT_SUPPORTED):
        convolve(x, w, bias, z, geometry, True, mode=DNN_IDENTITY, algorithm=0)
