"""Published models, exported with `--device cuda`, and run from C++ on real input."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from small_models import ROOT, greedy

pytestmark = pytest.mark.pretrained


@pytest.fixture
def run_in_cpp(gpu, cli, tmp_path):
    """`aotc run` has no Python in it. Every product must go to a library."""

    def run(module, inputs, dynamic):
        sizes = {name: dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC) for name in inputs}
        example = {
            name: torch.cat([x[..., :5] if len(dynamic) > 1 else x] * 2)
            for name, x in inputs.items()
        }
        program = torch.export.export(module, (), example, dynamic_shapes=sizes)
        torch.export.save(program, tmp_path / "model.pt2")
        save_file(dict(inputs), tmp_path / "in.safetensors")
        cli("export", tmp_path / "model.pt2", "--device", "cuda")
        files = "--inputs", tmp_path / "in.safetensors", "--outputs", tmp_path / "out.safetensors"
        cli("run", tmp_path / "model.so", *files, "--vendor-libraries=required")
        return load_file(tmp_path / "out.safetensors")

    return run


def assert_near(ours, eager):
    print(f"the greatest error is {(ours - eager).abs().max() / eager.abs().max():.1e}")
    torch.testing.assert_close(ours, eager, rtol=0, atol=1e-4 * eager.abs().max().item())


@torch.no_grad()
def test_resnet_18_sees_a_cat(run_in_cpp):
    import PIL.Image
    import skimage.data
    import timm

    module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    image = prepare(PIL.Image.fromarray(skimage.data.chelsea()))[None]
    (logits,) = run_in_cpp(module, {"x": image}, dynamic=[0]).values()
    assert_near(logits, module(image))
    assert 281 <= logits.argmax() <= 285  # ImageNet's domestic cats.


@torch.no_grad()
def test_minilm_embeds_sentences(run_in_cpp):
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    module = transformers.AutoModel.from_pretrained(name).eval()
    texts = [
        "A cat sleeps on the sofa.",
        "The kitten is napping on a couch all day.",
        "Taxes rose.",
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    states = run_in_cpp(module, inputs, dynamic=[0, 1])["last_hidden_state"]
    assert_near(states, module(**inputs).last_hidden_state)
    means = (states * inputs["attention_mask"][..., None]).sum(1)
    alike, unlike = torch.cosine_similarity(means[:1], means[1:])
    assert alike > 0.5 > unlike


def test_smollm2_answers_as_transformers_does(gpu, cli, tmp_path):
    import transformers

    name, artifact = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "smollm2.so"
    options = "--device", "cuda", "-o", artifact
    cli("bundle", ROOT / "samples/smollm2.toml", *options, env={"AOTC_PYTHON": sys.executable})
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    command = [ROOT / "build/samples/generate", artifact, "32", ",".join(map(str, prompt))]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "own kernel" not in done.stderr and "(Emulated" in done.stderr.title(), done.stderr
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert [int(token) for token in done.stdout.split(",")] == greedy(model, prompt, 32)
