"""The processes that train together, as torchrun or Accelerate starts them. Often there is one."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.engines.torch import torch_device


@dataclass(frozen=True)
class Workers:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """One worker alone writes files and shows progress."""
        return self.rank == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.count]

    def totals(self, *values: float) -> list[float]:
        """Each value, summed over the workers. All of them must call this, and so wait here."""
        tensor = torch.tensor(values, dtype=torch.float64)
        if self.count > 1:
            tensor = tensor.to(self.device)
            distributed.all_reduce(tensor)
        return tensor.tolist()

    def add_up_gradients(self, parameters: Collection[nn.Parameter]) -> None:
        """DistributedDataParallel would hang where a worker draws no examples, as in stage 2."""
        if self.count == 1:
            return
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        # In one message: adapters are hundreds of small tensors, and each exchange has a delay.
        joined = nn.utils.parameters_to_vector(gradients)
        distributed.all_reduce(joined)
        totals = torch.split(joined, [gradient.numel() for gradient in gradients])
        for parameter, total in zip(parameters, totals, strict=True):
            parameter.grad = total.view_as(parameter)


@contextmanager
def joined_workers(device_name: str) -> Iterator[Workers]:
    device = Device.named(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Workers(torch_device(device))
        return
    if device_name not in ("cpu", "cuda"):
        raise ModelError(f"each process takes a GPU of its own, so give cuda and not {device_name}")
    if device.kind == "cuda":
        device = Device.named(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(torch_device(device))
    distributed.init_process_group("nccl" if device.kind == "cuda" else "gloo")
    try:
        yield Workers(torch_device(device), distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
