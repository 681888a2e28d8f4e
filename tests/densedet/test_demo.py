from densedet import demo, get_config
from densedet.cli import main
from densedet.data.synthetic import write_shapes


def test_each_run_gets_a_new_folder_with_an_ap_and_pictures(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "get_config", lambda name: get_config(name, ["MODEL.WEIGHTS", ""]))
    monkeypatch.setattr(demo, "write_shapes", lambda folder: write_shapes(folder, 2, 1, size=64))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "output" / "demo").mkdir(parents=True)
    assert main(["demo", "--minutes", "0.005"]) == 0
    pictures = {path.name for path in (tmp_path / "output" / "demo-2" / "pictures").iterdir()}
    assert pictures == {"1_masks.jpg", "1_points.jpg"}
    assert "AP" in capsys.readouterr().out
