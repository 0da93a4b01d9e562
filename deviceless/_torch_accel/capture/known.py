"""The short lists of what captured code may use. All that is on none of them ends a capture."""

import builtins
import collections
import dis
import functools
import itertools
import math
import operator
import sys
from types import BuiltinFunctionType, CodeType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import torch

from .. import _C as native


def _members(home: object, names: str = "") -> list[Any]:
    """Without `names`, all that is public and written in C."""
    if names:
        return [getattr(home, name) for name in names.split() if hasattr(home, name)]
    public = (value for name, value in vars(home).items() if not name.startswith("_"))
    return [value for value in public if isinstance(value, (BuiltinFunctionType, type))]


def _by_id(things: list[Any]) -> dict[int, Any]:
    """Anything can be looked up by its id, even if it has no hash."""
    return {id(thing): thing for thing in things if not hasattr(thing, "__code__")}


# They touch nothing but their arguments, so they run as they are.
PURE = _by_id(
    [
        *_members(
            builtins,
            """abs all any bool complex dict divmod enumerate filter float frozenset getattr hasattr
            int iter len list map max min next pow range reversed round set setattr slice sorted str
            sum tuple zip AttributeError IndexError KeyError StopIteration""",
        ),
        *_members(math),
        *_members(operator),
        *_members(itertools),
        *_members(functools, "partial reduce"),
        *_members(collections, "OrderedDict deque"),
        *_members(torch, "Size device"),
    ]
)

# They tell of PyTorch's state. A guard asks them again.
QUESTIONS = _by_id(
    _members(
        torch._C,
        """is_autocast_enabled _is_any_autocast_enabled is_inference_mode_enabled get_default_dtype
        _get_deterministic_algorithms get_num_threads _get_mkldnn_enabled _get_cudnn_enabled""",
    )
)

_CONSTANT_TYPES = {
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
}


def is_of_numpy(kind: type, name: str) -> bool:
    return kind.__module__ == "numpy" and issubclass(kind, getattr(sys.modules["numpy"], name))


def is_constant(value: Any) -> bool:
    """Whether it cannot change, and refers to nothing that can."""
    kind = type(value)
    if kind is tuple or kind is frozenset:
        return all(map(is_constant, value))
    if kind is slice:
        return is_constant((value.start, value.stop, value.step))
    return kind in _CONSTANT_TYPES or is_of_numpy(kind, "number")


_HANDLING = dis.opmap["PUSH_EXC_INFO" if sys.version_info >= (3, 11) else "SETUP_FINALLY"]
_MATCHING = {dis.opmap[f"MATCH_{name}"] for name in ("CLASS", "MAPPING", "SEQUENCE")}


@functools.lru_cache(1024)
def misleads(code: CodeType) -> str:
    """What in the code would tell a proxy from its object, without asking it."""
    if not _MATCHING.isdisjoint(code.co_code[::2]):
        return "a `match` on classes, sequences or mappings"
    if _HANDLING in code.co_code[::2]:
        steps = [*dis.get_instructions(code)]
        handlers = {step.argval for step in steps if step.opname == "SETUP_FINALLY"}
        handlers |= {step.offset + 2 for step in steps if step.opname == "PUSH_EXC_INFO"}
        if any(step.opname == "POP_TOP" and step.offset in handlers for step in steps):
            return "a bare `except`"
    inner = (misleads(each) for each in code.co_consts if isinstance(each, CodeType))
    return next(filter(None, inner), "")


@functools.lru_cache(1024)
def names_after_is(code: CodeType) -> frozenset[str] | None:
    """The attributes and outside variables that `is` compares with; None if anything else may be.

    A lazy int cannot answer `is`, which matters only if the other side is an int too.
    """
    names: set[str] = set()
    has_is = dis.opmap["IS_OP"] in code.co_code[::2]
    for before, step in itertools.pairwise(dis.get_instructions(code) if has_is else ()):
        if step.opname != "IS_OP":
            continue
        is_named = before.opname in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF")
        is_no_int = before.opname == "LOAD_CONST" and type(before.argval) is not int
        if step.is_jump_target or not (is_named or is_no_int):
            return None
        names |= {before.argval} if is_named else set()
    for inner in (names_after_is(each) for each in code.co_consts if isinstance(each, CodeType)):
        if inner is None:
            return None
        names |= inner
    return frozenset(names) if names.isdisjoint(code.co_cellvars) else None


TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)

# What a placeholder answers as its tensor would.
TENSOR_PROPERTIES = [
    "T",
    "mT",
    "real",
    "imag",
    "ndim",
    "dtype",
    "layout",
    "itemsize",
    "is_sparse",
    "is_nested",
    "is_quantized",
    "is_mkldnn",
    "is_cuda",
    "is_mps",
    "is_xla",
    "is_xpu",
]
TENSOR_QUERIES = [
    "size",
    "dim",
    "ndimension",
    "numel",
    "nelement",
    "stride",
    "is_contiguous",
    "is_floating_point",
    "is_complex",
    "element_size",
    "result_type",
]

_HOMES = (torch._C._VariableFunctions, *_members(torch._C, "_nn _fft _linalg _special"))
_CASTS = ["float", "double", "half", "bfloat16", "long", "int", "bool", "byte"]


@functools.cache
def _op_names() -> frozenset[str]:
    return frozenset({*native.aten_names(), *_CASTS} - {"requires_grad_", "retain_grad", "range"})


def pytorch_name(function: Any) -> str:
    """The name of one of PyTorch's C functions on tensors. Empty for anything else."""
    if type(function) in (MethodDescriptorType, WrapperDescriptorType):
        return str(function.__name__) if function.__objclass__ is torch._C.TensorBase else ""
    if type(function) is not BuiltinFunctionType:
        return ""
    is_ours = any(getattr(home, function.__name__, None) is function for home in _HOMES)
    return function.__name__ if is_ours else ""


def is_op(name: str) -> bool:
    """Whether all that a function of this name does goes through PyTorch's dispatcher."""
    return name in _op_names() or (name.startswith("__") and name.strip("_") in OPERATORS)


BINARY = [
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "div",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
ARITHMETIC = [side + name for name in BINARY for side in ("", "r", "i")]
OPERATORS = [*ARITHMETIC, *COMPARISONS, *["neg", "pos", "abs", "invert", "getitem", "setitem"]]
# The rest of the special methods that Python looks up in an object's class.
PROTOCOLS = [
    "bool",
    "int",
    "float",
    "index",
    "complex",
    "round",
    "trunc",
    "floor",
    "ceil",
    "divmod",
    "rdivmod",
    "hash",
    "len",
    "iter",
    "next",
    "reversed",
    "contains",
    "delitem",
    "enter",
    "exit",
    "str",
    "repr",
    "format",
    "bytes",
    "delattr",
]
