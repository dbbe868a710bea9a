"""`chanforge.feedback_curve`: SGCS against the payload, beside the standard's codebooks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from chanforge.dataset.loading import as_channel_set
from chanforge.errors import InputError
from chanforge.plotting.picture import Picture
from chanforge.reporting.content import FigureTable, Verdict
from chanforge.reporting.page import Judgement
from chanforge.storage.atomic import PathLike, atomic_path, check_output
from chanforge.tasks.settings import FeedbackSettings
from chanforge.tasks.training import TaskResult, train_task

LABELS = {
    "learned": "Learned",
    "type_1": "Type I",
    "etype_2": "eType II",
    "dft_beam": "One DFT beam",
    "dft_combination": "Combined DFT beams",
}


@dataclass(frozen=True, repr=False)
class FeedbackCurve(Judgement):
    """`results` has the model and the figures of each payload, in rising order."""

    results: dict[int, TaskResult]
    settings: dict[str, Any]

    @classmethod
    def of(cls, results: Iterable[TaskResult], **settings: Any) -> "FeedbackCurve":
        by_payload = {result.model.settings.payload: result for result in results}
        shared = vars(next(iter(by_payload.values())).model.settings)
        return cls(by_payload, settings | shared | {"payload": ", ".join(map(str, by_payload))})

    @property
    def verdict(self) -> Verdict:  # type: ignore[override]
        ahead, reasons = 0, []
        for payload in self.results:
            scores = {name: np.mean(f["layer_sgcs"]) for name, f in self._schemes(payload).items()}
            own, reason = scores.pop("learned"), "no reference fits"
            ahead += all(own > score for score in scores.values())
            if scores:
                best = max(scores, key=scores.__getitem__)
                reason = f"{LABELS[best]} gets {scores[best]:.3f}"
            reasons.append(f"At {payload} bits its mean SGCS is {own:.3f}, and {reason}.")
        count = len(self.results)
        headline = f"The learned codebook leads the references at {ahead} of {count} payloads."
        if ahead == count:
            return Verdict("ahead", "good", headline, tuple(reasons))
        if ahead:
            return Verdict("mixed", "fair", headline, tuple(reasons))
        return Verdict("behind", "poor", headline, tuple(reasons))

    def to_json(self) -> dict[str, Any]:
        return {"curve": [result.figures for result in self.results.values()]}

    def title(self) -> str:
        return f"CSI feedback at rank {self.settings['rank']}"

    def table(self) -> FigureTable:
        rows: dict[str, list[str]] = {}
        for column, (payload, result) in enumerate(self.results.items()):
            cells = {name: f"{n:,}" for name, n in result.figures.items() if "coder_" in name}
            for scheme, figures in self._schemes(payload).items():
                for layer, sgcs in enumerate(figures["layer_sgcs"], 1):
                    cells[f"SGCS of layer {layer}, {LABELS[scheme]}"] = f"{sgcs:.3f}"
                cells[f"bit/s/Hz, {LABELS[scheme]}"] = f"{figures['spectral_efficiency']:.2f}"
                cells[f"bits used, {LABELS[scheme]}"] = str(figures["payload_bits"])
            for name, cell in cells.items():
                rows.setdefault(name, ["-"] * len(self.results))[column] = cell
        caption = (
            f"On {result.figures['test_users']:,} test users. Each reference has its largest "
            f"setting that fits. At {self.settings['snr']:g} dB, exact eigenvectors give "
            f"{result.figures['ideal_spectral_efficiency']:.2f} bit/s/Hz."
        )
        columns = tuple(f"{payload} bits" for payload in self.results)
        return FigureTable(columns, {name: tuple(rows[name]) for name in sorted(rows)}, caption)

    def pictures(self) -> list[Picture]:
        from chanforge.plotting import style

        # A reference stands at the bits that it uses, which several payloads may share.
        lines: dict[str, dict[int, tuple[float, float]]] = {}
        for payload in self.results:
            for name, figures in self._schemes(payload).items():
                point = np.mean(figures["layer_sgcs"]), figures["spectral_efficiency"]
                lines.setdefault(name, {})[figures["payload_bits"]] = point
        labels = "SGCS, as the mean over layers", "Spectral efficiency (bit/s/Hz)"
        with style.drawing(1, 2, (9.0, 3.6)) as canvas:
            for panel, (axes, label) in enumerate(zip(canvas.axes.flat, labels, strict=True)):
                for index, (name, points) in enumerate(lines.items()):
                    values = [point[panel] for point in points.values()]
                    axes.plot(list(points), values, label=LABELS[name], **style.series(index))
                axes.set(xlabel="Payload (bits)", ylabel=label)
                axes.grid()
            ideal = self.results[payload].figures["ideal_spectral_efficiency"]
            axes.axhline(ideal, label="Exact eigenvectors", **style.REAL_LINE)
            axes.legend()
        caption = "Higher and further left is better. Each point stands at the bits that it uses."
        return [Picture("Against the payload", caption, canvas.png)]

    def plot(self, path: PathLike) -> None:
        """Write the curves as a PNG picture."""
        check_plot_path(path)
        with atomic_path(path) as partial:
            partial.write_bytes(self.pictures()[0].png)

    def _schemes(self, payload: int) -> dict[str, dict[str, Any]]:
        figures = self.results[payload].figures
        schemes = {"learned": figures} | figures["references"]
        return {name: each for name, each in schemes.items() if each["sgcs"] is not None}


def feedback_curve(train: Any, test: Any, payloads: Any, **options: Any) -> FeedbackCurve:
    """Train the task "feedback" at each of `payloads`. `options` are those of `train_task`."""
    payloads = checked_payloads(payloads)
    train, test = as_channel_set(train, "train"), as_channel_set(test, "test")
    results = [train_task("feedback", train, test, payload=bits, **options) for bits in payloads]
    return FeedbackCurve.of(results, train=train.source, test=test.source, seed=options.get("seed"))


def checked_payloads(payloads: Any) -> list[int]:
    given = np.ravel(payloads).tolist()
    if not given or None in given:
        raise InputError("Give at least one payload, in bits, such as 62 or 34,62,111.")
    return sorted({FeedbackSettings(payload=bits).payload for bits in given})


def check_plot_path(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    if not str(path).lower().endswith(".png"):
        raise InputError(f"{path}: the plot is a PNG picture. End its name with .png.")
    check_output(path, inputs)
