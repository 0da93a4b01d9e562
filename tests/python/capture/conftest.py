import pytest
import torch

import torch_accel


@pytest.fixture(autouse=True)
def _switch():
    with torch.no_grad(), torch_accel.options(enable="1"):
        yield
