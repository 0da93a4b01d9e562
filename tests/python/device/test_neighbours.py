"""Beside another back end, and beside CUDA if this torch is built for it."""

import pytest
from helpers import run_python

LSTM = """
    with torch.no_grad():
        torch.nn.LSTM(4, 4)(torch.ones(2, 1, 4))
    print(sys.modules["_torch_accel._C"].stats()["pim_ops"])
"""
OTHER_BACK_END = """
    import sys, torch
    torch.utils.backend_registration._setup_privateuseone_for_python_backend({name!r})
    theirs = torch.library.Library("aten", "IMPL", "PrivateUse1")
    made = lambda *sizes: torch._C._acc.create_empty_tensor(sizes, torch.float32)
    theirs.impl("mm", lambda a, b: made(7))
    {then}
    assert not hasattr(torch, "accel")
    x = made(3, 3)
    assert x.device.type == ({name!r} or "privateuseone")
    assert torch.mm(x, x).shape == (7,)
"""


@pytest.mark.parametrize(
    ("name", "then"), [("other", ""), ("other", "import torch_accel"), (None, "import torch_accel")]
)
def test_another_back_end_keeps_its_slot_and_cpu_tensors_are_served(name, then):
    done = run_python(OTHER_BACK_END.format(name=name, then=then) + LSTM, TORCH_ACCEL_ENABLE="1")
    assert done.stdout == "1\n"
    assert done.stderr.count("holds PyTorch's one PrivateUse1 slot") == bool(then)


def test_only_a_registered_device_replaces_the_accelerator():
    def accelerator(first, **variables):
        script = f"""
            import torch{first}
            print(torch.accelerator.current_accelerator(), torch.cuda.is_available())
        """
        return run_python(script, **variables).stdout.split()

    stock = accelerator("")
    assert accelerator(", torch_accel", TORCH_ACCEL_DEVICE="none", TORCH_ACCEL_ENABLE="1") == stock
    assert accelerator(", torch_accel") == ["accel", stock[1]]
