"""`under_torchrun.py`: run commands in each of torchrun's processes, and note what they say."""

import io
import json
import os
import resource
from contextlib import redirect_stderr
from pathlib import Path

from chanforge.cli.main import main

RANK, SAID = int(os.environ["RANK"]), {}


def run(case, command):
    with redirect_stderr(io.StringIO()) as err:
        SAID[case] = [main(command.split()), err.getvalue()]


run("fit", "fit measured.npz --steps 5 --out site.safetensors --checkpoint-every 0")
run("earlier", "sample site.safetensors --count 4100 --seed 1 --out sampled.npz")
run("sample", "sample site.safetensors --count 5000 --seed 2 --out sampled.npz")
run("few", "sample site.safetensors --at measured.npz --out few.mat")
run("augment", "augment measured.npz --method noise --count 5000 --normalise --out augmented.h5")
run("own", f"fit measured.npz --method noise --seed {RANK} --alone --out own-{RANK}.safetensors")
run("inspect", "inspect measured.npz")

usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]) if RANK else usual)
run("full disk", "sample site.safetensors --count 5000 --seed 3 --out sampled.npz")
resource.setrlimit(resource.RLIMIT_FSIZE, usual)

Path(f"{RANK}.json").write_text(json.dumps(SAID))
