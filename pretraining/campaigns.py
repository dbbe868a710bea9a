"""What a fit would see of a site: some users, through some rig, with that rig's errors."""

import math
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Int

from chanforge.site.multipath.campaign import DRAWN_PATHS, Campaign, Resolution
from pretraining.rays import Rays, angles_of, log_uniform

_FEWEST_HEARD = 8


def measured_and_held_out(
    rays: Rays, held_out: int, rng: np.random.Generator
) -> tuple[Campaign, Campaign] | None:
    """None if too few of the measured users hear the station."""
    measured, others = _layout(rays.offsets, held_out, rng)
    resolution = _rig(rng)
    rays = _disguised(rays.of(np.concatenate([measured, others])), rng)
    campaign = _extracted(rays, resolution, rng)
    if rng.random() < 0.05:
        campaign = _rician(campaign, rng)
    if not resolution.posed:
        campaign = _unposed(campaign, rng)
    elif rng.random() < 0.12:
        errors = rng.normal(0, 0.03 * rng.random() * campaign.spacing_m, (len(campaign), 3))
        errors[:, 2] *= rng.integers(2)
        errors[len(measured) :] = 0
        campaign = replace(campaign, offsets=campaign.offsets + 4 * _tensor(errors))
    known = campaign[: len(measured)]
    return (known, campaign[len(measured) :]) if known.heard.sum() >= _FEWEST_HEARD else None


def _layout(
    offsets: np.ndarray, held_out: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " measured"], Int[np.ndarray, " others"]]:
    """Users all over the site, in a part of it, or along a few tracks. The others are anywhere."""
    order = rng.permutation(len(offsets))
    others, pool = order[:held_out], order[held_out:]
    count = int(log_uniform(rng, 12, 40) if rng.random() < 0.12 else log_uniform(rng, 35, 400))
    ground, kind = offsets[pool, 0] + 1j * offsets[pool, 1], rng.random()
    if kind < 0.07:
        pool = pool[abs(ground) < np.quantile(abs(ground), rng.uniform(0.25, 0.7))]
    elif kind < 0.12:
        pool = pool[np.argsort(abs(ground - ground[0]))[: len(pool) // 2]]
    elif kind < 0.2:
        tracks = rng.integers(1, 6)
        ways = np.exp(2j * np.pi * rng.random(tracks))
        aside = abs(((ground[:, None] - ground[:tracks]) * ways).imag).min(1)
        pool = pool[np.argsort(aside)[: rng.integers(15, 30) * tracks]]
    return rng.permutation(pool)[:count], others


def _rig(rng: np.random.Generator) -> Resolution:
    array, user = rng.random(2)
    columns = rng.choice([4, 8, 8, 8, 16]) if array < 0.6 else int(log_uniform(rng, 3, 128))
    rows = rng.choice([2, 2, 4, 4, 4, 8]) if array < 0.6 else 1
    if array > 0.96:
        columns, rows = 1, rng.choice([1, 8])
    return Resolution(
        azimuth_rad=2 / columns if columns > 1 else math.inf,
        elevation_rad=2 / rows if rows > 1 else math.inf,
        length_m=log_uniform(rng, 2, 40) if rng.random() < 0.72 else math.inf,
        arrival_rad=2 / rng.choice([2, 2, 4]) if user < 0.45 else math.inf,
        arrival_axis_rad=rng.uniform(0, np.pi),
        arrivals=bool(user < 0.72),
        posed=bool(rng.random() < 0.91 and columns * rows > 1),
        flight=bool(rng.random() < 0.3),
        metres=True,
    )


def _disguised(rays: Rays, rng: np.random.Generator) -> Rays:
    """Mirrored or not, at another size, through some element, and above some noise floor."""
    side, size = rng.choice([-1, 1]), log_uniform(rng, 0.75, 1.33)
    if rng.random() < 0.1:
        size *= log_uniform(rng, 0.15, 3)
    powers = abs(rays.amplitudes).astype(float) ** 2
    levels = powers.sum(1) * (rays.offsets**2).sum(1)
    floor = np.quantile(levels, 0.9) / np.median((rays.offsets**2).sum(1))
    floor *= 10 ** (-rng.uniform(2.5, 7.5))
    audible = (powers.sum(1, keepdims=True) > floor) & (
        powers > powers.max(1, keepdims=True) * 10 ** (-rng.uniform(2.4, 4))
    )
    amplitudes = rays.amplitudes * audible
    if rng.random() < 0.65 and (rays.offsets[:, 0] > 0).mean() > 0.9:
        off_boresight = np.angle(np.exp(1j * rays.departures)) + rng.normal(0, [0.1, 0.05])
        widths = np.radians([rng.uniform(55, 90), 65 if rng.random() < 0.8 else 25])
        amplitudes = amplitudes * 10 ** (
            -np.minimum(12 * ((off_boresight / widths) ** 2).sum(2), 30) / 20
        )
    departures, arrivals = (angles * [side, 1] for angles in (rays.departures, rays.arrivals))
    return Rays(
        rays.offsets * [size, side * size, size],
        amplitudes,
        size * rays.lengths,
        departures,
        arrivals,
    )


def _extracted(rays: Rays, resolution: Resolution, rng: np.random.Generator) -> Campaign:
    """Rays that the rig can't separate become one path, and what it can't see is assumed."""
    distances = np.linalg.norm(rays.offsets, axis=1, keepdims=True)
    first = np.where(rays.amplitudes != 0, rays.lengths, 1e9).min(1, keepdims=True)
    excess = (rays.lengths - (distances if resolution.flight else first)).clip(0)
    azimuth, elevation = np.moveaxis(rays.departures, 2, 0)
    user_beam = (
        resolution.arrival_rad if resolution.seen[3] else 0.7 if resolution.arrivals else np.inf
    )
    widths = np.array(
        [resolution.azimuth_rad, resolution.elevation_rad, resolution.length_m, user_beam]
    )
    # What the arrays and the band measure.
    turned = rays.arrivals[..., 0] - resolution.arrival_axis_rad
    seen = [np.sin(azimuth) * np.cos(elevation), np.sin(elevation), excess, np.cos(turned)]
    sizes, points, leaders = _merged(
        rays.amplitudes, np.stack(seen, 2), widths * rng.uniform(0.1, 0.5)
    )

    users, totals = np.arange(len(sizes))[:, None], (sizes**2).sum(1, keepdims=True)
    shares = sizes**2 / np.where(totals > 0, totals, 1)
    blur = (log_uniform(rng, 5e-4, 0.02) / np.sqrt(shares + 1e-9)).clip(max=0.25)[..., None]
    points += blur * np.where(np.isfinite(widths), widths, 0) * rng.standard_normal(points.shape)
    across, up, excess, along = np.moveaxis(points, 2, 0)

    straight = angles_of(rays.offsets)[:, None]
    excess = excess * bool(resolution.seen[2])
    rise = np.arcsin(rays.offsets[:, 2:] / (distances + excess.clip(0)))
    elevation = np.arcsin(up.clip(-1, 1)) if resolution.seen[1] else rise
    azimuth = np.arcsin((across / np.cos(elevation)).clip(-1, 1))
    azimuth = np.where(rays.offsets[:, :1] > 0, azimuth, np.pi - azimuth)
    azimuth = azimuth if resolution.seen[0] else straight[..., 0] + 0 * azimuth
    arrival = rays.arrivals[users, leaders, 0]
    if resolution.seen[3]:
        arrival = resolution.arrival_axis_rad + np.arccos(along.clip(-1, 1)) * rng.choice(
            [-1, 1], along.shape
        )
    else:
        arrival = rng.uniform(-np.pi, np.pi, arrival.shape)
    return Campaign(
        resolution,
        _tensor(rays.offsets),
        _tensor(
            10 * np.log10(totals[:, 0] + 1e-30) + rng.normal(0, 0.5 * rng.random(), len(totals))
        ),
        _tensor(shares),
        _tensor(np.stack([azimuth, elevation], 2)),
        _tensor(np.stack([arrival, -rise], 2)),
        _tensor(excess),
    )


def _merged(
    amplitudes: np.ndarray, points: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each path's size and point, strongest first, and the ray that leads it."""
    scaled = _tensor(points / reach)
    is_close = (
        torch.cdist(scaled, scaled, compute_mode="donot_use_mm_for_euclid_dist") < 1
    ).numpy()
    sizes = abs(amplitudes).astype(np.float32)
    leads = (is_close * sizes[:, None]).argmax(2)
    users = np.arange(len(points))[:, None]
    sums, moments = np.zeros(sizes.shape, complex), np.zeros(points.shape, complex)
    np.add.at(sums, (users, leads), amplitudes)
    np.add.at(moments, (users, leads), amplitudes[..., None] * (points - points[users, leads]))
    # Two rays that fade each other look like one that lies outside both.
    shifts = (moments / np.where(sums == 0, 1, sums)[..., None]).real
    limits = np.where(np.isfinite(reach), reach, 0)
    order = np.argsort(-abs(sums), axis=1)
    rays = amplitudes.shape[1]
    order = np.pad(order, ((0, 0), (0, max(0, DRAWN_PATHS + 1 - rays))))
    kept = abs(sums)[users, order] * (np.arange(max(rays, DRAWN_PATHS + 1)) < rays)
    # The network sees only the sum of the dense paths.
    kept[:, DRAWN_PATHS] = np.linalg.norm(kept[:, DRAWN_PATHS:], axis=1)
    order = order[:, : DRAWN_PATHS + 1]
    return kept[:, : DRAWN_PATHS + 1], (points + shifts.clip(-limits, limits))[users, order], order


def _rician(campaign: Campaign, rng: np.random.Generator) -> Campaign:
    """Rich scattering has a part of the power, and hides the weaker paths."""
    factors_db = rng.uniform(-3, 15) + log_uniform(rng, 0.2, 5) * rng.standard_normal(
        (len(campaign), 1)
    )
    field = _tensor(10 ** (-factors_db / 10))
    is_clear = campaign.shares[:, :DRAWN_PATHS] > field * log_uniform(rng, 0.01, 1)
    is_clear[:, 0] = True
    clear = campaign.shares[:, :DRAWN_PATHS] * is_clear
    shares = torch.cat([clear, 1 - clear.sum(1, keepdim=True) + field], 1) / (1 + field)
    return replace(campaign, shares=shares * campaign.heard[:, None])


def _unposed(campaign: Campaign, rng: np.random.Generator) -> Campaign:
    """Directions as if the array faced the users, whichever way it counts, or with no station."""
    offsets, turn = campaign.offsets, rng.normal(0, 0.4)
    if rng.random() < 0.4:
        offsets, turn = offsets - offsets.mean(0), rng.uniform(-np.pi, np.pi)
        offsets[:, 0] += 20 * offsets.norm(dim=1).max()
    departures = campaign.departures * _tensor(np.array([rng.choice([1, 1, -1]), 1]))
    return replace(
        campaign,
        resolution=replace(campaign.resolution, arrival_rad=math.inf),
        offsets=offsets,
        departures=departures + _tensor(np.array([turn, 0])),
    )


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)
