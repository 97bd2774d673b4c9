"""From an FX graph to running code, for `standalone_compile` and `torch.compile` alike."""
