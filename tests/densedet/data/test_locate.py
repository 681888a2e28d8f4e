import shutil
import unicodedata

import pytest

from densedet.errors import UserError
from tests.densedet.data.files import coco, load, write_image, write_json


@pytest.mark.parametrize(
    ("labels", "stated", "actual"),
    [
        ("x.json", "a.jpg", "a.jpg"),
        ("x.json", "a.jpg", "images/a.jpg"),
        ("x.json", "..\\..\\media\\upload\\3\\a.jpg", "images/a.jpg"),
        ("x.json", "/home/someone/photos/a.jpg", "a.jpg"),
        ("x.json", "/data/upload/1/a%20b.jpg", "images/a b.jpg"),
        ("x.json", "batch_1/a.jpg", "batch_1/a.jpg"),
        ("x.json", "a.jpg", "data/rgb/a.jpg"),
        ("x.json", "a.jpg", "A.JPG"),
        ("x.json", "é.jpg", unicodedata.normalize("NFD", "é.jpg")),
        ("export/x.json", "a.jpg", "a.jpg"),
        ("export/x.json", "../photos/a.jpg", "photos/a.jpg"),
        ("annotations/x.json", "a.jpg", "photos/a.jpg"),
        ("annotations/instances_default.json", "a.jpg", "images/default/a.jpg"),
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg"),
        ("annotations/instances_Validation.json", "a.jpg", "images/Validation/a.jpg"),
        ("labels/val/x.json", "a.jpg", "images/val/a.jpg"),
    ],
)
def test_images_are_found_where_tools_put_them(tmp_path, labels, stated, actual):
    image = write_image(tmp_path / actual)
    (record,) = load(write_json(tmp_path / labels, coco([stated])))
    assert image.samefile(record["file_name"])


@pytest.mark.parametrize(
    "rivals", [("a.jpg", "images/a.jpg"), ("images/1/a.jpg", "images/2/a.jpg")]
)
def test_two_files_that_fit_equally_well_are_an_error_unless_they_are_copies(tmp_path, rivals):
    first, second = (write_image(tmp_path / name) for name in rivals)
    path = write_json(tmp_path / "x.json", coco(["upload/a.jpg"]))
    with pytest.raises(UserError, match=f"{first} or {second}"):
        load(path)
    shutil.copy(first, second)
    assert len(load(path)) == 1


@pytest.mark.parametrize(
    ("labels", "folder", "stated", "elsewhere"),
    [
        ("annotations/val.json", "val", "", "train"),
        ("x.json", "batch_1", "batch_1/", "batch_2"),
        ("train_cats/x.json", "train_cats", "", "train_dogs"),
    ],
)
def test_a_namesake_elsewhere_does_not_stand_in(tmp_path, labels, folder, stated, elsewhere):
    write_image(tmp_path / folder / "1.jpg")
    write_image(tmp_path / elsewhere / "2.jpg")
    path = write_json(tmp_path / labels, coco([f"{stated}1.jpg", f"{stated}2.jpg"]))
    with pytest.raises(UserError, match=rf"Missing images: 1\n  {stated}2.jpg"):
        load(path)


def test_two_images_never_share_a_file(tmp_path):
    write_image(tmp_path / "a.jpg")
    with pytest.raises(UserError, match=r"x/a\.jpg and y/a\.jpg are both"):
        load(write_json(tmp_path / "x.json", coco(["x/a.jpg", "y/a.jpg"])))
