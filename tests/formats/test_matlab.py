"""Files that MATLAB itself wrote, from SciPy's test data."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io

from chanforge.formats.containers import open_variables

SAMPLES = Path(scipy.io.matlab.__file__).parent / "tests/data"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="this SciPy has no test data")


def test_every_array_equals_scipys_reading():
    compared = 0
    for path in [*SAMPLES.glob("test*_[567].*.mat"), *SAMPLES.glob("*_endian.mat")]:
        if "hdf5" in path.name:
            continue
        theirs = scipy.io.loadmat(path)
        with open_variables(path) as variables:
            arrays = {v.name: v.read() for v in variables if v.name in theirs and not v.problem}
        for name, values in arrays.items():
            if theirs[name].dtype.kind in "biufc":
                assert values.shape == theirs[name].shape
                np.testing.assert_array_equal(values, theirs[name])
                compared += 1
    assert compared > 25


def test_version_7_3_has_matlabs_axes():
    with open_variables(SAMPLES / "testhdf5_7.4_GLNX86.mat") as (variable,):
        values = variable.read()
    np.testing.assert_allclose(values, [np.arange(9) * np.pi / 4], strict=True)
