"""Single instructions: what LLVM emits against torch, and corner cases against the PTX manual."""

import subprocess

import pytest
import torch
from torch.testing import assert_close

INTEGERS = {"i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64}
FLOATS = {
    "half": torch.float16,
    "bfloat": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}
DTYPES = INTEGERS | FLOATS | {"i1": torch.bool}
COUNT = 256


def operands(dtype):
    """Every pair of 16 values."""
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        values = [0, -0.0, 0.5, 1.5, 2.5, -3.7, 0.1, 99.9, -1e-3, info.tiny / 4, info.eps]
        values += [info.max, torch.inf, -torch.inf, torch.nan, -127.3]
    else:
        info = torch.iinfo(dtype)
        values = [0, 1, -1, 2, 3, -5, 7, 31, 100, -77, 64, 13]
        values += [info.min, info.max, info.max // 3, info.min // 7]
    return torch.cartesian_prod(*[torch.tensor(values, dtype=dtype)] * 2).T.contiguous()


def integer_cases(t, a, b):
    """Each is the result's type, LLVM's instruction, its value, and where that is defined."""
    bits = 8 * a.element_size()
    for name, value in {"add": a + b, "sub": a - b, "mul": a * b, "xor": a ^ b}.items():
        yield t, f"{name} {t} %a, %b", value, True
    divides = (b != 0) & ((b != -1) | (a != a.min()))
    divisor, shifts = b.where(divides, 1), (b >= 0) & (b < bits)
    yield t, f"sdiv {t} %a, %b", a.div(divisor, rounding_mode="trunc"), divides
    yield t, f"srem {t} %a, %b", a.fmod(divisor), divides
    yield t, f"sdiv {t} %a, 7", a.div(7, rounding_mode="trunc"), True
    yield t, f"udiv {t} %a, %b", a // divisor, (a >= 0) & (b > 0)
    yield t, f"urem {t} %a, 10", a % 10, a >= 0
    yield t, f"shl {t} %a, %b", a << b, shifts
    yield t, f"ashr {t} %a, %b", a >> b, shifts
    yield t, f"lshr {t} %a, 3", (a >> 3) & (2 ** (bits - 3) - 1), True
    yield t, f"call {t} @llvm.smin.{t}({t} %a, {t} %b)", a.minimum(b), True
    yield t, f"call {t} @llvm.abs.{t}({t} %a, i1 0)", a.abs(), True
    unsigned = [x % 2**bits for x in a.tolist()]
    yield t, f"call {t} @llvm.ctpop.{t}({t} %a)", a.new([x.bit_count() for x in unsigned]), True
    zeros = a.new([bits - x.bit_length() for x in unsigned])
    yield t, f"call {t} @llvm.ctlz.{t}({t} %a, i1 0)", zeros, True
    yield "i1", f"icmp sle {t} %a, %b", a <= b, True
    yield "i1", f"icmp ult {t} %a, %b", (a < b) ^ (a < 0) ^ (b < 0), True
    for to, dtype in INTEGERS.items():
        if to != t:
            cast = "sext" if dtype.itemsize > a.element_size() else "trunc"
            yield to, f"{cast} {t} %a to {to}", a.to(dtype), True
    for to, dtype in FLOATS.items():
        yield to, f"sitofp {t} %a to {to}", a.to(dtype), True
        yield to, f"uitofp {t} %a to {to}", a.to(dtype), a >= 0


def float_cases(t, a, b):
    suffix = "bf16" if t == "bfloat" else f"f{8 * a.element_size()}"
    for name, value in {"fadd": a + b, "fsub": a - b, "fmul": a * b, "fdiv": a / b}.items():
        yield t, f"{name} {t} %a, %b", value, True
    yield t, f"fneg {t} %a", -a, True
    unary = {
        "fabs": a.abs(),
        "floor": a.floor(),
        "ceil": a.ceil(),
        "trunc": a.trunc(),
        "rint": a.round(),
    }
    for name, value in (
        unary | {"sqrt": torch.from_numpy(a.double().numpy() ** 0.5).to(a)}
    ).items():
        yield t, f"call {t} @llvm.{name}.{suffix}({t} %a)", value, a != -torch.inf
    for name, value in {
        "minnum": a.fmin(b),
        "maxnum": a.fmax(b),
        "copysign": a.copysign(b),
    }.items():
        yield t, f"call {t} @llvm.{name}.{suffix}({t} %a, {t} %b)", value, b == b
    tests = {
        "olt": a < b,
        "oeq": a == b,
        "une": a != b,
        "uge": ~(a < b),
        "uno": a.isnan() | b.isnan(),
    }
    for name, value in tests.items():
        yield "i1", f"fcmp {name} {t} %a, %b", value, True
    for to, dtype in INTEGERS.items():
        yield to, f"fptosi {t} %a to {to}", a.to(dtype), a.abs() < 128
        yield to, f"fptoui {t} %a to {to}", a.to(dtype), (a >= 0) & (a < 128)
    for to, dtype in FLOATS.items():
        if dtype.itemsize != a.element_size():
            cast = "fpext" if dtype.itemsize > a.element_size() else "fptrunc"
            yield to, f"{cast} {t} %a to {to}", a.to(dtype), True


def kernel_of(t, cases):
    """Stores the results of each case in a row of COUNT times 8 bytes."""
    lines = [
        "define ptx_kernel void @cases(ptr %out, ptr %in) {",
        "%i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        f"%pa = getelementptr {t}, ptr %in, i32 %i",
        f"%pb = getelementptr {t}, ptr %pa, i32 {COUNT}",
        f"%a = load {t}, ptr %pa",
        f"%b = load {t}, ptr %pb",
    ]
    for n, (to, instruction, _, _) in enumerate(cases):
        lines += [
            f"%r{n} = {instruction}",
            f"%row{n} = getelementptr i64, ptr %out, i32 {n * COUNT}",
            f"%p{n} = getelementptr {to}, ptr %row{n}, i32 %i",
            f"store {to} %r{n}, ptr %p{n}",
        ]
    return "\n".join([*lines, "ret void", "}"])


@pytest.fixture
def run_ptx(gpu, launch):
    def run(ptx, threads, out, *arguments):
        module = gpu.make("cuModuleLoadData", ptx)
        copies = [gpu.tensor(x) for x in (out, *arguments)]
        launch("cases", 1, threads, *copies, module=module)
        gpu.cuCtxSynchronize()
        gpu.cuModuleUnload(module)
        return copies[0].cpu()

    return run


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("t", [*INTEGERS, *FLOATS])
def test_what_llvm_emits(run_ptx, t):
    inputs = operands(DTYPES[t])
    cases = list((float_cases if t in FLOATS else integer_cases)(t, *inputs))
    command = "clang-19 --target=nvptx64-nvidia-cuda -march=sm_80 -Xclang -target-feature -Xclang"
    command += " +ptx70 -w -O2 -S -x ir - -o -"
    source = kernel_of(t, cases).encode()
    ptx = subprocess.run(command.split(), input=source, stdout=subprocess.PIPE, check=True).stdout
    out = run_ptx(ptx, COUNT, torch.zeros(len(cases), COUNT, dtype=torch.int64), inputs)
    for row, (to, instruction, expected, defined) in zip(out, cases, strict=True):
        actual = row.view(DTYPES[to])[:COUNT]
        assert_close(
            actual[defined], expected[defined], rtol=0, atol=0, equal_nan=True, msg=instruction
        )


# The statements leave their result in h, r or d, of 16, 32 or 64 bits, or else in the predicate p.
CORNERS = """
    mul.hi.s32 r, -2, 0x7fffffff                                            => ffffffff
    mul.hi.u64 d, -1, -1                                                    => fffffffffffffffe
    mad.wide.s32 d, -3, 4, 2                                                => fffffffffffffff6
    add.cc.u32 r, -1, 1; addc.u32 r, 5, 0                                   => 6
    sub.cc.u32 r, 0, 1; subc.u32 r, 5, 0                                    => 4
    mad.lo.cc.u32 r, -1, 1, 2; madc.hi.u32 r, -1, 2, 7                      => 9
    shl.b32 r, 1, 32                                                        => 0
    shr.s32 r, -8, 40                                                       => ffffffff
    shr.u16 h, 0x8000, 15                                                   => 1
    shf.l.wrap.b32 r, 0x80000000, 1, 33                                     => 3
    shf.r.clamp.b32 r, 1, 2, 33                                             => 2
    bfe.u32 r, 0xabcd, 4, 8                                                 => bc
    bfe.s32 r, 0xabcd, 4, 8                                                 => ffffffbc
    bfe.s32 r, 0x80000000, 28, 8                                            => fffffff8
    bfi.b32 r, 0xfff, 0x10001, 4, 8                                         => 10ff1
    prmt.b32 r, 0x33221180, 0x77665544, 0x7481                              => 7744ff11
    lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x1e                                      => 1e
    brev.b32 r, 6                                                           => 60000000
    bfind.s32 r, -5                                                         => 2
    bfind.shiftamt.u32 r, 5                                                 => 1d
    mov.b32 r, 0x10002; { .reg .b16 x; mov.b32 {h, x}, r; mov.b32 r, {x, h}; } => 20001
    mov.b16 h, 1; mov.b64 d, {h, 2, 3, h}                                   => 1000300020001
    mov.b32 r, 1; setp.lo.u32 p, -1, r; @p mov.b32 r, 2; @!p add.u32 r, r, 4  => 5
    mov.pred p, -1; setp.lt.and.s32 p, 1, 2, !p                             => 0
    set.gt.u32.f32 r, 0f40000000, 0f3F800000                                => ffffffff
    testp.subnormal.f32 p, 0f00000001                                       => 1
    add.rz.f32 r, 0f3F800000, 0f33FFFFFF                                    => 3f800000
    add.rp.f32 r, 0f3F800000, 0f00000001                                    => 3f800001
    fma.rm.f32 r, 0f3F800001, 0fBF800001, 0f00000000                        => bf800003
    mul.ftz.f32 r, 0f80000001, 0f7F000000                                   => 80000000
    add.sat.f32 r, 0f7FC00000, 0f3F800000                                   => 0
    min.f32 r, 0f00000000, 0f80000000                                       => 80000000
    max.f32 r, 0f7FC00000, 0fBF800000                                       => bf800000
    max.NaN.f32 r, 0f7FC00000, 0fBF800000; testp.notanumber.f32 p, r        => 1
    copysign.f32 r, 0fBF800000, 0f40000000                                  => c0000000
    div.approx.f32 r, 0f7F000000, 0f7F000000                                => 0
    mov.b32 r, 0x3c004000; fma.rn.f16x2 r, r, r, r                          => 40004600
    mov.b16 h, 0x3fc0; mov.b16 i, 0x3f83; mov.b16 j, 1; fma.rn.bf16 h, h, i, j => 3fc5
    cvt.rn.bf16x2.f32 r, 0f3F800000, 0f40008000                             => 3f804000
    cvt.rn.relu.f16x2.f32 r, 0fBF800000, 0f40000000                         => 4000
    cvt.rz.f16.f32 h, 0f7F000000                                            => 7bff
    cvt.rm.f16.f32 h, 0f80000001                                            => 8001
    cvt.rn.f16.f64 h, 0d3FF0020000000001                                    => 3c01
    cvt.rna.tf32.f32 r, 0f3F801000                                          => 3f802000
    cvt.rz.f32.s32 r, 0x7fffffff                                            => 4effffff
    cvt.rni.s32.f32 r, 0f40200000                                           => 2
    cvt.rzi.s32.f32 r, 0f7F800000                                           => 7fffffff
    cvt.rzi.u32.f32 r, 0fBF800000                                           => 0
    cvt.rzi.s32.f32 r, 0f7FC00000                                           => 0
    cvt.rzi.s64.f32 d, 0f7FC00000                                           => 8000000000000000
    cvt.rzi.s8.f32 h, 0fC3800000                                            => ff80
    cvt.sat.u8.s32 r, 300                                                   => ff
    mov.b32 r, 0x180; cvt.s64.s8 d, r                                       => ffffffffffffff80
"""
HEADER = ".version 7.0\n.target sm_80\n.address_size 64\n"
WIDEN = {"h": "cvt.u64.u16 d, h;", "r": "cvt.u64.u32 d, r;", "d": "", "p": "selp.b64 d, 1, 0, p;"}


def test_corner_cases(run_ptx, toolkit, tmp_path):
    cases = [[part.strip() for part in line.split("=>")] for line in CORNERS.strip().splitlines()]
    ptx = HEADER + ".entry cases(.param .u64 out) {\n"
    ptx += (
        ".reg .b16 h, i, j; .reg .b32 r; .reg .b64 d, to; .reg .pred p; ld.param.u64 to, [out];\n"
    )
    for n, (text, _) in enumerate(cases):
        last = text.rstrip("; }").split(";")[-1].split()
        result = next(word[0] for word in last if word.endswith(","))
        ptx += (
            f"{text}{'' if text.endswith('; }') else ';'} {WIDEN[result]} st.u64 [to+{8 * n}], d;\n"
        )
    (tmp_path / "cases.ptx").write_text(ptx + "}")
    subprocess.run([toolkit / "ptxas", "-arch=sm_80", "cases.ptx"], cwd=tmp_path, check=True)
    out = run_ptx(f"{ptx}}}".encode(), 1, torch.zeros(len(cases), dtype=torch.uint64))
    assert [[text, f"{x:x}"] for (text, _), x in zip(cases, out.tolist(), strict=True)] == cases


@pytest.mark.parametrize(
    ("statement", "pattern"),
    [
        ("sad.u32 r, r, r, r;", "line 6, sad.u32: unknown instruction"),
        ("prmt.b32.f4e r, r, r, r;", "unknown modifier 'f4e'"),
        ("add.u64 r, r, 1;", "'r' has the wrong size"),
        ("add.u32 r, s, 1;", "'s' is not declared"),
        ("bra away;", "no label 'away'"),
        (".shared .b8 big[49153]; mov.u32 r, big;", "more than 48 KiB"),
    ],
)
def test_what_cannot_be_executed_is_refused_at_load(gpu, refused, statement, pattern):
    with refused(218, pattern):
        gpu.make(
            "cuModuleLoadData", f"{HEADER}.entry k() {{\n.reg .b32 r;\n{statement} }}".encode()
        )
