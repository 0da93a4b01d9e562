"""Makes a case's calls. It loads torch_accel only if asked, so a stock process can use it."""

import contextlib
import ctypes
import io
import logging
import sys
import warnings

import torch
from forms import WARM_UP_CALLS, compiled

from .cases import BACKWARD, NOT_FINITE, RAW_WRITES, WEIGHT_CHANGES

SPIKES = {"spike": 1e6, "other spike": -3e6}


@torch.no_grad()
def change_weights(model, how):
    weights = [*model.parameters(), *(b for b in model.buffers() if b.is_floating_point())]
    if how == "state dict":
        model.load_state_dict({name: (t * 0.8).to(t) for name, t in model.state_dict().items()})
    elif how == "fused step" and (parameters := [*model.parameters()]):
        for parameter in parameters:
            parameter.grad = parameter.detach().clone()
        torch.optim.SGD(parameters, lr=0.2, fused=True).step()
    for weight in weights:
        if how == "in place":
            weight.mul_(0.9)
        elif how == "data":
            weight.data.mul_(1.1)
        elif how == "one element":
            weight.data.view(-1)[-1] = 0.75
        elif how == "new data":
            weight.data = weight.data.flip(0)


class KeptAccess:
    """Pointers to a model's weights and views of them, from before a call."""

    def __init__(self, model):
        self.weights = [weight.detach() for weight in model.parameters()]
        self.addresses = [weight.data_ptr() for weight in self.weights]
        self.views = [torch.from_dlpack(weight) for weight in self.weights]

    def write(self, how):
        for view, address in zip(self.views, self.addresses, strict=True):
            if how == "kept view":
                view.mul_(-0.9)
                continue
            kind = ctypes.c_float if view.dtype == torch.float32 else ctypes.c_double
            kind.from_address(address + view.numel() // 2 * view.itemsize).value = -0.75


def draw_input(shape, change, generator, device, dtype):
    shape = [*shape]
    shape[0] += {"longer": 2, "empty": -shape[0]}.get(change, 0)
    shape[-1] += 3 * (change == "wider")
    x = torch.randn(shape, generator=generator)
    if change in NOT_FINITE:
        x.view(-1)[x.numel() // 2] = float(change)
    elif change in SPIKES:
        x.view(-1)[x.numel() // 2] = SPIKES[change]
    elif change == "mask":
        x = (x[:, :1] > 1).float().expand_as(x).contiguous()
    elif change == "zero patch":
        x[..., : shape[-1] // 2] = 0
    x = x.to(device, dtype)
    return x.transpose(1, -1).contiguous().transpose(1, -1) if change == "strided" else x


def call(model, runnable, x, change):
    """The results, the input afterwards, and any gradients."""
    if change not in BACKWARD:
        with torch.inference_mode() if change == "inference mode" else torch.no_grad():
            results = runnable(x)
            if change == "write a result":  # It shows in whatever shares its memory.
                results[0].mul_(0.5)
            return [*results, x]
    results = runnable(x.requires_grad_().clone())
    loss = sum(result.sin().sum() / result.numel() ** 0.5 for result in results)
    if BACKWARD[change]:
        change_weights(model, BACKWARD[change])
    # Freezing makes constants of the weights.
    weights = [*model.parameters()] if [*runnable.parameters()] else []
    return [*results, *torch.autograd.grad(loss, [x, *weights], materialize_grads=True)]


@contextlib.contextmanager
def _quietly():
    """Our warnings are failures. Stock's are dropped, and so is Dynamo's log of each error."""
    logging.disable()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "torch_accel")
            yield
    finally:
        logging.disable(logging.NOTSET)


@torch.no_grad()
def _in_form(route, model, example):
    if route == "stock dynamo":
        torch.compiler.reset()
        torch._dynamo.config.allow_rnn = True
        return torch.compile(model, backend="eager", fullgraph=True)
    runnable = compiled(route, model, example.clone())
    # Each change of the weights makes a new one, which has to reach its fused form.
    for _ in range(WARM_UP_CALLS * (route == "frozen")):
        runnable(example.clone())
    return runnable


@_quietly()
def _play(case, route, device, dtype):
    """For each call, the change before it and either its arrays or the text of its error."""
    generator = torch.Generator().manual_seed(case.seed)
    model, runnable, calls = case.model().to(device, dtype), None, []
    kept, changes = KeptAccess(model), ["none"] * (WARM_UP_CALLS + 1) + [*case.changes]
    for previous, change in zip([None, *changes], changes, strict=False):
        x = draw_input(case.shape, change, generator, device, dtype)
        try:
            # An address holds until a device writes the weight, or the weight moves.
            if BACKWARD.get(previous):
                kept = KeptAccess(model)
            if change in WEIGHT_CHANGES:
                kept.write(change) if change in RAW_WRITES else change_weights(model, change)
                kept = kept if change == "kept pointer" else KeptAccess(model)
            has_new_weights = change in WEIGHT_CHANGES or BACKWARD.get(previous)
            if runnable is None or (route == "frozen" and has_new_weights):
                runnable = _in_form(route, model, x.new_ones(case.shape))
            for module in (model, runnable) if route == "scripted" else (model,):
                module.train(change == "training mode")
            calls.append((change, call(model, runnable, x, change)))
        except Exception as error:
            calls.append((change, repr(error)))
        model.eval()
    # Only now, so that a later call that overwrites a result shows.
    return [
        (change, got if isinstance(got, str) else [t.numpy(force=True).copy() for t in got])
        for change, got in calls
    ]


def play_stock(case, route, dtype):
    assert "_torch_accel._C" not in sys.modules
    torch.set_num_threads(1)  # Its idle threads would spin beside the other process.
    return _play(case, route.replace("dynamo", "stock dynamo"), "cpu", dtype)


def play_ours(case):
    """Also returns the counters."""
    import torch_accel

    torch_accel.reset_stats()
    with torch_accel.options(**dict(case.options)):
        return _play(case, case.route, case.device, torch.float32), torch_accel.stats()
