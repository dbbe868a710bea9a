"""Run by torchrun: each rank writes what it found to FOLDER/RANK.json."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch import distributed, nn

import chanforge
from chanforge.learning import jobs
from chanforge.learning.loop import TrainingSettings, train
from chanforge.sampling import writing

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
users = chanforge.simulate(30, tx=(8,), rx=(2,))


def first_channel(method, **settings):
    model = chanforge.fit(users, method, **{"steps": 3} | settings)
    return model.sample(1).channels.view("f4").ravel().tolist()


adversarial = partial(first_channel, "cgan", batch=4, critic_turns=1)


def compromise():
    """Where a weight ends when rank 0 pulls it to 0 and rank 1 to 4."""
    network = nn.ParameterList([torch.zeros(())])
    with jobs.job("compromise", distributed=True):
        train(network, lambda _: (network[0] - 4 * rank) ** 2, TrainingSettings(150, 0.1), 0)
    return network[0].item()


def resumed():
    rate_at, steps = TrainingSettings.rate_at, []

    def counted(settings, step):
        steps.append(step)
        if len(steps) == 23:
            raise KeyboardInterrupt
        return rate_at(settings, step)

    for _ in range(2):
        saving = chanforge.checkpoints(folder / "fit.checkpoint", every=0)
        with (
            patch.object(TrainingSettings, "rate_at", counted),
            suppress(KeyboardInterrupt),
            saving,
        ):
            channel = adversarial(steps=25)
    return channel, len(steps)


found = {
    "compromise": compromise(),
    "site": first_channel("site"),
    "cgan": adversarial(steps=25),
    "cddim": first_channel("cddim", batch=4, sampling_steps=2),
    "resumed": resumed(),
    "stream": next(iter(chanforge.fit(users, "noise").stream())).real.tolist(),
}
distributed.init_process_group("gloo")
found["cgan in the script's group"] = adversarial()
found["cgan alone"] = adversarial(distributed=False)
distributed.barrier()
jobs.PATIENCE = timedelta(seconds=0.2)
found["own seeds"] = adversarial(seed=rank)
found["own seeds alone"] = adversarial(seed=rank, distributed=False)
distributed.destroy_process_group()
writing.PATIENCE = jobs.PATIENCE
model = chanforge.fit(replace(users, channels=users.channels * (1 + rank)), "noise")
found["shards of two models"] = len(model.sample_to(folder / "mixed.npz", 4096).shards)
(folder / f"{rank}.json").write_text(json.dumps(found))
