"""Hands a call to the command line."""

from safetensors.torch import save_file


def save_call(model, entry, inputs, stem):
    """Returns the arguments with which `aotc run` and `aotc profile` make the same call."""
    ports = next(x["inputs"] for x in model.metadata()["entries"] if x["name"] == entry)
    named = {port["name"]: x.contiguous().clone() for port, x in zip(ports, inputs, strict=True)}
    save_file(named, f"{stem}.safetensors")
    model.save(f"{stem}.so")
    return [f"{stem}.so", f"--entry={entry}", f"--inputs={stem}.safetensors"]
