"""Sites with no map: clusters about the direct path, or scatterers and walls in the open."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from chanforge.simulation.fields import RandomFields
from pretraining.rays import Rays, angles_of, log_uniform

_USERS = 450
# Standard normal values of a shape for each user, which change over this many metres.
Field = Callable[[tuple[int, ...], float], np.ndarray]


def statistical_site(rng: np.random.Generator) -> Rays:
    reach = log_uniform(rng, 15, 500)
    offsets, floors = _users(reach, rng)

    def field(shape: tuple[int, ...], distance: float) -> np.ndarray:
        return RandomFields(shape, distance, rng)(offsets + 7 * distance * floors[:, None])

    kind = _clusters if rng.random() < 0.7 else _scatterers
    powers, lengths, departures, arrivals = kind(offsets, reach, field, rng)
    exponent = rng.normal(2.2, 0.2) if rng.random() < 0.7 else rng.uniform(1.6, 3.8)
    gains_db = -10 * exponent * np.log10(np.linalg.norm(offsets, axis=1))
    gains_db -= floors * rng.uniform(0, 30)
    if kind is _clusters or rng.random() < 0.3:
        gains_db += rng.uniform(1, 7) * field((), reach * log_uniform(rng, 0.03, 0.8))
    reached = np.ones(_USERS, bool)
    if rng.random() < 0.25:
        reached = ndtr(field((), reach * log_uniform(rng, 0.002, 3))) > rng.uniform(0.05, 0.5)
    amplitudes = np.sqrt(powers * (reached * 10 ** (gains_db / 10))[:, None])
    phases = np.exp(2j * np.pi * rng.random(powers.shape))
    return Rays(offsets, amplitudes * phases, lengths, departures, arrivals)


def _users(reach: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Offsets from the station, and the floor that each user is on."""
    half_angle = np.pi if rng.random() < 0.5 else rng.uniform(0.4, 1.2)
    ranges = reach * np.sqrt(rng.uniform(log_uniform(rng, 0.002, 0.3), 1, _USERS))
    ground = ranges * np.exp(1j * half_angle * rng.uniform(-1, 1, _USERS))
    floors = rng.integers(rng.integers(2, 5) if rng.random() < 0.12 else 1, size=_USERS)
    heights = 3 * floors + rng.choice([0, 0.8]) * rng.random(_USERS)
    mast = min(40, reach * log_uniform(rng, 0.02, 0.4))
    return np.column_stack([ground.real, ground.imag, heights - mast]), floors


def _clusters(
    offsets: Float[np.ndarray, "users 3"], reach: float, field: Field, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """As in 3GPP TR 38.901, section 7.5, with laws that differ from site to site."""
    clusters, rays = int(rng.integers(3, 20)), int(rng.integers(1, 4))
    large = field((8,), reach * log_uniform(rng, 0.03, 0.6))
    small = field((clusters, 6), reach * log_uniform(rng, 0.002, 0.3))
    blocked = large[:, 7] + np.linalg.norm(offsets, axis=1) / reach > ndtri(rng.random()) + 0.7
    blocked &= rng.random() < 0.4
    k_factor_db = rng.uniform(-3, 14) + rng.uniform(1, 6) * large[:, 0]

    lags = -np.log(ndtr(small[..., 4]).clip(1e-4))
    shares = np.exp(-rng.uniform(0.1, 1.5) * lags) * 10 ** (rng.uniform(0.1, 0.6) * small[..., 5])
    shares = (shares / shares.sum(1, keepdims=True) / rays).repeat(rays, 1)
    direct = 10 ** (k_factor_db / 10)
    powers = np.column_stack([direct * ~blocked, shares]) / (1 + direct[:, None])
    powers *= 10 ** (-rng.uniform(0, 2) * blocked[:, None])

    limits = ((0.04, 1.2), (0.01, 0.2), (0.3, 2.0), (0.05, 0.4), (0.05, 1.0))
    spreads = [log_uniform(rng, *each) for each in limits] * 10 ** (
        rng.uniform(0.05, 0.3) * large[:, 1:6]
    )
    # In many models the weaker clusters lie further out.
    outward = (shares.max(1, keepdims=True) / shares[:, ::rays]) ** rng.uniform(0, 0.15)
    turns = (spreads[:, None, :4] * small[..., :4] * outward[..., None]).repeat(rays, 1)
    turns += spreads[:, None, :4] * rng.uniform(0.05, 0.3) * rng.standard_normal(turns.shape[1:])
    turns = np.pad(turns, ((0, 0), (1, 0), (0, 0)))
    turns[..., 1::2] = turns[..., 1::2].clip(-0.6, 0.6)
    excess = np.pad((reach * spreads[:, 4:] * lags).repeat(rays, 1), ((0, 0), (1, 0)))
    departures, arrivals = (angles_of(way * offsets)[:, None] for way in (1, -1))
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True) + excess
    return powers, lengths, departures + turns[..., :2], arrivals + turns[..., 2:]


def _scatterers(
    offsets: Float[np.ndarray, "users 3"], reach: float, field: Field, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Points and endless walls, each of which may be hidden from a part of the site."""
    points, walls = rng.integers(0, 12) * rng.integers(2), rng.integers(0, 5)
    posts = offsets.mean(0) + reach * rng.normal(0, [0.7, 0.7, 0.03], (points, 3))
    normals = np.column_stack(
        [np.exp(2j * np.pi * rng.random((walls, 1))).view(float), np.zeros(walls)]
    )
    beyond = (offsets @ normals.T).max(0).clip(0) + reach * rng.uniform(0.02, 0.5, walls)
    images = offsets[:, None] + 2 * (beyond - offsets @ normals.T)[..., None] * normals
    outward = np.concatenate([offsets[:, None], images, posts + 0 * offsets[:, None]], 1)
    starts = np.concatenate([np.zeros((1, 3)), 2 * beyond[:, None] * normals, posts])
    inward = starts - offsets[:, None]
    lengths = np.linalg.norm(inward, axis=2) + np.append(
        np.zeros(1 + walls), np.linalg.norm(posts, axis=1)
    )

    losses_db = np.append(0, rng.uniform(3, 15) + rng.normal(0, 3, walls + points))
    hidden = field(losses_db.shape, reach * log_uniform(rng, 0.2, 4)) > rng.uniform(0, 3)
    powers = 10 ** (-losses_db / 10) * ~hidden * (lengths[:, :1] / lengths) ** 2
    return powers, lengths, angles_of(outward), angles_of(inward)
