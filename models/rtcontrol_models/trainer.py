"""The training loop for every network: seeded, resumable, and on a GPU where there is one."""

import json
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.transport.tuning import keep_opencv_to_one_thread
from rtcontrol_models.exporter import export
from rtcontrol_models.optimiser import Optimiser
from rtcontrol_models.tasks import Report

_CHECKPOINT_EVERY_S = 20.0
_WARM_UP_STEPS = 100
_STREAM = 0x7261696E  # part of every training seed, so that small seeds never give training scenes


class TrainingData(Protocol):
    """A task's training data and loss."""

    def batch(self, rng: np.random.Generator, step: int) -> tuple[Array, Any]:
        """Inputs and targets: an array, or any object that has a tensor's `to`."""

    def losses(self, outputs: Tensor, targets: Any) -> dict[str, Tensor]:
        """Named loss terms, which are summed."""


class _Batches(Dataset[tuple[Array, Any]]):
    """Each step has its own seed, so resuming does not change the batches."""

    def __init__(self, dataset: TrainingData, seed: int) -> None:
        self._dataset, self._seed = dataset, seed

    def __getitem__(self, step: int) -> tuple[Array, Any]:
        return self._dataset.batch(np.random.default_rng([_STREAM, self._seed, step]), step)


def use_cores(threads: int | None) -> str:
    """Limit training to that many threads, and name the device that it will use."""
    keep_opencv_to_one_thread()
    torch.set_num_threads(threads or torch.get_num_threads())
    return _device().type


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(
    network: nn.Module,
    dataset: TrainingData,
    *,
    steps: int,
    rate: float,
    seed: int,
    checkpoint: Path,
    identity: str,
    report: Report,
) -> None:
    """Train in place, continuing from `checkpoint` if it was written for the same `identity`, which is JSON."""
    device = _device()
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = Optimiser(network)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        if json.loads(state["identity"]) != json.loads(identity):  # 2 and 2.0 are the same
            raise InputError(f"{checkpoint} is from another recipe. Delete it, or choose another output.")
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]

    def save() -> float:
        state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
        with atomic_write(checkpoint) as partial:
            torch.save({**state, "identity": identity, "done": done}, partial)
        return time.monotonic()

    # Worker processes draw the scenes, so that a GPU does not wait for them.
    workers = torch.get_num_threads() if device.type == "cuda" else 0
    batches = DataLoader(_Batches(dataset, seed), batch_size=None, sampler=range(done, steps), num_workers=workers)
    saved_at = time.monotonic()
    try:
        for inputs, targets in batches:
            losses = dataset.losses(network(inputs.to(device)), targets.to(device))
            network.zero_grad()
            torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
            if not nn.utils.clip_grad_norm_(network.parameters(), 5.0).isfinite():
                raise InputError(f"Training diverged at step {done}. Lower the recipe's learning_rate.")
            # A short warm-up, a plateau, and linear decay to zero over the last 70%.
            optimiser.step(rate * min((done + 1) / _WARM_UP_STEPS, 1.0, (1 - done / steps) / 0.7))
            done += 1
            if done == steps or time.monotonic() - saved_at > _CHECKPOINT_EVERY_S:
                saved_at = save()
            report(done, {name: loss.item() for name, loss in losses.items()})
    except KeyboardInterrupt:
        save()
        raise
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


def fit_and_export(
    network: nn.Module, dataset: TrainingData, card: ModelCard, sample: Array, output: Path, report: Report
) -> float:
    """Train by the card's recipe, with a checkpoint beside `output`. Returns the export's difference from torch."""
    checkpoint, identity = output.with_suffix(".checkpoint"), json.dumps(card.recipe)
    steps, rate, seed = (card.recipe[key] for key in ("steps", "learning_rate", "seed"))
    fit(network, dataset, steps=steps, rate=rate, seed=seed, checkpoint=checkpoint, identity=identity, report=report)
    difference = export(network, card, sample, output)
    checkpoint.unlink()
    return difference
