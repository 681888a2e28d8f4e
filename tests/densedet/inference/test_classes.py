from detectron2.data import MetadataCatalog

from densedet.inference import Classes


def test_classes_that_share_a_name_stay_apart_as_in_a_checkpoint():
    MetadataCatalog.get("two_cranes").thing_classes = ["crane", "crane"]
    assert Classes.of_dataset("two_cranes") == (["crane", "crane (1)"], [0, 1])
