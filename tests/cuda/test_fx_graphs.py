import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import aotc


@pytest.mark.usefixtures("emulator")
def test_fake_cuda_examples_give_a_cuda_artifact():
    with (mode := FakeTensorMode(shape_env=ShapeEnv())):
        examples = [torch.empty(4, 8, device="cuda"), torch.empty(8, 16, device="cuda")]
        graph = make_fx(lambda x, weight: torch.relu(torch.mm(x, weight)))(*examples)
    artifact = aotc.standalone_compile(
        graph,
        examples,
        dynamic_shapes="from_example_inputs",
        fake_mode=mode,
        options={"target": "sm_80"},
    )
    assert type(artifact).deserialize(artifact.serialize()).metadata()["device"] == "cuda"
