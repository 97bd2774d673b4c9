"""The entries that are not held to the plain comparison with eager, each with its reason."""

import enum
import fnmatch
from typing import NamedTuple


class Kind(enum.Enum):
    ROUNDING = "rounding"  # A result may instead be as close to a float64 run as eager's is.
    TIES = "ties"  # Other positions among equal elements will do.
    VECTORS = "vectors"  # Other orthonormal vectors will do, if the factors' product is eager's.
    VECTORS_AS_ROWS = "vectors as rows"  # The same, where the last factor is transposed.


VECTOR_KINDS = (Kind.VECTORS, Kind.VECTORS_AS_ROWS)


class Excuse(NamedTuple):
    kind: Kind
    suites: str  # Patterns, separated by spaces, as are the entries.
    entries: str
    reason: str


EXCUSES = [
    Excuse(
        Kind.TIES,
        "*",
        "kthvalue mode topk",
        "Eager does not say which of several equal elements it picks. aotc sorts stably.",
    ),
    Excuse(
        Kind.VECTORS,
        "float32* float64*",
        "svd linalg.eigh",
        "Neither the sign of a vector is defined, nor the basis for a repeated or a missing value.",
    ),
    Excuse(Kind.VECTORS_AS_ROWS, "float32* float64*", "linalg.svd", "The same holds here."),
    Excuse(
        Kind.ROUNDING,
        "bfloat16* float16*",
        "addbmm addr cross linalg.cross linalg.vecdot log_softmax *batch_norm* native_layer_norm "
        "*.instance_norm *.bilinear *.conv_transpose* *.cosine_similarity *.adaptive_avg_pool3d "
        "*.interpolate.* *grid_sample* *.scaled_dot_product_attention *.linear_cross_entropy "
        "*.binary_cross_entropy_with_logits *.hinge_embedding_loss *.poisson_nll_loss "
        "*flash_attention_for_cpu gradient masked.logsumexp index_reduce.mean",
        "Eager rounds partial sums, weights or coordinates to 16 bits, and aotc only the result.",
    ),
    Excuse(
        Kind.ROUNDING,
        "float32* complex64*",
        "nn.functional.conv_transpose3d *flash_attention_for_cpu",
        "Sums of large products nearly cancel, and are taken in another order.",
    ),
    Excuse(
        Kind.ROUNDING,
        "float32* bfloat16* float16*",
        "matrix_exp linalg.ldl_factor* *polygamma_n_0 special.hermite_polynomial_h*",
        "Eager loses digits in the operand's dtype, or overflows, where aotc computes in float64.",
    ),
    Excuse(
        Kind.ROUNDING,
        "complex64*",
        "pow __rpow__",
        "Eager's exponential magnifies the rounding of its logarithm, which aotc takes in float64.",
    ),
    Excuse(
        Kind.ROUNDING,
        "float32-extremes",
        "mvlgamma.* special.airy_ai",
        "Eager rounds an argument near a pole, or a large phase, to float32.",
    ),
]


def find(suite, entry):
    def matches(name, patterns):
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split())

    for excuse in EXCUSES:
        if matches(suite.name, excuse.suites) and matches(entry, excuse.entries):
            return excuse
    return None
