from dataclasses import replace

import pytest
from PIL import Image

from bagrank.detector.boxes import as_boxes, hits
from bagrank.detector.labels import read_labels
from bagrank.errors import InvalidInputError
from bagrank.tools.cli.detector import kept_parts
from tests.detector.scenes import scenes, write_coco


def test_train_detect_export_evaluate_and_delete(bagrank, tmp_path):
    test = scenes(100, 4)
    labels, test_labels = write_coco(tmp_path / "train", scenes(0, 4)), write_coco(tmp_path / "test", test)
    write_coco(tmp_path / "train" / "more", scenes(200, 4))
    (tmp_path / "test" / "broken.jpg").write_text("<html>")

    train = ("detector", "train", "eye", "--labels", labels, "--method", "wavelet", "--rounds", 1, "--json")
    trained = bagrank(*train, "--unlabelled", labels.parent).json
    assert (trained["version"], trained["labels"], trained["unlabelled_images"]) == (1, 4, 4)
    assert [Image.open(file).format for file in trained["montages"]] == ["PNG", "PNG"]

    done = bagrank("detector", "detect", "eye", "test", "--coco", "out/c.json", "--yolo", "y", "--json", cwd=tmp_path)
    assert "Skipped test/broken.jpg" in done.stderr
    assert [row["source"] for row in done.json] == [f"test/{number}.png" for number in range(4)]
    for exported in (read_labels(tmp_path / "out" / "c.json"), read_labels(tmp_path / "y" / "data.yaml")):
        for row, image, example in zip(done.json, exported, test, strict=True):
            assert hits(as_boxes(row["bbox"]), example.boxes).all()
            assert image.boxes == pytest.approx(as_boxes(row["bbox"]), abs=0.02)

    scores = bagrank("detector", "evaluate", "eye", "--labels", test_labels, "--json").json
    assert (scores["ap"], scores["parts"]) == (1, 4)
    assert "1 (current)" in bagrank("detector", "list").stdout
    bagrank("detector", "delete", "eye")
    assert "no detector named 'eye'" in bagrank("detector", "rollback", "eye", check=False).stderr


def test_a_detector_that_finds_nothing_in_held_out_labels_is_called_poor(bagrank, tmp_path):
    labels = write_coco(tmp_path / "set", [replace(one, boxes=as_boxes([60, 40, 42, 28])) for one in scenes(0, 4, 0)])
    assert "poor" in bagrank("detector", "train", "eye", "--labels", labels, "--method", "wavelet").stdout


@pytest.mark.parametrize(
    ("choices", "kept"),
    [
        (["1=front wheel, 3"], [("front wheel", 1), ("bike-3", 3)]),
        (["1 = wheel 2=seat"], [("wheel", 1), ("seat", 2)]),
        (["1 3;", "3"], [("bike-1", 1), ("bike-3", 3)]),
        (["ALL"], [("bike-1", 1), ("bike-2", 2), ("bike-3", 3)]),
        (["", "None"], []),
    ],
)
def test_the_parts_to_keep_are_read_as_people_type_them(choices, kept):
    assert kept_parts(choices, "bike", 3) == kept


@pytest.mark.parametrize("choice", ["4", "wheel", "1=wheel, 2=Wheel", "all=wheel"])
def test_an_unknown_part_or_a_shared_name_is_refused(choice):
    with pytest.raises(InvalidInputError):
        kept_parts([choice], "bike", 3)


def test_the_experiment_plots_normalised_auc(bagrank, tmp_path):
    files = (
        "--labels",
        write_coco(tmp_path / "train", scenes(0, 4)),
        "--test",
        write_coco(tmp_path / "test", scenes(100, 4)),
    )
    options = "--metrics", "MSE", "--runs", 2, "--rounds", 1, "--plot", tmp_path / "plot.png", "--json"
    report = bagrank("detector", "experiment", *files, "--sizes", "1", *options).json
    assert [(point["metric"], len(point["runs"])) for point in report["points"]] == [("labels only", 2), ("mse", 2)]
    assert all(0.5 < point["normalised_auc"] < 1.2 for point in report["points"])
    assert Image.open(tmp_path / "plot.png").width > 500
    assert "--sizes" in bagrank("detector", "experiment", *files, "--sizes", "ten", check=False).stderr
