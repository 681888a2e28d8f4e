import re

import pytest

from densedet.cli import main
from densedet.data import read_image
from densedet.data.synthetic import write_shapes
from tests.densedet.data.files import coco, write_coco, write_image, write_json


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


def test_sound_data_gets_counts_round_trips_and_a_contact_sheet(tmp_path, capsys):
    folder = write_shapes(tmp_path / "shapes", 4, 1, size=96, max_objects=2)
    assert main(["check", str(folder)]) == 0
    report = capsys.readouterr().out
    assert re.search(r"train: .*\(COCO\)\n  4 images, \d objects, 4 classes\nval: ", report)
    ious = [float(iou) for iou in re.search(r"\nboundary +([\d. ]+)\n", report)[1].split()]
    assert ious[0] < 85 < ious[-1] <= 100
    assert report.endswith("Ready for training, with 0 warnings.\n")
    assert read_image("shapes_contact_sheet.jpg").std() > 20


def test_every_problem_is_listed_with_its_file_and_id(tmp_path, capsys):
    objects = [{"segmentation": [[1, 1, 2, 2]]}] * 25 + [{}]
    path = write_coco(tmp_path, names=["a.jpg", "b.jpg", "c.jpg"], objects=objects)
    (tmp_path / "b.jpg").write_bytes(b"")
    write_image(tmp_path / "c.jpg", (9, 9))
    assert main(["check", str(path), "--output", "sheets/a.png"]) == 2
    report, error = capsys.readouterr()
    assert all(f"{path}, annotation {number}\n" in report for number in range(1, 26))
    assert "b.jpg: not an image" in report
    assert "c.jpg: 40x30 in the labels, 9x9 in the file" in report
    assert error == "error: The data has 2 errors, listed above.\n"
    assert read_image("sheets/a.png").any()


def test_labels_without_images_are_still_counted_and_names_stay_text(tmp_path, capsys):
    box = {"segmentation": None, "bbox": [1, 1, 5, 5]}
    path = write_json(
        tmp_path / "labels.json", coco(classes=["1e3", "left_ear"], objects=[box] * 7)
    )
    assert main(["check", str(path)]) == 2
    report = capsys.readouterr().out
    assert re.search(r"\n1e3 +1 +7\nClasses without objects: left_ear\n", report)
    assert "will not be flipped" in report


def test_the_sheet_never_replaces_a_photo(tmp_path, capsys):
    path = write_coco(tmp_path)
    photo = (tmp_path / "a.jpg").read_bytes()
    for output in ("a.jpg", "labels.json"):
        assert main(["check", str(path), "--output", str(tmp_path / output)]) == 2
        assert "--output" in capsys.readouterr().err
    assert (tmp_path / "a.jpg").read_bytes() == photo
