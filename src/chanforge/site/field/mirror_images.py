"""The direct wave and its mirror images in a room, each with a map of its strength at each port."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial.distance import cdist
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.synchronisation import Field, Snapshots
from chanforge.radio.arrays import SPEED_OF_LIGHT, phasors
from chanforge.site.covariance import blend
from chanforge.site.field.kriging import Kriging
from chanforge.site.field.neighbours import Neighbours
from chanforge.site.field.walls import MirrorSearch

_MOST_IMAGES = 12
# Strengths are averaged over cells this many wavelengths wide: what changes faster is fading.
_CELL = 2.0
_FEWEST_CELLS = 10
# Distances, in wavelengths, over which ports may share a wave's strength.
_PORT_SPANS = (0.01, 1.5, 4.0, 12.0)


@dataclass(frozen=True, eq=False)
class Images:
    """Image 0 is the user. A wave's amplitude is its strength times `spreading`.

    Attributes:
        maps: each image of a position p is `maps[:, :3] @ p + maps[:, 3]`.
        means, deviations: the strengths over the room, and each cell's difference from them.
    """

    ports: Float[np.ndarray, "ports 3"]
    maps: Float[np.ndarray, "images 3 4"]
    cells: Neighbours
    krigings: list[Kriging]
    means: Complex[Tensor, "images ports"]
    deviations: Complex[Tensor, "images cells ports"]

    def sources(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, "users images 3"]:
        return np.einsum("iab,ub->uia", self.maps[..., :3], positions) + self.maps[..., 3]

    def amplitudes(
        self, positions: Float[np.ndarray, "users 3"], skipped: int = 0
    ) -> Complex[Tensor, "users images ports"]:
        nearby = self.cells.near(positions, skipped=skipped)
        weights = {
            kriging: kriging.weights(self.cells, nearby)[0] for kriging in set(self.krigings)
        }
        local = [
            blend(values, nearby.users, weights[kriging])
            for values, kriging in zip(self.deviations, self.krigings, strict=True)
        ]
        lengths = cdist(self.sources(positions).reshape(-1, 3), self.ports)
        return (self.means + torch.stack(local, 1)) * spreading(
            lengths.reshape(len(positions), len(self.maps), -1)
        )

    def flights(
        self, positions: Float[np.ndarray, "users 3"], tones_hz: Float[np.ndarray, " band"]
    ) -> Complex[Tensor, "users 1 ports band"]:
        """The direct wave's delay at each port, before which nothing arrives."""
        delays = torch.from_numpy(cdist(positions, self.ports) / SPEED_OF_LIGHT).float()
        return phasors(delays[:, None, :, None] * torch.from_numpy(-tones_hz).float())

    def of_station(self) -> Float[np.ndarray, "images 4"]:
        """The images of the array's centre but for itself, and their shares of the power."""
        places = np.einsum("iba,ib->ia", self.maps[..., :3], self.ports.mean(0) - self.maps[..., 3])
        powers = power(self.amplitudes(self.cells.positions)).sum((0, 2)).numpy()
        return np.column_stack([places, powers / powers.sum()])[1:]


def spreading(
    lengths: Float[np.ndarray, "users images ports"],
) -> Float[Tensor, "users images ports"]:
    """Free-space amplitudes, scaled so that each user's direct wave has unit power."""
    amplitudes = 1 / torch.from_numpy(lengths).float().clamp(min=0.1)
    return amplitudes / amplitudes[:, :1].norm(dim=2, keepdim=True)


class ImageFit:
    """Finds images one by one. Each user's share of a wave is predicted from other cells alone."""

    def __init__(self, snapshots: Snapshots, polarisations: Int[np.ndarray, " ports"]) -> None:
        self.snapshots = snapshots
        self._wavelength = SPEED_OF_LIGHT / snapshots.frequencies_hz.mean()
        grid = np.floor(
            (snapshots.recorded - snapshots.recorded[0]) / (_CELL * self._wavelength) + 0.5
        )
        cells = np.unique(grid, axis=0, return_inverse=True)[1].ravel()
        self._cell_of = torch.from_numpy(cells)
        self._counts = torch.bincount(self._cell_of)
        centres = [np.bincount(cells, axis) for axis in snapshots.recorded.T]
        self._cells = Neighbours(np.column_stack(centres) / self._counts.numpy()[:, None], None)
        apart = cdist(snapshots.ports, snapshots.ports) / self._wavelength
        alike = polarisations[:, None] == polarisations
        self._smoothers = [
            torch.from_numpy(np.exp(-((apart / span) ** 2) / 2) * alike).float()
            for span in _PORT_SPANS
        ]
        self._maps = [np.eye(3, 4)]
        self._fits: list[tuple[Kriging, Tensor, Tensor]] = []
        self._amplitudes: list[Tensor] = []
        self._expected = torch.zeros_like(snapshots.field)
        self._refit()
        self._realign()

    @property
    def residual(self) -> Field:
        return self.snapshots.field - self._expected

    def images(self) -> Images:
        krigings, means, deviations = zip(*self._fits, strict=True)
        ports, maps = self.snapshots.ports, np.stack(self._maps)
        return Images(
            ports, maps, self._cells, list(krigings), torch.stack(means), torch.stack(deviations)
        )

    def add_mirrors(self, rng: np.random.Generator) -> None:
        for _ in range(2):
            search = MirrorSearch(self.snapshots, self.residual, rng)
            while len(self._maps) < _MOST_IMAGES:
                found = search.best(self.residual, self._maps)
                if found is None:
                    break
                self._maps.append(found)
                self._refit(len(self._maps) - 1)
            self._realign()

    def _realign(self) -> None:
        for _ in range(2):
            self._refit()
            self.snapshots = self.snapshots.in_phase(self._expected).relocated(self._expected)
            self._expected = self._summed()
            self.snapshots = self.snapshots.in_phase(self._expected).with_cables(self._expected)
        self._refit()

    def _lengths(self, image: int) -> np.ndarray:
        matrix = self._maps[image]
        return self.snapshots.lengths(self.snapshots.positions @ matrix[:, :3].T + matrix[:, 3])

    def _summed(self) -> Field:
        total = torch.zeros_like(self.snapshots.field)
        for image, amplitudes in enumerate(self._amplitudes):
            total += amplitudes[..., None] * self.snapshots.waves(self._lengths(image))
        return total

    def _refit(self, first: int = 0) -> None:
        """One round of backfitting, over the images from `first` on."""
        tones = int(np.count_nonzero(self.snapshots.band.sizes))
        for image in range(first, len(self._maps)):
            lengths = self._lengths(image)
            waves = self.snapshots.waves(lengths)
            scales = spreading(np.stack([self._lengths(0), lengths], 1))[:, 1]
            before = self._amplitudes[image] if image < len(self._amplitudes) else 0
            seen = (self.residual * waves.conj()).sum(2) / tones + before
            fit, strengths = self._mapped(seen / scales, image)
            self._fits[image : image + 1], self._amplitudes[image : image + 1] = (
                [fit],
                [strengths * scales],
            )
            self._expected += (self._amplitudes[image] - before)[..., None] * waves

    def _mapped(self, seen: Tensor, image: int) -> tuple[tuple[Kriging, Tensor, Tensor], Tensor]:
        """A map of the strengths `seen`, and its prediction for each user from the other cells."""
        by_cell = seen.new_zeros(len(self._counts), seen.shape[1]).index_add_(
            0, self._cell_of, seen
        )
        by_cell /= self._counts[:, None]
        mean, nearby = by_cell.mean(0), self._cells.others_near(np.arange(len(by_cell)))
        if len(by_cell) < _FEWEST_CELLS:
            return (Kriging(False, 1.0, 1.0), mean, 0 * by_cell), mean.expand_as(seen)
        is_new = image == len(self._fits)
        kriging = Kriging.tuned(self._cells, by_cell - mean)[0] if is_new else self._fits[image][0]
        weights = kriging.weights(self._cells, nearby)[0]

        options = []
        others = (mean * len(by_cell) - by_cell) / (len(by_cell) - 1)
        for smoother in self._smoothers:
            smoother = (smoother / smoother.sum(0)).to(seen)
            # The direct wave's mean holds each port's own gain, which its neighbours don't share.
            centre, left_out = (m if image == 0 else m @ smoother for m in (mean, others))
            deviations = (by_cell - mean) @ smoother
            local = blend(deviations, nearby.users, weights)
            factor = ((by_cell - left_out) * local.conj()).real.sum() / power(local).sum().clamp(
                min=1e-30
            )
            factor = factor.clamp(0, 2)
            predicted = left_out + factor * local
            error = float(power(by_cell - predicted).sum())
            options.append(
                (error, (kriging, centre, factor * deviations), predicted[self._cell_of])
            )
        return min(options, key=lambda option: option[0])[1:]
