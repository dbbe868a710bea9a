"""`chanforge.demo`: the whole job on the built-in site, judged against its true channels."""

import logging
from dataclasses import replace

from chanforge.checks import checked_seed
from chanforge.dataset.channel_set import ChannelSet
from chanforge.model import fit
from chanforge.reporting.pictures import side_by_side
from chanforge.simulation.simulator import simulate
from chanforge.storage.atomic import PathLike, check_output
from chanforge.workflows.evaluate import Evaluation, evaluate
from chanforge.workflows.outputs import make_folder, write_bytes

logger = logging.getLogger(__name__)

MEASURED = 100
AUGMENTED = 10_000
TESTED = 2_000
REPORT = "report.html"
PICTURE = "channels.png"
# Prefixed, so that a demo run in a folder of real work replaces none of its data.
SETS = {name: f"demo-{name}.npz" for name in ("measured", "augmented", "real", "generated")}


def demo(
    out: PathLike = "chanforge-demo",
    *,
    seed: int | None = 0,
    device: str | None = None,
    steps: int | None = None,
) -> Evaluation:
    """Simulate 100 measurements, augment them, and write the sets and a report into `out`.

    `seed` chooses the site.
    """
    seed, folder = checked_seed(seed), make_folder(out)
    for name in (REPORT, PICTURE, *SETS.values()):
        check_output(folder / name)

    users = simulate(MEASURED + TESTED, seed=seed)
    measured, real = users[:MEASURED], users[MEASURED:]
    logger.info(f"Simulated {MEASURED} measurements of an urban site. Learning from them.")
    model = fit(measured, seed=seed, device=device, steps=steps, distributed=False)
    logger.info(f"Augmenting to {AUGMENTED:,}, and judging at {TESTED:,} positions never measured.")
    sets = {
        "measured": measured,
        "augmented": ChannelSet.concatenate(
            [measured, model.sample(AUGMENTED - MEASURED, seed=seed)]
        ),
        "real": real,
        "generated": model.sample(at=real, seed=seed),
    }
    for name, channel_set in sets.items():
        channel_set.save(folder / SETS[name])

    evaluation = replace(evaluate(sets["generated"], real, measured), model=model)
    evaluation.settings.update(SETS, seed=seed, steps=steps)
    write_bytes(folder / PICTURE, side_by_side(evaluation.comparison).png)
    command = f"chanforge demo --seed {seed}" + ("" if steps is None else f" --steps {steps}")
    evaluation.save_report(folder / REPORT, command)
    return evaluation
