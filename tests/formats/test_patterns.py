"""Tables of an element's gain."""

import numpy as np
import pytest

from chanforge import InputError
from chanforge.formats.patterns import as_pattern
from chanforge.radio.patterns import Pattern

SECTOR = Pattern.tr38901().gains_db
AZIMUTHS, ELEVATIONS = (a.ravel() for a in np.meshgrid(range(-180, 181, 5), range(-90, 91, 5)))
GAINS = SECTOR[90 - ELEVATIONS, AZIMUTHS + 180]
CUTS = (AZIMUTHS == 0) | (ELEVATIONS == 0)


def read(tmp_path, header, *columns):
    np.savetxt(
        tmp_path / "p.csv", np.column_stack(columns), "%.6g", ",", header=header, comments=""
    )
    return as_pattern(tmp_path / "p.csv").gains_db


@pytest.mark.parametrize(
    "table",
    [
        ("azimuth,elevation,gain_db", AZIMUTHS, ELEVATIONS, GAINS),
        ("Theta [deg],Phi [deg],Gain (dBi)", 90 - ELEVATIONS, AZIMUTHS % 360, GAINS),
        ("el_rad,az_rad,gain_linear", *np.radians([ELEVATIONS, AZIMUTHS]), 10 ** (GAINS / 10)),
        ("azimuth,elevation,gain", AZIMUTHS[CUTS], ELEVATIONS[CUTS], GAINS[CUTS]),
    ],
    ids=["grid", "solver", "radians", "cuts"],
)
def test_a_table_of_the_sector_element_is_that_element(tmp_path, table):
    errors = np.abs(read(tmp_path, *table) - SECTOR)
    assert errors[SECTOR > -18].max() < 0.05
    assert errors.max() < 1


def test_left_is_not_right_nor_up_down(tmp_path):
    gains = read(
        tmp_path,
        "az,el,gain_db",
        AZIMUTHS,
        ELEVATIONS,
        -abs(AZIMUTHS - 20) / 9 * (abs(AZIMUTHS) < 170)
        - abs(ELEVATIONS + 10)
        - 1 * (abs(AZIMUTHS) >= 170),
    )
    assert np.unravel_index(gains.argmax(), gains.shape) == (100, 200)
    cut = read(tmp_path, "azimuth,gain_db", [0, 90, 180, 270], [0, -3, -20, -9])
    assert cut[[0, 90], 270].tolist() == [-3, -3]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (("a,b,c", AZIMUTHS, ELEVATIONS, GAINS), "starts with the line"),
        (("azimuth,elevation,gain", AZIMUTHS, ELEVATIONS, GAINS + 30), "gain_db or gain_linear"),
        (("azimuth,gain_db", np.linspace(-3, 3, 9), np.zeros(9)), "azimuth_rad"),
        (("azimuth,elevation,gain_db", AZIMUTHS, 90 - ELEVATIONS, GAINS), "line 2: elevations"),
        (("azimuth,elevation,gain_db", AZIMUTHS, ELEVATIONS, ELEVATIONS / 9), "along z"),
        (("azimuth,gain_db", AZIMUTHS, GAINS), "above too"),
        (("az,el,gain_db", AZIMUTHS[99:], ELEVATIONS[99:], GAINS[99:]), "pairs of azimuth"),
        (("azimuth,gain_db", [0, 90, 180, 270], [0, np.nan, 0, 0]), "line 3: the gain is missing"),
    ],
)
def test_a_table_that_could_mislead_is_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *table)
