"""A model in a running Triton Inference Server, called with torch's tensors."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import torch

_numbers = itertools.count()


def waiting_for(rows):
    """A configuration under which the server hands over nothing until it has so many rows."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: 50000000 }}"


def parameter(name, value):
    return f' parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}'


class Served:
    def __init__(self, server, artifact, config=""):
        self.server, self.name = server, f"model{next(_numbers)}"
        server.add(self.name, artifact, config)
        self.load()

    def load(self):
        with self.server.client() as client:
            client.raw.load_model(self.name)
            self.config = client.raw.get_model_config(self.name)

    def result(self, *tensors, protocol="grpc", only=(), **options):
        names = [port["name"] for port in self.config["input"]]
        with self.server.client(protocol) as client:
            inputs = client.inputs({x: y.numpy() for x, y in zip(names, tensors, strict=True)})
            outputs = [client.module.InferRequestedOutput(name) for name in only]
            return client.raw.infer(self.name, inputs, outputs=outputs or None, **options)

    def __call__(self, *tensors, **options):
        """Returns the outputs in order, with None for one that was not sent."""
        result = self.result(*tensors, **options)
        arrays = [result.as_numpy(port["name"]) for port in self.config["output"]]
        return [None if array is None else torch.tensor(array) for array in arrays]

    def at_once(self, calls, **options):
        """Returns a future for each, when all are done."""
        with ThreadPoolExecutor(len(calls)) as pool:
            return [pool.submit(self, *call, **options) for call in calls]

    def calls_by_rows(self):
        return self.server.calls_by_rows(self.name)

    def logged(self):
        return "\n".join(re.findall(f"model '{self.name}' version .*", self.server.log.read_text()))
