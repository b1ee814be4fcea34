import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.core import hub
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.vision import pretrained
from smtvqa.vision.boxes import overlaps
from smtvqa.vision.choice import named_extractor
from smtvqa.vision.images import load_image
from smtvqa.vision.pretrained import PretrainedExtractor
from tests.support.pretrained_models import MAKERS, saved_model


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("resnet"), "resnet")


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    )


@pytest.mark.parametrize("kind", MAKERS)
def test_a_pictures_features_owe_nothing_to_its_batch(tmp_path, kind):
    extractor = named_extractor(f"hf:{saved_model(tmp_path, kind)},size=64,regions=9")
    pictures = [noise(90, 60), noise(1, 1), noise(40, 300), noise(120, 80)]
    for picture, among_others in zip(pictures, extractor.regions(pictures), strict=True):
        (alone,) = extractor.regions([picture])
        assert 0 < len(alone.boxes_N4) <= 9
        assert alone.boxes_N4 == pytest.approx(among_others.boxes_N4, abs=1e-4)
        assert alone.features_NF == pytest.approx(among_others.features_NF, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("kind", ["resnet", "dinov2"])
def test_a_grid_cell_describes_its_box_and_no_edge_is_cropped(tmp_path, kind):
    extractor = named_extractor(f"hf:{saved_model(tmp_path, kind)},size=112,regions=16")
    plain, marked = Image.new("RGB", (200, 100), "gray"), Image.new("RGB", (200, 100), "gray")
    marked.paste("red", (188, 30, 200, 45))
    before, after = extractor.regions([plain, marked])
    changed = np.abs(after.features_NF - before.features_NF)[:, :8].sum(axis=1).argmax()
    assert after.boxes_N4[changed].tolist() == [0.75, 0.25, 1, 0.5]


@pytest.mark.parametrize("options", ["size=64,regions=4", "size=32,boxes=clevr"])
def test_a_moved_run_asks_as_it_predicts(quick_train, pictured, resnet, tmp_path, options):
    smtvqa.prepare(pictured, features=f"hf:{resnet},{options}", out=tmp_path / "data")
    trained = quick_train(tmp_path / "run", tmp_path / "data").folder
    shutil.rmtree(tmp_path / "data")
    run = trained.rename(tmp_path / "moved")
    assert smtvqa.evaluate(run, pictured).input == "pixels"
    predictor = smtvqa.load(run)
    for record in smtvqa.predict(run, pictured)[::50]:
        answer = predictor.ask(pictured / "images" / "val" / record["image"], record["question"])
        assert answer.answer == record["answer"]
        assert answer.confidence == pytest.approx(record["confidence"], abs=1e-3)


def test_other_weights_under_the_same_name_are_refused(quick_train, pictured, tmp_path):
    model = saved_model(tmp_path / "model", "resnet")
    run = quick_train(tmp_path / "run", pictured, features=f"hf:{model},size=32").folder
    moved = shutil.copytree(model, tmp_path / "moved")
    saved_model(model, "resnet", seed=1)
    with pytest.raises(InputError, match=r"from 'hf:\S+#\w+', but that is now 'hf:\S+#\w+'"):
        smtvqa.evaluate(run, pictured)
    with pytest.raises(InputError, match=r"from 'hf:\S+size=32\S+', but .* from 'hf:\S+size=48"):
        smtvqa.evaluate(run, pictured, features=f"hf:{moved},size=48")
    assert smtvqa.evaluate(run, pictured, features=f"hf:{moved},size=32").input == "pixels"


def test_a_local_model_is_found_from_another_directory(
    quick_train, pictured, tmp_path, monkeypatch
):
    monkeypatch.chdir(saved_model(tmp_path / "a, b" / "model", "resnet").parent)
    run = quick_train(tmp_path / "run", pictured, features="hf:model,size=32").folder
    monkeypatch.chdir(tmp_path)
    assert smtvqa.evaluate(run, pictured).input == "pixels"


def test_a_stopped_extraction_goes_on_where_it_was(pictured, resnet, monkeypatch, capsys):
    real, seen = PretrainedExtractor.regions, []

    def stop_once(self, images):
        seen.append(len(images))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return real(self, images)

    monkeypatch.setattr(PretrainedExtractor, "regions", stop_once)
    source = Source(pictured, InputSpec.of(f"hf:{resnet},size=40,regions=1"))
    with pytest.raises(KeyboardInterrupt):
        source.split("val")
    split = source.split("val")
    assert seen == [8, 8, 8, 4]
    assert "8 more are done already" in capsys.readouterr().err
    pictures = [
        load_image(pictured / "images" / "val" / name) for name in split.column("image")[::10]
    ]
    direct = np.concatenate([each.features_NF for each in real(source.inputs.extractor, pictures)])
    assert split.regions.features[split.image_rows[::10]] == pytest.approx(
        direct, rel=2e-3, abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (",sise=3", "Did you mean 'size'"),
        (",size=big", "size must be from"),
        (",boxes=", "boxes must be"),
    ],
)
def test_a_bad_option_is_named(resnet, options, message):
    with pytest.raises(InputError, match=message):
        named_extractor(f"hf:{resnet}{options}")


def test_a_model_that_would_give_noise_is_refused(resnet, tmp_path):
    model = shutil.copytree(resnet, tmp_path / "model")
    weights = safetensors.torch.load_file(resnet / "model.safetensors")
    del weights["embedder.embedder.convolution.weight"]
    safetensors.torch.save_file(weights, model / "model.safetensors")
    with pytest.raises(InputError, match=r"lack embedder\.embedder\.convolution"):
        named_extractor(f"hf:{model}").regions([noise(8, 8)])
    (model / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="is a bert model"):
        named_extractor(f"hf:{model}")


def test_a_missing_extra_gives_its_command(resnet, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"-m pip install 'transformers[<>][^ ]*'$"):
        named_extractor(f"hf:{resnet}").regions([noise(8, 8)])


@pytest.mark.parametrize(
    "named",
    [
        {"backbone": "resnet50", "backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]}},
        {"backbone": "microsoft/resnet-50", "use_timm_backbone": False},
    ],
)
def test_a_detr_that_only_names_its_backbone_loads_offline(tmp_path, monkeypatch, named):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setitem(pretrained._DEPTHS, "50", [1] * 4)
    monkeypatch.setattr("tests.support.pretrained_models._RESNET", {"depths": [1] * 4})
    folder = saved_model(tmp_path, "detr")
    (before,) = named_extractor(f"hf:{folder},size=64").regions([noise(64, 64)])
    settings = json.loads((folder / "config.json").read_text()) | {"backbone_config": None} | named
    (folder / "config.json").write_text(json.dumps(settings))
    (after,) = named_extractor(f"hf:{folder},size=64").regions([noise(64, 64)])
    assert np.isfinite(after.features_NF).all()
    assert np.array_equal(before.features_NF, after.features_NF)


def test_the_published_detr_finds_the_objects_of_a_scene_graph(real_data):
    """Its weights are renamed on the way in, and a wrong name would leave it blind."""
    graphs = json.loads((real_data / "gqa" / "sceneGraphs.json").read_text())
    extractor = named_extractor("hf:facebook/detr-resnet-50,size=400,regions=3")
    fits = []
    for image_id in ("2375429", "2354786"):
        graph = graphs[image_id]
        (found,) = extractor.regions([load_image(real_data / "gqa" / "images" / f"{image_id}.jpg")])
        true = [
            [it["x"], it["y"], it["x"] + it["w"], it["y"] + it["h"]]
            for it in graph["objects"].values()
        ]
        true = torch.tensor(true) / torch.tensor([graph["width"], graph["height"]] * 2)
        fits.append(float(overlaps(torch.from_numpy(found.boxes_N4), true).max()))
    assert min(fits) > 0.7


def test_a_file_in_the_hubs_cache_has_the_digest_of_its_copy(tmp_path):
    (copy := tmp_path / "copy").write_bytes(b"weights")
    (tmp_path / "blobs").mkdir()
    for name in (hub.digest(copy), "0" * 40):  # small files are named by Git's hash
        (blob := tmp_path / "blobs" / name).write_bytes(b"weights")
        (link := tmp_path / f"link-{len(name)}").symlink_to(blob)
        assert hub.digest(link) == hub.digest(copy)
