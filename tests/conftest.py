import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of reference sites; tests that ask for it are skipped where it isn't named."""
    if "CHANFORGE_SHARED" not in os.environ:
        pytest.skip("set CHANFORGE_SHARED to the folder of reference material")
    return Path(os.environ["CHANFORGE_SHARED"])
