import copy
import itertools
import weakref

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch.export.experimental import _export_forward_backward
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import aotc
from torch_memory import peak_bytes
from trainees import TRAINEES


def compiled(function, fallback=False, **keywords):
    options = {"allow_fallback": fallback}
    return torch.compile(
        function, backend="aotc", options=options, **{"fullgraph": True} | keywords
    )


def gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    weights = torch.linspace(-1, 2, result.numel()).view(result.shape)
    return result, torch.autograd.grad(result, inputs, weights)


@pytest.mark.parametrize("name", TRAINEES)
def test_twenty_steps_have_eagers_losses_in_no_more_memory(name):
    eager, batch = TRAINEES[name](1)
    ours = copy.deepcopy(eager)
    batches = [batch() for _ in range(20)]

    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        losses = []
        for given in batches:
            loss = model(*given)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses, peak_bytes(lambda: model(*batches[0]).backward())

    (expected, eager_peak), (losses, peak) = train(eager), train(compiled(ours))
    assert_close(losses, expected, rtol=1e-4, atol=0)
    assert_close(ours.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-3)
    # The lower bound shows that the count sees our memory.
    assert eager_peak / 3 < peak <= eager_peak


def test_the_backward_pass_frees_each_activation_after_its_last_use():
    def function(x, *weights):
        for weight in weights:
            x = (x @ weight).tanh()
        return x.sum()

    saved, alive = [], []

    @torch.library.custom_op("aotc_test::count_alive", mutates_args=())
    def count_alive(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(storage() is not None for storage in saved))
        return x.clone()

    count_alive.register_fake(torch.empty_like)

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * 1

        @staticmethod
        def backward(_, gradient):
            return count_alive(gradient)

    def probed(x, *weights):
        for weight in weights:
            x = Probe.apply((x @ weight).tanh())
        return x.sum()

    weights = [torch.randn(8, 8, requires_grad=True) for _ in range(4)]
    x = torch.randn(32, 8)
    loss = compiled(probed, fallback=True)(x, *weights)
    activations = [y for y in loss.grad_fn.saved_tensors if y.shape[0] != 8 or y.shape[1] != 8]
    saved += [weakref.ref(y.untyped_storage()) for y in activations if y.data_ptr() != x.data_ptr()]
    del activations
    assert_close(
        torch.autograd.grad(loss, weights), torch.autograd.grad(function(x, *weights), weights)
    )
    assert alive[0] == len(saved) >= 3
    assert all(later < earlier for earlier, later in itertools.pairwise(alive[1:])), alive


def test_writes_to_inputs_bump_their_version_counters():
    def function(written, read):
        written.add_(read)
        return written * 2

    weight, written, read = torch.ones(3, requires_grad=True), torch.ones(3), torch.ones(3)
    stale = weight * written
    compiled(function)(written, read)
    assert written.tolist() == [2] * 3 and (written._version, read._version) == (1, 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.sum().backward()


@pytest.mark.parametrize("trains", [False, True])
def test_unsafe_preserve_version_counter(trains):
    def function(hidden, seen, weight):
        with torch.no_grad():
            with torch.autograd._unsafe_preserve_version_counter(hidden):
                hidden.add_(1)
            seen.add_(1)
        return weight * hidden

    hidden, seen = torch.ones(3), torch.ones(3)
    compiled(function)(hidden, seen, torch.ones(3, requires_grad=trains))
    assert hidden.tolist() == seen.tolist() == [2] * 3
    assert (hidden._version, seen._version) == (0, 1)


def test_an_input_written_in_both_passes_is_updated_once_in_each():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(context, x, counter):
            counter.add_(1)
            context.save_for_backward(counter)
            return x * counter

        @staticmethod
        def backward(context, gradient):
            (counter,) = context.saved_tensors
            counter.mul_(10)
            return gradient * counter, None

    def history(function):
        x, counter, seen = torch.ones(2, requires_grad=True), torch.zeros(2), []
        for _ in range(2):
            y = function(x, counter)
            seen.append((counter.tolist(), counter._version, y.tolist()))
            y.sum().backward()
            seen.append((counter.tolist(), counter._version, x.grad.tolist()))
        return seen

    def function(x, counter):
        return Counted.apply(x, counter)

    assert history(compiled(function)) == history(function)


def test_storage_resized_to_zero_and_back():
    def gather(whole, shard, x):
        whole.untyped_storage().resize_(whole.numel() * 4)
        with torch.no_grad():
            whole.copy_(shard.repeat(2))
        return x * whole

    def release(whole, x):
        y = x + whole
        whole.untyped_storage().resize_(0)
        return y

    def both(whole, shard, x):
        return release(whole, gather(whole, shard, x))

    def history(wrap):
        whole, shard, x = torch.zeros(4), torch.tensor([1.0, 2.0]), torch.arange(4.0)
        whole.untyped_storage().resize_(0)
        seen = []
        for function, *args in [(gather, shard, x), (release, x), (both, shard + 1, x)] * 2:
            y = wrap(function)(whole, *args)
            seen.append((y.tolist(), whole.untyped_storage().nbytes()))
            y.untyped_storage().resize_(0)  # A result has a storage like any other.
        return seen

    assert history(compiled) == history(lambda function: function)


def test_storage_freed_between_the_passes():
    weight = torch.randn(4, 4, requires_grad=True)
    x, kept = torch.randn(3, 4, requires_grad=True), weight.detach().clone()
    y = compiled(lambda x, weight: F.linear(x, weight).sin())(x, weight)
    weight.untyped_storage().resize_(0)
    weight.untyped_storage().resize_(64)
    weight.data.copy_(kept)
    y.sum().backward()
    assert_close(x.grad, F.linear(x, kept).cos() @ kept)


def test_hooks_under_compiled_autograd(exports):
    def history(wrap, context):
        torch.manual_seed(0)
        layer, seen = torch.nn.Linear(4, 3), torch.zeros(3)

        def after(parameter):
            seen.add_(parameter.grad)

        def function(x):
            y = layer(x)
            y.register_hook(lambda gradient: gradient * 2)
            return y.sin().sum()

        layer.weight.register_hook(lambda gradient: gradient + 1)
        layer.bias.register_post_accumulate_grad_hook(after)
        with context:
            for _ in range(2):
                wrap(function)(torch.randn(2, 4)).backward()
        return layer.weight.grad, layer.bias.grad, seen

    torch._dynamo.utils.counters.clear()
    actual = history(compiled, torch._dynamo.compiled_autograd._enable(compiled))
    assert torch._dynamo.utils.counters["compiled_autograd"]["captures"] > 0 and len(exports) > 1
    assert_close(actual, history(lambda function: function, torch.enable_grad()))


@pytest.mark.parametrize("in_one_graph", [False, True])
def test_a_parameter_created_inside_the_graph(in_one_graph):
    def function(x):
        parameter = torch.nn.Parameter(x * 2)
        return parameter, (parameter.sin() * x).sum()

    def history(function):
        seen = []
        for x in (torch.arange(3.0), torch.ones(3)):
            parameter, loss = function(x)
            loss.backward()
            assert isinstance(parameter, torch.nn.Parameter) and parameter.is_leaf
            seen += [parameter.detach().clone(), parameter.grad, loss]
        return seen

    with torch._dynamo.config.patch(graph_break_on_nn_param_ctor=not in_one_graph):
        assert_close(history(compiled(function, fullgraph=in_one_graph)), history(function))


def test_a_graph_may_be_retained_and_its_sizes_dynamic(exports):
    fast = compiled(lambda x: (x.exp() @ x.t()).flatten().softmax(0)[1:].sum(), dynamic=True)
    for rows in (3, 6):
        x = torch.randn(rows, 4, requires_grad=True)
        expected = torch.autograd.grad((x.exp() @ x.t()).flatten().softmax(0)[1:].sum(), x)
        loss = fast(x)
        assert_close(torch.autograd.grad(loss, x, retain_graph=True), expected)
        assert_close(torch.autograd.grad(loss, x), expected)
    assert len(exports) == 2


def test_an_optimizer_step_compiles_natively():
    def history(wrap):
        torch.manual_seed(0)
        layer = torch.nn.Linear(3, 2)
        optimizer = torch.optim.AdamW(layer.parameters(), lr=0.1, foreach=True)
        step = wrap(lambda: optimizer.step())
        for _ in range(3):
            layer(torch.randn(4, 3)).square().sum().backward()
            step()
        return layer.state_dict()

    assert_close(history(lambda step: compiled(step, fullgraph=False)), history(lambda step: step))


def test_checkpointed_dropout_drops_the_same_elements_in_both_passes():
    def function(x):
        return checkpoint(lambda x: F.dropout(x * 1).relu(), x, use_reentrant=False)

    x = torch.ones(64, requires_grad=True)
    y = compiled(function, fallback=True)(x)
    y.sum().backward()
    assert_close(x.grad, y)


@pytest.mark.parametrize(
    ("batch", "length", "keywords"),
    [
        (2, 5, {"attn_mask": torch.tensor([[0.0], [-torch.inf], [1], [0], [2]]).expand(5, 5)}),
        (2, 100, {"is_causal": True, "scale": 0.3}),  # An item of the batch at a time.
        (1, 150, {}),  # A head at a time.
    ],
)
def test_attention_has_eagers_gradients(batch, length, keywords):
    def function(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **keywords)

    inputs = [torch.randn(batch, heads, length, 8) for heads in (4, 2, 2)]
    expected = gradients(function, *inputs)
    assert_close(gradients(compiled(function), *inputs), expected, rtol=1e-4, atol=1e-4)


def test_convolutions_have_eagers_gradients():
    def function(x, strided, depthwise, transposed):
        x = F.conv2d(x, strided, stride=(2, 3), padding=(0, 2), dilation=(2, 1), groups=2)
        x = F.conv2d(x, depthwise, stride=2, padding=1, groups=8)
        return F.conv_transpose2d(x, transposed, stride=2, padding=1, output_padding=1)

    weights = torch.randn(8, 3, 3, 2), torch.randn(8, 1, 3, 3), torch.randn(8, 5, 2, 3)
    fast = compiled(function)
    for x in (torch.randn(3, 6, 12, 11), torch.randn(2, 6, 12, 14)):
        expected = gradients(function, x, *weights)
        assert_close(gradients(fast, x, *weights), expected, rtol=1e-4, atol=1e-3)


def test_a_joint_archive_gives_gradients_with_no_python(cli, tmp_path):
    model, batch = TRAINEES["transformer"](1)
    del model.layers[1]
    ids, targets = batch()
    joint = _export_forward_backward(torch.export.export(model, (ids, targets)))
    aotc.compile(joint, target="native", output=tmp_path / "joint.so")
    numpy.savez(tmp_path / "in.npz", ids=ids.numpy(), targets=targets.numpy())
    cli("run", "joint.so", "--inputs", "in.npz", "--outputs", "out.npz", cwd=tmp_path)

    loss = model(ids, targets)
    loss.backward()
    expected = {f"grad.{name}": weight.grad for name, weight in model.named_parameters()}
    actual = {name: torch.from_numpy(x) for name, x in numpy.load(tmp_path / "out.npz").items()}
    assert_close(actual, expected | {"output_0": loss})
