"""The grid-free beam alignment engine (Heng and Andrews), and its four references."""

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from chanforge.learning.magnitudes import power
from chanforge.metrics.beams import CODEBOOK_OVERSAMPLING
from chanforge.metrics.users import View
from chanforge.tasks.codebooks import dft_codebook


class Engine(nn.Module):
    """Learned pairs of probing beams, and for each side a network that makes its final beam.

    The user combines with the conjugate of its beam: a pair (w, f) delivers wᴴ·H·f.
    """

    # What the linear features are divided by: the largest power in an entry of a training channel.
    unit: Tensor

    def __init__(self, antennas: tuple[int, int], probes: int, scale_free: bool) -> None:
        super().__init__()
        self.scale_free = scale_free
        self.probes = nn.ParameterList(torch.randn(probes, 2 * count) for count in antennas)
        self.synthesisers = nn.ModuleList(_synthesiser(probes, count) for count in antennas)
        self.register_buffer("unit", torch.ones((), dtype=torch.float64))

    def probing_beams(self) -> list[Tensor]:
        """The user's beams and the base station's, each (probes, antennas)."""
        return [torch.view_as_complex(_unit_modulus(parts)) for parts in self.probes]

    def probe(self, channels: Complex[Tensor, "users user bs"]) -> Complex[Tensor, "users probes"]:
        """What each probing pair delivers, without noise."""
        user, bs = self.probing_beams()
        return channels.flatten(1) @ (user.conj()[:, :, None] * bs[:, None]).flatten(1).T

    def forward(self, powers: Float[Tensor, "users probes"]) -> list[Tensor]:
        """The user's beam and the base station's, from the powers measured on the probes."""
        return [torch.view_as_complex(beams) for beams in self.beam_parts(powers)]

    def beam_parts(self, powers: Float[Tensor, "users probes"]) -> list[Tensor]:
        """The same beams, each (users, antennas, 2)."""
        if self.scale_free:
            # The root has no slope at zero.
            features = (powers / powers.sum(1, keepdim=True).clamp(min=1e-30) + 1e-12).sqrt()
        else:
            features = powers / self.unit.float()
        return [_unit_modulus(synthesise(features)) for synthesise in self.synthesisers]


def beam_gains(
    channels: Complex[Tensor, "users user bs"],
    user: Complex[Tensor, "users user"],
    bs: Complex[Tensor, "users bs"],
) -> Float[Tensor, " users"]:
    return power(((channels * bs[:, None]).sum(2) * user.conj()).sum(1))


def with_noise(values: Tensor, variance: float, random: torch.Generator) -> Tensor:
    noise = torch.randn(*values.shape, 2, generator=random, device=values.device)
    return values + torch.view_as_complex(noise * (variance / 2) ** 0.5)


def reference_gains(
    channels: Complex[Tensor, "users user bs"],
    view: View,
    variance: float,
    random: torch.Generator,
) -> dict[str, Tensor]:
    """Each user's gain under the four references. `variance` is the noise on a measurement."""
    user, bs = (
        torch.from_numpy(dft_codebook(shape, CODEBOOK_OVERSAMPLING)).to(channels.device)
        for shape in (view.user_shape, view.bs_shape)
    )
    arriving = channels @ bs.T
    pairs = (user.conj() @ arriving).flatten(1)
    found = power(with_noise(pairs, variance, random)).argmax(1, keepdim=True)
    return {
        "mrt_mrc": torch.linalg.svdvals(channels)[:, 0] ** 2,
        "dft_egc": arriving.abs().sum(1).amax(1) ** 2 / channels.shape[1],
        "genie_dft": power(pairs).amax(1),
        "exhaustive": power(pairs.gather(1, found))[:, 0],
    }


def _synthesiser(probes: int, antennas: int) -> nn.Sequential:
    width = 5 * antennas
    return nn.Sequential(
        *(nn.Linear(probes, width), nn.ReLU(), nn.BatchNorm1d(width)),
        *(nn.Linear(width, width), nn.ReLU(), nn.BatchNorm1d(width)),
        nn.Linear(width, 2 * antennas),
    )


def _unit_modulus(parts: Float[Tensor, "beams parts"]) -> Float[Tensor, "beams antennas 2"]:
    """Phase shifters' beams of unit norm, from their real parts followed by their imaginary."""
    real, imaginary = parts.chunk(2, 1)
    scale = ((real**2 + imaginary**2 + 1e-12) * real.shape[1]).rsqrt()
    return torch.stack([real * scale, imaginary * scale], 2)
