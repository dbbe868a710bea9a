import pytest

import chanforge


def test_the_demo_leaves_sets_from_which_its_figures_follow(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("chanforge.workflows.demo.AUGMENTED", 300)
    monkeypatch.setattr("chanforge.workflows.demo.TESTED", 80)
    monkeypatch.setattr("chanforge.mapping.site_grid._USUAL_CELLS", 100)
    result = cli("demo", "--steps", 5)
    assert result.status == 0

    folder = tmp_path / "chanforge-demo"
    measured, augmented, real, generated = (
        chanforge.load(folder / f"demo-{name}.npz")
        for name in ("measured", "augmented", "real", "generated")
    )
    assert (len(measured), len(augmented), augmented.synthetic.sum()) == (100, 300, 200)
    assert not set(measured.positions[:, 0]) & set(real.positions[:, 0])
    printed = next(line for line in result.out.splitlines() if line.startswith("peak_exact"))
    expected = chanforge.evaluate(generated, real).figures["peak_exact"]
    assert float(printed.split()[1]) == pytest.approx(expected, abs=0.001)
    assert (folder / "channels.png").read_bytes().startswith(b"\x89PNG")
    page = (folder / "report.html").read_text("utf-8")
    assert "chanforge demo --seed 0 --steps 5" in page
    assert "Map of the site" in page


def test_a_file_in_the_folders_place_is_left_alone(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    result = cli("demo", "--out", tmp_path / "notes")
    assert result.status == 2
    assert "can't be made a folder" in result.err
    assert (tmp_path / "notes").read_text() == "mine"
