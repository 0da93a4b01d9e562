"""The ops of PyTorch's OpInfo database that may differ on accel. docs/conformance.md lists them."""

import re
from typing import NamedTuple


class Exemption(NamedTuple):
    symptom: str  # A pattern in the fault's text. Any other fault of the op still fails.
    cause: str
    only_dtype: str | None = None


DENSE_ONLY = "accel holds only dense tensors"
SUMS_IN_HALF = Exemption(
    "are not close",
    "PyTorch sums its float16 chunks in float32 only on the CPU and CUDA",
    only_dtype="float16",
)

EXEMPTIONS = {
    "linalg.householder_product": Exemption(
        r"input=Tensor\[size=\(5, 4\).*Mismatched elements: 1 / 20",
        "one element of a gradient is ill-conditioned, and the CPU's is further from float64's",
        only_dtype="float32",
    ),
    "native_layer_norm": Exemption(
        r"input=Tensor\[size=\(1,\).*result 1: Tensor-likes are not close",
        "over one element the weight's gradient is 0, where the CPU has rounding noise",
        only_dtype="float32",
    ),
    "nn.functional.linear_cross_entropy.chunked": SUMS_IN_HALF,
    "nn.functional.linear_cross_entropy.chunked_none": SUMS_IN_HALF,
    "sparse.mm.reduce": Exemption("'SparseCsraccel' backend", DENSE_ONLY),
    "sparse.sampled_addmm": Exemption("'SparseCsraccel' backend", DENSE_ONLY),
    "to_sparse": Exemption("gives a sparse, quantized or opaque tensor", DENSE_ONLY),
}


def cause_of(name, dtype, fault):
    """None if the fault is not listed."""
    exemption = EXEMPTIONS.get(name)
    if exemption and exemption.only_dtype in (None, dtype) and re.search(exemption.symptom, fault):
        return exemption.cause
    return None
