"""The ops of PyTorch's OpInfo database that may differ on accel. docs/conformance.md lists them."""

from typing import NamedTuple


class Exemption(NamedTuple):
    symptom: str  # Part of the fault's text. Any other fault of the op still fails.
    cause: str


DENSE_ONLY = "accel holds only dense tensors"

EXEMPTIONS = {
    "sparse.mm.reduce": Exemption("SparseCsraccel", DENSE_ONLY),
    "sparse.sampled_addmm": Exemption("SparseCsraccel", DENSE_ONLY),
    "to_sparse": Exemption("gives a sparse, quantized or opaque tensor", DENSE_ONLY),
}


def cause_of(name, fault):
    """None if the fault is not listed."""
    exemption = EXEMPTIONS.get(name)
    return exemption.cause if exemption and exemption.symptom in fault else None
