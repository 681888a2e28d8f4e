import csv
import json
import os
import signal
from pathlib import Path

import cv2
import pycocotools.mask as mask_util
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import ExifTags, Image

import densedet
from densedet.cli import main
from densedet.evaluation.labels import Labels
from densedet.prediction.naming import output_stems
from densedet.prediction.sources import video_timing
from densedet.prediction.writers import TableWriter
from tests.densedet.inference.models import IDS, NAMES, photo, save_model


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(checkpoint, out):
    return lambda *words: main(["predict", str(checkpoint), "--output", str(out), *map(str, words)])


def results_in(folder):
    return json.loads((folder / "predictions.json").read_text())


def rows_in(folder):
    return list(csv.DictReader((folder / "objects.csv").read_text("utf-8").splitlines()))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_folder_gives_results_a_table_and_pictures(predict, predictor, photos, out):
    assert predict(photos) == 0
    assert contents(out / "pictures").keys() == {"a2.jpg", "a10.jpg"}
    expected = predictor(photos)
    assert results_in(out) == [
        found | {"file_name": str(result.path)}
        for number, result in enumerate(expected, 1)
        for found in result.to_coco(number)
    ]
    row, first = rows_in(out)[0], results_in(out)[0]
    assert (row["file"], row["image_id"]) == (first["file_name"], "1")
    assert [float(row[k]) for k in ("x", "y", "width", "height")] == pytest.approx(
        first["bbox"], abs=0.01
    )
    assert int(row["area"]) == expected[0].instances.pred_masks[0].sum()


def test_names_stay_text_in_the_table(predict, photos, out, monkeypatch):
    monkeypatch.chdir(photos)
    Path("a2.png").rename('@a,"b".png')
    assert predict('@a,"b".png', "--no-pictures", "--opts", "TEST.DETECTIONS_PER_IMAGE", 300) == 0
    assert {row["file"] for row in rows_in(out)} == {'\'@a,"b".png'}
    assert {row["class"] for row in rows_in(out)} == {"'=1+1", "café", "007"}
    assert contents(out).keys() == {"predictions.json", "objects.csv"}


def test_files_named_by_numbers_keep_them_as_ids(predict, photos, out):
    for name, number in [("a2.png", "000139"), ("a10.PNG", "000007")]:
        (photos / name).rename(photos / f"{number}.png")
    predict(photos)
    assert {result["image_id"] for result in results_in(out)} == {7, 139}


def test_unreadable_files_are_reported_and_the_rest_are_done(predict, photos, out, capfd):
    (photos / "a3.png").write_bytes((photos / "a2.png").read_bytes()[:500])
    (photos / "a4.mp4").write_text("no video")
    assert predict(photos, photos / "gone.jpg") == 1
    errors = capfd.readouterr().err
    assert all(name in errors for name in ("a3.png", "a4.mp4", "gone.jpg"))
    assert contents(out / "pictures").keys() == {"a2.jpg", "a10.jpg"}


def test_inputs_with_one_name_get_different_outputs():
    names = ["/d/a/x.jpg", "/d/b/x.jpg", "/d/b/x.png", "/d/b/X.png", "/d/b/x.jpg.jpg"]
    stems = list(output_stems([Path(name) for name in names]).values())
    assert stems[:3] == ["a/x", "b/x.jpg", "b/x.png"]
    assert len({stem.lower() for stem in stems}) == len(names)


def test_inputs_are_never_overwritten(predict, photos, out, capsys):
    out.mkdir()
    photos.rename(out / "pictures")
    before = contents(out)
    assert predict(out / "pictures", "--overwrite") == predict(out, "--overwrite") == 2
    assert "lies where results go" in capsys.readouterr().err
    assert contents(out) == before


def test_a_second_run_must_ask_to_overwrite_and_skips_the_firsts_pictures(predict, photos, out):
    assert predict(photos.parent) == 0
    before = contents(out)
    assert predict(photos.parent) == 2
    assert predict(photos.parent, "--overwrite") == 0
    assert contents(out) == before


def test_exported_labels_are_never_overwritten(predict, photos, capsys):
    assert predict(photos, "--export", "labelme") == 0
    assert predict(photos, "--export", "labelme", "--overwrite") == 2
    assert "corrected labels" in capsys.readouterr().err


def test_a_video_gives_a_video(predict, video, out):
    assert predict(video.rename(video.with_name("é: 100%d.avi"))) == 0
    assert video_timing(out / "pictures" / "é: 100%d.mp4") == (12, 10)
    assert {(o["image_id"], o["frame"]) for o in results_in(out)} == {(i + 1, i) for i in range(12)}


def test_a_video_that_breaks_off_is_reported(predict, video, out, capsys):
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert predict(video) == 1
    assert "breaks off" in capsys.readouterr().err
    assert results_in(out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_it_has_done(predict, video, out, monkeypatch, number):
    add = TableWriter.add

    def interrupt_the_third(writer, item):
        # Being valid at this moment is also what survives kill -9.
        assert results_in(out)[-1]["image_id"] == item.image_id
        if item.image_id == 3:
            os.kill(os.getpid(), number)
        add(writer, item)

    monkeypatch.setattr(TableWriter, "add", interrupt_the_third)
    assert predict(video, "--export", "coco") == 128 + number
    assert results_in(out)[-1]["image_id"] == int(rows_in(out)[-1]["image_id"]) == 3
    assert video_timing(out / "pictures" / "clip.mp4")[0] == 3
    assert len(json.loads((out / "coco" / "annotations.json").read_text())["images"]) == 3


@pytest.mark.parametrize("kind", ["labelme", "coco"])
def test_an_export_reads_back_to_the_same_masks(kind, photos, out, tmp_path):
    (photos / "more").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(photo()).save(photos / "more" / "a2.jpg", exif=exif)
    cv2.imwrite(str(photos / "a2.tif"), photo(seed=5))
    # An untrained Mask R-CNN's masks are full of holes and specks.
    path = save_model(tmp_path / "model.pth", "mask_rcnn")
    assert main(["predict", str(path), str(photos), "--output", str(out), "--export", kind]) == 0

    densedet.register_dataset("exported", out / kind)
    names, read = MetadataCatalog.get("exported").thing_classes, []
    for record in DatasetCatalog.get("exported"):
        labels = Labels.from_record(record, (record["height"], record["width"]))
        read += [(names[i], m["counts"]) for i, m in zip(labels.classes, labels.masks, strict=True)]
    predicted = [
        (NAMES[IDS.index(o["category_id"])], o["segmentation"]["counts"].encode())
        for o in results_in(out)
        if mask_util.area(o["segmentation"])
    ]
    assert len(predicted) > 20
    assert sorted(read) == sorted(predicted)


@pytest.mark.parametrize("kind", ["labelme", "coco"])
def test_a_model_without_masks_exports_boxes(kind, photos, out, tmp_path):
    command = [
        "predict",
        str(save_model(tmp_path / "model.pth", "faster_rcnn")),
        str(photos / "a2.png"),
    ]
    assert main([*command, "--output", str(out), "--points"]) == 2
    assert main([*command, "--output", str(out), "--export", kind, "--augment"]) == 0
    densedet.register_dataset("exported", out / kind)
    (record,) = DatasetCatalog.get("exported")
    for label, result in zip(record["annotations"], results_in(out), strict=True):
        assert "segmentation" not in label
        assert label["bbox"] == pytest.approx(result["bbox"], abs=1e-3)
