"""Writes mlp.pt2, the model that `./dev demo` compiles."""

from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent


class Mlp(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = torch.nn.Linear(16, 32)
        self.head = torch.nn.Linear(32, 4)

    def forward(self, features: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.head(torch.relu(self.hidden(features)))
        return {"probabilities": torch.softmax(logits, dim=-1)}


def main() -> None:
    torch.manual_seed(0)
    batch = torch.export.Dim("batch", min=1, max=1024)
    program = torch.export.export(Mlp().eval(), (torch.randn(2, 16),), dynamic_shapes=[{0: batch}])
    # The archive is checked in, so its stack traces should not say where it was made.
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            for folder in (Path(torch.__file__).parents[1], HERE):
                trace = trace.replace(f"{folder}/", "")
            node.meta["stack_trace"] = trace
    torch.export.save(program, HERE / "mlp.pt2")


if __name__ == "__main__":
    main()
