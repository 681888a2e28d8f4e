import cv2
import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.structures import polygons_to_bitmask
from detectron2.utils.visualizer import Visualizer
from PIL import ExifTags, Image

import densedet
from densedet.errors import UserError
from tests.densedet.inference.models import IDS, NAMES, photo, save_model, tiny_model
from tests.dsfpn.models import TINY, as_opts


@pytest.mark.parametrize("kind", ["rpseg", "mask_rcnn"])
def test_results_are_default_predictors_and_the_stock_visualizer_names_them(kind, tmp_path):
    path = save_model(tmp_path / "model.pth", kind)
    cfg, ours = densedet.get_config(path), densedet.Predictor(path)(photo()).instances
    stock = DefaultPredictor(cfg)(photo())["instances"]
    assert ours.get_fields().keys() == stock.get_fields().keys()
    torch.testing.assert_close(ours.pred_boxes.tensor, stock.pred_boxes.tensor)
    assert ours.pred_masks.any()
    assert torch.equal(ours.pred_masks, stock.pred_masks)
    picture = Visualizer(photo(), MetadataCatalog.get(cfg.DATASETS.TRAIN[0]))
    labels = [text.get_text() for text in picture.draw_instance_predictions(ours).ax.texts]
    assert {label.split()[0] for label in labels} == {NAMES[i] for i in ours.pred_classes}


def test_every_kind_of_input_gives_the_same_result(predictor, photos):
    image = photo()
    turned = Image.fromarray(image[..., ::-1]).transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned.save(photos / "turned.png", exif=exif)
    with Image.open(photos / "turned.png") as opened:
        sources = [str(photos / "a2.png"), photos / "turned.png", opened]
        sources += [cv2.cvtColor(image, cv2.COLOR_BGR2BGRA), image.astype(np.uint16) * 16]
        sources += [image / 255, image[::-1].copy()[::-1]]
        results = [predictor(source).to_coco() for source in sources]
    assert results == [predictor(image).to_coco()] * len(sources)
    grey = image[..., 0]
    assert predictor(grey).to_coco() == predictor(np.dstack([grey] * 3)).to_coco()


def test_a_list_or_a_folder_gives_a_list(predictor, photos):
    (photos / "._a2.png").write_text("what macOS leaves behind")
    (photos / "notes.txt").touch()
    assert [result.path.name for result in predictor(photos)] == ["a2.png", "a10.PNG"]
    assert len(predictor([photo(), photos])) == 3
    assert predictor([]) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.jpg", "missing.jpg: No such file"),
        (None, "not a NoneType"),
        (torch.zeros(3, 8, 8), "not a Tensor"),
        (np.zeros((3, 20, 20), np.uint8), r"shape \(3, 20, 20\)"),
        (np.zeros((0, 20, 3), np.uint8), r"shape \(0, 20, 3\)"),
    ],
)
def test_what_is_no_image_is_refused(predictor, source, message):
    with pytest.raises(UserError, match=message):
        predictor(source)


def test_a_video_is_streamed_and_never_held_whole(predictor, video):
    assert [result.frame for result in predictor.stream(video)] == list(range(12))
    with pytest.raises(UserError, match="stream"):
        predictor(video)


def test_a_camera_may_reuse_its_buffer(predictor):
    def camera(buffer):
        for seed in range(3):
            buffer[:] = photo(seed=seed)
            yield buffer

    for seed, result in enumerate(predictor.stream(camera(photo()))):
        assert np.array_equal(result.image, photo(seed=seed))


def test_the_default_threshold_is_the_checkpoints(predictor, tmp_path):
    scores = predictor(photo()).detections.scores
    middle = scores[3:5].mean().item()
    path = save_model(tmp_path / "model.pth", "rpseg", score_threshold=middle)
    assert torch.equal(densedet.Predictor(path)(photo()).detections.scores, scores[:4])
    assert len(densedet.Predictor(path, score_threshold=0)(photo())) == len(scores)
    with pytest.raises(UserError, match="between 0 and 1"):
        densedet.Predictor(path, score_threshold=50)


def test_another_trainers_checkpoint_needs_its_config(tmp_path):
    cfg, model = tiny_model("faster_rcnn")
    torch.save({"model": model.state_dict()}, tmp_path / "model.pth")
    (tmp_path / "config.yaml").write_text(cfg.dump())
    with pytest.raises(UserError, match="--config-file"):
        densedet.Predictor(tmp_path / "model.pth")
    result = densedet.Predictor(tmp_path / "model.pth", config_file=tmp_path / "config.yaml")(
        photo()
    )
    assert result.names
    assert set(result.names) <= {"0", "1", "2"}


def test_a_result_gives_names_coco_results_and_polygons(predictor):
    result = predictor(photo())[1:]
    classes, masks = result.instances.pred_classes, result.instances.pred_masks
    assert result.names == [NAMES[index] for index in classes]
    assert [o["category_id"] for o in result.to_coco()] == [IDS[index] for index in classes]
    for parts, mask in zip(result.polygons(), masks, strict=True):
        assert np.array_equal(polygons_to_bitmask([p.ravel() * 1.0 for p in parts], 90, 120), mask)


def test_a_result_shows_and_saves_itself_but_not_over_its_image(predictor, photos):
    result = predictor(photos / "a2.png")
    assert cv2.imdecode(np.frombuffer(result._repr_jpeg_(), np.uint8), 1).shape == (90, 120, 3)
    result.save(photos / "new" / "é.png", points=True)
    assert np.array_equal(cv2.imread(str(photos / "new" / "é.png")), result.draw(points=True))
    with pytest.raises(UserError, match="the image itself"):
        result.save(photos / "a2.png")
    with pytest.raises(UserError, match="jpg"):
        result.save(photos / "picture")


def test_a_config_file_is_completed_with_what_training_derived(tmp_path):
    derived = ["INPUT.MIN_SIZE_TEST", 96, "TEST.DETECTIONS_PER_IMAGE", 7]
    path = save_model(tmp_path / "model.pth", "faster_rcnn", *derived)
    slim = as_opts(
        {k: v for k, v in TINY.items() if k.startswith("MODEL.") and k != "MODEL.WEIGHTS"}
    )
    predictor = densedet.Predictor(path, config_file="faster_rcnn_R_50_DSFPN_1x.yaml", opts=slim)
    assert predictor(photo()).to_coco() == densedet.Predictor(path)(photo()).to_coco() != []


def test_a_higher_limit_on_detections_is_not_undone_by_too_few_proposals(tmp_path):
    path = save_model(tmp_path / "model.pth", "faster_rcnn", "MODEL.RPN.POST_NMS_TOPK_TEST", 5)
    predictor = densedet.Predictor(path, opts=["TEST.DETECTIONS_PER_IMAGE", 150])
    assert len(predictor(photo())) > 5 * len(NAMES)
