"""Each link as a sum of plane waves, fitted to the cascade by least squares.

With L paths on each link the cascade has L³, but only 3L gains and directions are unknown. So the
paths are fitted link by link, and not to the cascade as if it were one channel. Each new
one comes from the same search as the paths of a measured site.
"""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import Aperture, Link, unit_norm
from chanforge.measurement.pursuit import find_components
from chanforge.radio.arrays import phasors
from chanforge.ris.evidence import Evidence
from chanforge.ris.links import STATION, USER, Correlator
from chanforge.ris.shapes import Shapes

MOST_PATHS = 10
_POINT = Aperture.grid((1,))
_FIRST_DAMPING, _LEAST_DAMPING = 3e-3, 2e-5


@dataclass(frozen=True)
class Waves:
    """One link: the sum of gain · (wave over its rows) · (wave over its columns)ᵀ.

    A case with fewer paths than the others has gains of zero, and their `used` is false.
    """

    rows: Aperture
    columns: Aperture
    gains: Complex[Tensor, "cases paths"]
    frequencies: Float[Tensor, "cases paths axes"]
    used: Bool[Tensor, "cases paths"]

    @classmethod
    def none(cls, rows: Aperture, columns: Aperture, evidence: Evidence) -> "Waves":
        frequencies = evidence.precision.new_zeros(len(evidence), 0, rows.axes + columns.axes)
        nothing = frequencies.sum(2)
        return cls(rows, columns, nothing.to(torch.complex64), frequencies, nothing.bool())

    def __getitem__(self, cases: Tensor) -> "Waves":
        return replace(
            self,
            gains=self.gains[cases],
            frequencies=self.frequencies[cases],
            used=self.used[cases],
        )

    def sides(self) -> tuple[Tensor, Tensor]:
        left, right = self.frequencies.split([self.rows.axes, self.columns.axes], 2)
        return responses(self.rows, left), responses(self.columns, right)

    def matrix(self) -> Complex[Tensor, "cases rows columns"]:
        left, right = self.sides()
        return (left * self.gains[:, None]) @ right.mT

    def derivatives(self) -> tuple[Tensor, Tensor]:
        """Both sides of the outer product by which each real parameter moves the matrix."""
        left, right = self.sides()
        free, turned = left * self.used[:, None], 1j * left * self.gains[:, None]
        by_row, by_column = (
            side.slopes.to(left.device)[..., None] for side in (self.rows, self.columns)
        )
        lefts = [free, 1j * free, *(turned * axis for axis in by_row)]
        rights = [right] * len(lefts) + [right * axis for axis in by_column]
        lefts += [turned] * self.columns.axes
        return torch.cat(lefts, 2), torch.cat(rights, 2)

    def moved(self, step: Float[Tensor, "cases parameters"]) -> "Waves":
        """After a step of the parameters, in the order of `derivatives`. Angles are in radians."""
        step = step.unflatten(1, (-1, self.gains.shape[1]))
        gains = self.gains + torch.complex(step[:, 0], step[:, 1])
        return replace(self, gains=gains, frequencies=self.frequencies + step[:, 2:].mT / math.tau)

    def best_addition(self, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gain and frequencies of the best wave for a weighted residual, and its worth."""
        frequencies = _strongest(self.rows, self.columns, residual)
        ones = torch.ones_like(residual[:, :1, 0])
        left, right = Waves(self.rows, self.columns, ones, frequencies[:, None], ones != 0).sides()
        gain = (left.mH @ residual @ right.conj())[:, 0, 0] / weight
        return gain, frequencies, power(gain) * weight * (self.used.sum(1) < MOST_PATHS)

    def with_path(self, gain: Tensor, frequencies: Tensor, cases: Tensor) -> "Waves":
        """With one more path in the `cases` that are true."""
        counts = self.used.sum(1)
        waves = self.padded(int((counts + cases).max()))
        slots = torch.arange(waves.used.shape[1], device=counts.device)
        return waves.where(
            (slots == counts[:, None]) & cases[:, None],
            gain[:, None],
            frequencies[:, None],
            cases[:, None],
        )

    def where(self, taken: Tensor, gains: Tensor, frequencies: Tensor, used: Tensor) -> "Waves":
        """With other values in the cases and paths that are `taken`."""
        return replace(
            self,
            gains=gains.where(taken, self.gains),
            frequencies=frequencies.where(taken[..., None], self.frequencies),
            used=used.where(taken, self.used),
        )

    def padded(self, paths: int) -> "Waves":
        def pad(values: Tensor) -> Tensor:
            more = values.new_zeros(len(values), paths, *values.shape[2:])
            return torch.cat([values, more], 1)[:, :paths]

        return replace(
            self, gains=pad(self.gains), frequencies=pad(self.frequencies), used=pad(self.used)
        )


def responses(
    aperture: Aperture, frequencies: Float[Tensor, "cases paths axes"]
) -> Complex[Tensor, "cases ports paths"]:
    return phasors((frequencies @ aperture.slopes.to(frequencies.device)).mT)


def first_paths(shapes: Shapes, evidence: Evidence, correlator: Correlator) -> list[Waves]:
    """One path on each link. Frequencies add where two links meet, so D can take both surfaces'."""
    observed, cases = evidence.observed, len(evidence)
    station, first, second = map(Aperture.grid, shapes)
    ends = (station, second), (first, second), (first, _POINT)
    links = [Waves.none(rows, columns, evidence) for rows, columns in ends]
    frequencies = [link.frequencies.new_zeros(cases, link.frequencies.shape[2]) for link in links]
    looks = observed.movedim(2, 3).flatten(1, 2)[:, None]
    frequencies[STATION][:, : station.axes] = station.peak(looks.cpu())
    ones = observed.new_ones(cases)
    for link in (STATION, USER):
        links[link] = links[link].with_path(ones, frequencies[link], ones != 0)
    return with_best_path(links, evidence, correlator, (0.0, 1.0, 0.0))[0]


def with_best_path(
    links: list[Waves], evidence: Evidence, correlator: Correlator, preferences: tuple[float, ...]
) -> tuple[list[Waves], Float[Tensor, "3 cases"]]:
    """Each case gets one more path, on the link where its worth times `preferences` is highest.

    The worths, in nats of likelihood, are returned too.
    """
    matrices = [link.matrix() for link in links]
    residuals = _residuals(matrices, evidence.precision, correlator)
    offers = [
        link.best_addition(residual, weight + 1e-12)
        for link, (residual, weight) in zip(links, residuals, strict=True)
    ]
    worths = torch.stack([worth for *_, worth in offers])
    chosen = ((worths + 1e-12) * worths.new_tensor(preferences)[:, None]).argmax(0)
    return [links[i].with_path(*offers[i][:2], chosen == i) for i in range(3)], worths


def refined(
    links: list[Waves], evidence: Evidence, correlator: Correlator, iterations: int
) -> list[Waves]:
    """All gains and frequencies together, by Levenberg and Marquardt's method."""
    precision = evidence.precision
    cost, damping = _cost(links, precision, correlator), precision.new_tensor([_FIRST_DAMPING])
    for _ in range(iterations):
        matrices, sides = [link.matrix() for link in links], [link.derivatives() for link in links]
        residuals = _residuals(matrices, precision, correlator)
        gradient = torch.cat(
            [
                (left.conj() * (residual @ right.conj())).real.sum(1) - _gain_parameters(link)
                for link, (left, right), (residual, _) in zip(links, sides, residuals, strict=True)
            ],
            1,
        )
        curvature = _curvature(matrices, sides, precision)
        curvature.diagonal(dim1=1, dim2=2).mul_(1 + damping[:, None]).add_(1)
        step = torch.linalg.solve_ex(curvature, gradient)[0].nan_to_num(0, 0, 0)
        steps = step.split([left.shape[2] for left, _ in sides], 1)
        tried = [link.moved(step) for link, step in zip(links, steps, strict=True)]
        tried_cost = _cost(tried, precision, correlator)
        better = tried_cost < cost
        links = [
            old.where(better[:, None], new.gains, new.frequencies, new.used)
            for old, new in zip(links, tried, strict=True)
        ]
        cost = tried_cost.where(better, cost)
        damping = (damping / 6).where(better, damping * 15).clamp(min=_LEAST_DAMPING)
    return links


def leverage(links: list[Waves], evidence: Evidence) -> Float[Tensor, " cases"]:
    """How many times less sure the fitted waves are at a hidden element than at a seen one."""
    matrices, sides = [link.matrix() for link in links], [link.derivatives() for link in links]
    seen = evidence.seen.float()
    at_seen, at_hidden = (
        _curvature(matrices, sides, share / share.sum(1, keepdim=True).clamp(min=1))
        for share in (seen, 1 - seen)
    )
    known = at_seen * evidence.precision.sum(1)[:, None, None]
    known.diagonal(dim1=1, dim2=2).mul_(1 + _LEAST_DAMPING).add_(1)
    covariance = torch.linalg.inv_ex(known)[0]
    ratio = (covariance * at_hidden).sum((1, 2)) / (covariance * at_seen).sum((1, 2))
    return ratio.nan_to_num(1, 1, 1).clamp(min=1)


def _strongest(rows: Aperture, columns: Aperture, matrices: Tensor) -> Float[Tensor, "cases axes"]:
    channels = unit_norm(matrices[..., None]).cpu()
    found = find_components(Link(rows, columns, _POINT), channels, joint=0, greedy=1)
    return found.frequencies[:, 0].to(matrices.device)


def _gain_parameters(link: Waves) -> Tensor:
    """The pull of a unit Gaussian prior on the gains. It keeps close paths from cancelling."""
    return torch.cat([link.gains.real, link.gains.imag, 0 * link.frequencies.flatten(1)], 1)


def _cost(links: list[Waves], precision: Tensor, correlator: Correlator) -> Tensor:
    """Minus the log-posterior, but for a constant."""
    station, between, user = (link.matrix() for link in links)
    onward = between * user
    excess = station * power(onward).sum(1)[:, None] - 2 * correlator.with_onward(onward)
    misfit = ((excess * station.conj()).real * precision[:, None]).sum((1, 2), dtype=torch.float64)
    return misfit + sum(power(link.gains).sum(1) for link in links)


def _residuals(
    matrices: list[Tensor], precision: Tensor, correlator: Correlator
) -> list[tuple[Tensor, Tensor]]:
    """For each link: what is left of each entry times its weight, and the total weight."""
    station, between, user = matrices
    onward, by_element = between * user, precision[:, None]
    to_station = by_element * power(onward).sum(1, keepdim=True)
    to_onward = by_element * power(station).sum(1, keepdim=True)
    rest = correlator.with_station(station * by_element) - to_onward * onward
    return [
        (
            correlator.with_onward(onward) * by_element - to_station * station,
            to_station.sum((1, 2)) * station.shape[1],
        ),
        (rest * user.conj(), to_onward.sum((1, 2)) * power(user).sum((1, 2))),
        ((rest * between.conj()).sum(2, keepdim=True), (to_onward * power(between)).sum((1, 2))),
    ]


def _curvature(
    matrices: list[Tensor], sides: list[tuple[Tensor, Tensor]], precision: Tensor
) -> Float[Tensor, "cases parameters parameters"]:
    """Re JᴴWJ. Each column of J is a product over the axes, so J itself is never formed."""
    station, between, user = matrices
    (g_left, g_right), (d_left, d_right), (u_left, _) = sides
    onward, by_element = between * user, precision[..., None]
    to_station = by_element * power(onward).sum(1)[..., None]
    to_onward = by_element * power(station).sum(1)[..., None]
    d_left = d_left * user
    g_along = ((station.mH @ g_left) * g_right * by_element).mH
    gg = (g_left.mH @ g_left) * (g_right.mH @ (to_station * g_right))
    dd = (d_left.mH @ d_left) * (d_right.mH @ (to_onward * d_right))
    uu = u_left.mH @ ((power(between) @ to_onward) * u_left)
    gd = g_along @ ((onward.mH @ d_left) * d_right)
    gu = g_along @ ((onward.conj() * between).mT @ u_left)
    du = (d_left.conj() * (between @ (to_onward * d_right.conj()))).mT @ u_left
    blocks = ((gg, gd, gu), (gd.mT, dd, du), (gu.mT, du.mT, uu))
    return torch.cat([torch.cat([block.real for block in row], 2) for row in blocks], 1)
