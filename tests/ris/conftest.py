import pytest

from chanforge import ris
from chanforge.ris import bayes, diffuse

SMALL = {"m1": 6, "m2": 8, "antennas": 3}


@pytest.fixture(scope="session")
def simulate():
    """`ris.simulate` for a system that is small enough to fit in a second."""
    return lambda count, **options: ris.simulate(count, **(SMALL | options))


@pytest.fixture(scope="module", autouse=True)
def few_trials():
    """The search for paths in held-out diffuse cases is most of a small fit's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bayes, "_MOST_TRIALS", 24)
        yield


@pytest.fixture
def short_chains(monkeypatch):
    """For tests of everything around the default estimator, and not of its accuracy."""
    monkeypatch.setattr(diffuse, "_THOROUGH", diffuse.Schedule(1, (4.0,), 4, 2, 4))
    monkeypatch.setattr(bayes, "_MOST_TRIALS", 4)


@pytest.fixture(scope="session")
def fitted(simulate):
    """Each method's model of the small system, fitted on first use."""
    models = {}

    def model(method):
        if method not in models:
            steps = {"bayes": 40, "cdm": 120}.get(method, 50)
            models[method] = ris.fit(simulate(400, seed=1), method, steps=steps)
        return models[method]

    return model
