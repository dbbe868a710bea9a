import os
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of reference sites; tests that ask for it are skipped where it isn't named."""
    if "CHANFORGE_SHARED" not in os.environ:
        pytest.skip("set CHANFORGE_SHARED to the folder of reference material")
    return Path(os.environ["CHANFORGE_SHARED"])


@pytest.fixture
def cli(capsys):
    """Run `chanforge ARGUMENTS` in this process; the result has `status`, `out` and `err`."""
    from chanforge.cli.main import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each kind of device in turn; CUDA is skipped where there is none."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param
