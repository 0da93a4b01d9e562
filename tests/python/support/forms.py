"""Models as users have them. It does not load torch_accel, so a stock process can use it."""

import io

import torch

# TorchScript profiles a module's first call and optimises it on the second.
WARM_UP_CALLS = 2


def compiled(form, model, *example):
    """The model in one of the forms that users have."""
    if form == "eager":
        return model
    if form == "dynamo":
        torch.compiler.reset()
        return torch.compile(model, backend="accel", fullgraph=True)
    if form == "traced":
        return torch.jit.trace(model, example)
    scripted = torch.jit.script(model)
    if form == "frozen":
        return torch.jit.freeze(scripted)
    if form == "loaded":
        return copy_through_file(scripted)
    assert form == "scripted"
    return scripted


def copy_through_file(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    file.seek(0)
    return torch.jit.load(file)


def with_statistics(model):
    """Give each BatchNorm terms that a test would miss if they were dropped."""
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            for tensor in [*module.parameters(), module.running_mean, module.running_var]:
                tensor.data.uniform_(0.5, 1.5)
            module.running_mean.sub_(1)
    return model.eval()
