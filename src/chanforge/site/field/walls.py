"""The search for floors, ceilings and walls.

A plane gives each user an image, and so a wave of known phase at every port. Where there really is
a wall, what the known waves leave unexplained adds up in phase with that wave over all users.
"""

import math
from itertools import permutations

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.synchronisation import Field, Snapshots
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors

_SCOUTS, _USERS, _PAIRS = 256, 400, 2**13
_MOST_WALLS = 600_000
_SHORTLIST = 600
# Planes are tried this many to a wavelength, and the band's delays this many to a resolution.
_FINENESS = 6
_BATCH = 2**19


class MirrorSearch:
    """Scans all level and upright planes with a few pairs of user and port, and keeps the best."""

    def __init__(self, snapshots: Snapshots, residual: Field, rng: np.random.Generator) -> None:
        self._snapshots, self._centre = snapshots, snapshots.positions.mean(0)
        self._wavelength = SPEED_OF_LIGHT / snapshots.frequencies_hz.mean()
        self._rows = rng.permutation(len(residual))[: min(_USERS, _PAIRS // residual.shape[1] + 1)]
        self._users = torch.tensor(snapshots.positions[self._rows] - self._centre).float()
        self._ports = torch.tensor(snapshots.ports - self._centre).float()
        self._direct = torch.cdist(self._users, self._ports).clamp(min=1e-3)
        points = torch.cat([self._users, self._ports])
        self._reach = max(3.0, 1.2 * float(points.norm(dim=1).max()))
        self._radius = float(points[:, :2].norm(dim=1).square().mean().sqrt())
        band = np.ptp(snapshots.frequencies_hz) + 1.0
        self._step = min(SPEED_OF_LIGHT / band / _FINENESS, self._reach)

        step = max(self._wavelength / _FINENESS, self._reach / 2000)
        gaps = torch.arange(step, self._reach, step)
        count = math.ceil(math.pi * self._radius / step)
        turns = torch.arange(count if count * len(gaps) <= _MOST_WALLS else 0) * (
            2 * math.pi / count
        )
        upright = torch.stack([turns.cos(), turns.sin(), 0 * turns], 1)
        self._shortlists = []
        table = self._table(residual)
        for normals in (torch.tensor([[0.0, 0, 1], [0, 0, -1]]), upright):
            # No wall stands between a user and a port.
            offsets = (normals @ points.T).amax(1, keepdim=True) + gaps
            planes = torch.cat([normals.repeat_interleave(len(gaps), 0), offsets.reshape(-1, 1)], 1)
            if (tried := len(planes)) > _SHORTLIST:
                planes = planes[self._scouted(planes, table, rng).topk(_SHORTLIST).indices]
            if tried:
                self._shortlists.append((planes, tried))

    def best(self, residual: Field, known: list[np.ndarray]) -> Float[np.ndarray, "3 4"] | None:
        """The map to the likeliest further image: in a new plane, or in two known ones."""
        table, options = self._table(residual), []
        for planes, tried in self._shortlists:
            plane = planes[self._evidence(_reflections(planes), table).argmax()]
            for scale in (1.0, 0.5, 0.25):
                trials = self._around(plane, scale)
                evidence, index = self._evidence(_reflections(trials), table).max(0)
                plane = trials[index]
            options.append((float(evidence) - math.log(tried), _reflections(plane[None])[0]))
        centred = [self._shifted(matrix, -1) for matrix in known[1:]]
        single = [torch.tensor(m).float() for m in centred if np.linalg.det(m[:, :3]) < 0]
        if pairs := [
            a[:, :3] @ b + a * torch.tensor([0, 0, 0, 1]) for a, b in permutations(single, 2)
        ]:
            evidence = self._evidence(torch.stack(pairs), table) - math.log(len(pairs))
            options += zip(evidence.tolist(), pairs, strict=True)
        for margin, matrix in sorted(options, key=lambda option: -option[0]):
            is_new = all(np.abs(matrix.numpy() - m).max() > self._wavelength / 4 for m in centred)
            if margin > 3 and is_new:
                return self._shifted(matrix.double().numpy(), 1)
        return None

    def _around(self, plane: Tensor, scale: float) -> Tensor:
        steps = torch.linspace(-1, 1, 5) * scale * self._wavelength / _FINENESS
        turns, shifts = torch.cartesian_prod(2 * steps / self._radius, steps).T
        level = torch.complex(plane[0], plane[1]) * torch.exp(1j * turns)
        return torch.stack([level.real, level.imag, plane[2] + 0 * turns, plane[3] + shifts], 1)

    def _shifted(self, matrix: np.ndarray, sign: int) -> np.ndarray:
        """A map about the users' centre as one about the origin, or the other way round."""
        shift = sign * (self._centre - matrix[:, :3] @ self._centre)
        return np.column_stack([matrix[:, :3], matrix[:, 3] + shift])

    def _table(self, residual: Field) -> Tensor:
        """The residual at each pair, focused on each length beyond the direct one."""
        snapshots = self._snapshots
        relative = residual[self._rows] * snapshots.waves(self._direct.double().numpy()).conj()
        beyond = np.arange(0, 8 * self._reach + self._step, self._step)[:1024]
        offsets = (snapshots.frequencies_hz - snapshots.frequencies_hz.mean()) / SPEED_OF_LIGHT
        return relative @ phasors(torch.from_numpy(np.outer(offsets, beyond)))

    def _terms(self, lengths: Tensor, direct: Tensor, table: Tensor) -> Tensor:
        """For (pairs, trials) `lengths`: each pair's rest, in phase with such a wave."""
        beyond = lengths - direct
        index = (beyond / self._step + 0.5).long().clamp(0, table.shape[1] - 1)
        return table.gather(1, index) * phasors(beyond / self._wavelength) * (direct / lengths)

    def _scouted(self, planes: Tensor, table: Tensor, rng: np.random.Generator) -> Tensor:
        users, ports = (
            np.arange(_SCOUTS) % len(self._users),
            rng.integers(len(self._ports), size=_SCOUTS),
        )
        direct, table, sums = self._direct[users, ports, None], table[users, ports], []
        for some in planes.split(_BATCH // _SCOUTS):
            depths = [
                some[:, 3] - p @ some[:, :3].T for p in (self._users[users], self._ports[ports])
            ]
            terms = self._terms((direct**2 + 4 * depths[0] * depths[1]).sqrt(), direct, table)
            sums.append(power(terms.sum(0)) / power(terms).sum(0).clamp(min=1e-30))
        return torch.cat(sums)

    def _evidence(self, maps: Tensor, table: Tensor) -> Tensor:
        """The log-likelihood of a wave from each image, against chance. Users are independent."""
        found = []
        for some in maps.split(max(1, _BATCH // self._direct.numel())):
            images = self._users @ some[..., :3].mT + some[:, None, :, 3]
            lengths = torch.cdist(images, self._ports.expand(len(some), -1, -1)).clamp(min=1e-3)
            terms = self._terms(
                lengths.flatten(1).T, self._direct.reshape(-1, 1), table.flatten(0, 1)
            )
            by_user = terms.unflatten(0, self._direct.shape).sum(1)
            share = power(by_user.mean(0)) / power(by_user).mean(0).clamp(min=1e-30)
            found.append(-(len(by_user) - 1) * (1 - share.clamp(max=1 - 1e-6)).log())
        return torch.cat(found)


def _reflections(planes: Float[Tensor, "planes 4"]) -> Float[Tensor, "planes 3 4"]:
    """The map of each plane, which is a unit normal and an offset along it."""
    normals = planes[:, :3, None]
    return torch.cat(
        [torch.eye(3) - 2 * normals * normals.mT, 2 * normals * planes[:, 3:, None]], 2
    )
