import numpy as np
import pytest

from chanforge import InputError, ris
from chanforge.ris.model import METHODS
from chanforge.storage.model_file import State, write_model


def error(model, cases, **options):
    return ris.nmse_db(model.estimate(cases.without_channels(), **options).channels, cases.channels)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_gives_the_same_estimate_at_any_scale(method, fitted, simulate, tmp_path):
    cases, model = simulate(6, snr=0), fitted(method)
    model.save(tmp_path / "model.safetensors")
    # Powers of two change no rounding, so even the chains take the same path.
    scale = 2.0 ** np.array([-70, -20, 0, 0, 10, 70])
    by_case = scale[:, None, None, None]
    scaled = ris.Cases(None, cases.observed * by_case, cases.mask, cases.noise_variance * scale**2)
    again = ris.load_model(tmp_path / "model.safetensors").estimate(scaled).channels
    np.testing.assert_allclose(again / by_case, model.estimate(cases).channels, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_clean_observations_come_back_and_silence_stays_silent(method, fitted, simulate):
    cases = simulate(8, snr=np.inf, mask_ratio=0)
    assert error(fitted(method), cases) < -33
    silent = ris.Cases(None, 0 * cases.observed, cases.mask, 0)
    assert not fitted(method).estimate(silent).channels.any()


def test_lmmse_and_zero_fill_reach_their_reference_figures():
    training, truth = ris.simulate(600, seed=1), ris.simulate(300).channels
    for method, references in (("lmmse", (-2.6, -6.7, -8.8)), ("zero-fill", (0.8, -5.3, -6.9))):
        model = ris.fit(training, method)
        errors = [error(model, ris.observe(truth, snr=snr)) for snr in (0, 10, 20)]
        assert errors == pytest.approx(references, abs=0.4)


@pytest.mark.parametrize(
    ("snr", "pattern", "lead"), [(-5, "random", 0.5), (10, "block", 1), (20, "regular", 3)]
)
def test_the_default_beats_lmmse(snr, pattern, lead, fitted, simulate):
    cases = simulate(60, snr=snr, mask_pattern=pattern)
    assert error(fitted("bayes"), cases) < error(fitted("lmmse"), cases) - lead


def test_the_networks_learn_and_the_diffusion_model_leads(fitted, simulate):
    cases = simulate(200, snr=0)
    cdm, lstm, cgan, lmmse = (error(fitted(m), cases) for m in ("cdm", "lstm", "cgan", "lmmse"))
    assert cdm < min(lstm, cgan) <= max(lstm, cgan) < lmmse


@pytest.mark.parametrize("method", ["bayes", "lmmse"])
def test_the_expected_error_foretells_the_real_one(method, fitted, simulate):
    cases = simulate(150, snr=5)
    estimate = fitted(method).estimate(cases)
    pairs = zip(estimate.channels[:, None], cases.channels[:, None], strict=True)
    real = np.array([10 ** (ris.nmse_db(*pair) / 10) for pair in pairs])
    assert estimate.expected_nmse.mean() == pytest.approx(real.mean(), rel=0.2)
    assert np.corrcoef(estimate.expected_nmse, real)[0, 1] > 0.5


@pytest.mark.parametrize("method", ["bayes", "cdm", "lmmse"])
def test_pilots_help(method, fitted, simulate):
    cases = simulate(20, snr=15, mask_ratio=0.4, pilots=12)
    assert error(fitted(method), cases) < error(fitted(method), cases.without_pilots()) - 1.5


@pytest.mark.parametrize("method", ["bayes", "cdm", "lmmse"])
def test_a_sample_has_about_twice_the_error_of_the_mean(method, fitted, simulate):
    cases = simulate(60, snr=5)
    estimate = fitted(method).estimate(cases, samples=2)
    mean, one, other = (
        ris.nmse_db(channels, cases.channels)
        for channels in (estimate.channels, *estimate.samples.swapaxes(0, 1))
    )
    assert one != other
    assert [one - mean, other - mean] == pytest.approx([3, 3], abs=1.2)


def test_the_papers_sampler_agrees_with_the_few_step_one(fitted, simulate):
    cases = simulate(12, snr=5)
    paper, few = (
        ris.nmse_db(
            fitted("cdm").estimate(cases, samples=1, sampler=s).samples[:, 0], cases.channels
        )
        for s in ("paper", "few-step")
    )
    assert paper == pytest.approx(few, abs=1)


def test_guidance_mixes_the_conditional_and_unconditional_predictions(fitted, simulate):
    cases = simulate(5)
    none, some, full = (fitted("cdm").estimate(cases, guidance=g).channels for g in (0, 0.7, 1))
    np.testing.assert_allclose(some, 0.7 * full + 0.3 * none, atol=1e-4)
    assert ris.nmse_db(none, cases.channels) == pytest.approx(0, abs=0.2)


def test_partial_observations_from_several_files_teach_nearly_as_much(
    fitted, simulate, monkeypatch
):
    monkeypatch.setattr(METHODS["bayes"], "steps", 15)
    files = [simulate(200, snr=20, seed=seed).without_channels() for seed in (2, 3)]
    cases = simulate(100)
    assert error(ris.fit(files), cases) < error(fitted("bayes"), cases) + 1
    assert error(ris.fit(files, "lmmse"), cases) < error(fitted("lmmse"), cases) + 0.1
    assert error(ris.fit(files, "cdm", steps=50), cases) < error(fitted("lmmse"), cases)


@pytest.mark.parametrize(
    "system", [{"k_factor": 3}, {"m2": "2x4", "spacing": 0.35, "antenna_correlation": 0.9}]
)
def test_the_default_learns_other_statistics(system, simulate):
    training, cases = simulate(300, seed=1, **system), simulate(60, **system)
    assert error(ris.fit(training, steps=40), cases) < error(ris.fit(training, "lmmse"), cases)


def test_the_default_falls_back_on_lmmse_where_channels_are_no_cascade(simulate):
    def summed(count, seed):
        return sum(simulate(count, seed=seed + part).channels for part in range(6))

    training, cases = ris.Cases(summed(300, 10)), ris.observe(summed(60, 20), snr=15)
    linear = error(ris.fit(training, "lmmse"), cases)
    assert error(ris.fit(training, steps=20), cases) < linear + 0.05


def test_independent_elements_are_not_made_up(simulate):
    model = ris.fit(simulate(300, spacing=0.5, seed=1), steps=20)
    cases = simulate(100, spacing=0.5, snr=20, mask_ratio=0.5)
    assert error(model, cases) == pytest.approx(10 * np.log10(0.5), abs=0.3)


def test_a_model_in_the_format_of_release_0_1_gives_the_same_estimates(fitted, simulate, tmp_path):
    model, cases, path = fitted("bayes"), simulate(6), tmp_path / "old.safetensors"
    state = model.estimator.state()
    old = State(
        {k: state.settings[k] for k in ("trust", "station", "between", "user")}, state.arrays
    )
    parts = {"moments": model.estimator.moments.state(), "estimator": old}
    settings = {"ris_method": "bayes", "shape": model.shape, "correlated": True}
    write_model(path, State(settings).with_parts(**parts))
    again = ris.load_model(path).estimate(cases).channels
    np.testing.assert_allclose(again, model.estimate(cases).channels, atol=1e-5)


@pytest.mark.usefixtures("short_chains")
def test_the_smallest_system_works():
    sizes = {"antennas": 1, "m1": 1, "m2": 2, "mask_ratio": 0.5}
    for method in METHODS:
        model = ris.fit(ris.simulate(10, **sizes), method, steps=1)
        assert np.isfinite(model.estimate(ris.simulate(1, pilots=1, **sizes)).channels).all()


def test_unsound_requests_are_refused(fitted, simulate):
    cases = simulate(30)
    blind = ris.Cases(None, cases.observed, np.arange(8) != 2, 0.1)
    for request, message in (
        (lambda: ris.fit(cases, "magic"), "Choose from: bayes"),
        (lambda: ris.fit(cases[:4]), "at least 10"),
        (lambda: ris.fit(blind), r"\[2\] of RIS₂ .* hidden in every case"),
        (lambda: ris.fit([cases, simulate(30, m1=5)]), "Pool files of one system"),
        (lambda: fitted("lmmse").estimate(simulate(3, m2=9)), "M2 = 9.*M2 = 8"),
        (lambda: fitted("lmmse").estimate(ris.Cases(cases.channels)), "no observations"),
        (lambda: fitted("lmmse").estimate(cases, guidance=0.5), "belong to 'cdm'"),
        (lambda: fitted("zero-fill").estimate(cases, samples=1), "draws no samples"),
        (lambda: fitted("cdm").estimate(cases, sampler="fast"), "few-step, paper"),
    ):
        with pytest.raises(InputError, match=message):
            request()
