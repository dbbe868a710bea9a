"""`Imaging` as products of real matrices, which ONNX can run."""

import math

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

from chanforge.radio.beamspace import to_beamspace
from chanforge.tasks.compression.imaging import Imaging
from chanforge.tasks.real_pairs import unflattened


class RealImaging:
    """Channels (users, rx, tx, *subcarriers, 2) to planes (users, 2, rows, columns), and back."""

    def __init__(self, imaging: Imaging) -> None:
        self._imaging, view = imaging, imaging.view
        taps = np.fft.fftshift(np.fft.ifft(np.eye(imaging.tones), norm="ortho"), -1)
        user, bs = (_beams(shape) for shape in (view.user_shape, view.bs_shape))
        # One for each axis of a channel. All are unitary.
        matrices = (bs, user, taps) if view.uplink else (user, bs, taps)
        self._forward = [_as_real(matrix) for matrix in matrices]
        self._window = torch.from_numpy(imaging.window)
        inverses = [matrix.conj().T for matrix in matrices]
        self._backward = [_as_real(m) for m in (*inverses[:2], inverses[2][imaging.window])]

    def planes(self, channels: Tensor) -> Tensor:
        imaging = self._imaging
        channels = channels.reshape(-1, *imaging.channel_shape[:2], imaging.tones, 2)
        # Squares of raw gains can underflow.
        taps = _along_each_axis(_over(channels, channels.abs()), self._forward)
        kept = _over(taps, taps.square().sum(4, keepdim=True).sqrt())[:, :, :, self._window]
        order = (0, 4, 2, 3, 1) if imaging.view.uplink else (0, 4, 1, 3, 2)
        return kept.permute(order).flatten(2, 3)

    def channels(self, planes: Tensor) -> Tensor:
        kept = unflattened(planes, 2, (-1, len(self._imaging.window)))
        order = (0, 4, 2, 3, 1) if self._imaging.view.uplink else (0, 2, 4, 3, 1)
        channels = _along_each_axis(kept.permute(order), self._backward)
        return channels.reshape(-1, *self._imaging.channel_shape, 2)


def _beams(shape: tuple[int, ...]) -> Complex[np.ndarray, "antennas antennas"]:
    return to_beamspace(np.eye(math.prod(shape), dtype=complex)[:, None], (1,), shape)[:, 0]


def _as_real(matrix: Complex[np.ndarray, "inputs outputs"]) -> Float[Tensor, "_ _"]:
    """What multiplies rows of interleaved real and imaginary parts as `matrix` does."""
    turned = np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, 1], [-1, 0]])
    return torch.tensor(turned, dtype=torch.float32)


def _along_each_axis(values: Tensor, matrices: list[Tensor]) -> Tensor:
    for matrix in matrices:
        values = unflattened(values.permute(0, 2, 3, 1, 4).flatten(3) @ matrix, 3, (-1, 2))
    return values


def _over(values: Tensor, magnitudes: Tensor) -> Tensor:
    peaks = magnitudes.amax((1, 2, 3, 4), keepdim=True)
    return values / torch.where(peaks > 0, peaks, 1)
