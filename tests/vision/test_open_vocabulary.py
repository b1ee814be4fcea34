import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

from smtvqa.core.errors import InputError
from smtvqa.core.files import read_json
from smtvqa.core.schema import Regions
from smtvqa.vision.boxes import around
from smtvqa.vision.images import load_image
from smtvqa.vision.open_vocabulary.evidence import candidates
from smtvqa.vision.open_vocabulary.extractor import SHIPPED_PHRASES, PhotoExtractor
from smtvqa.vision.open_vocabulary.grounder import CALIBRATION, COLORS, Grounder, sighting
from smtvqa.vision.open_vocabulary.networks import DETECTOR, VERIFIER, load_networks
from smtvqa.vision.open_vocabulary.nouns import KINDS, NOUNS, USUAL_PHRASES
from smtvqa.vision.open_vocabulary.owl import Proposals
from smtvqa.vision.open_vocabulary.transformer import Int8Linear, Precision
from tests.support.photo_models import saved_detector, saved_verifier

EXACT = Precision(torch.device("cpu"))


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def normalized(image, mean, std):
    pixels = (np.array(image) / 255 - mean) / std
    return torch.tensor(pixels).float().movedim(2, 0)[None]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    return str(saved_detector(root / "detector")), str(saved_verifier(root / "verifier"))


@pytest.fixture(scope="module")
def extractor(folders):
    return PhotoExtractor(*folders)


@torch.no_grad()
def test_the_detector_agrees_with_transformers(folders):
    ours, image = load_networks(*folders, EXACT), noise(48, 48)
    clip = transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD
    theirs = transformers.OwlViTForObjectDetection.from_pretrained(folders[0])(
        input_ids=torch.tensor([[52, 2, 20, 41, 53]]),  # c u p</w>
        pixel_values=normalized(image, *clip),
    )

    found = ours.boxes(image)
    logits_N = found.logits(ours.box_text.sentences(["Cup", "a longer one"]))[:, 0]

    torch.testing.assert_close(logits_N, theirs.logits[0, :, 0], atol=1e-3, rtol=0)
    boxes_N4 = around(*theirs.pred_boxes[0].split(2, dim=1)).clamp(0, 1)
    torch.testing.assert_close(found.boxes_N4, boxes_N4, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_verifier_agrees_with_transformers_on_the_whole_picture_and_on_a_part(folders):
    ours, image = load_networks(*folders, EXACT), noise(32, 32)
    theirs = transformers.SiglipModel.from_pretrained(folders[1])
    ids = [ord(it) - ord("a") + 1 for it in "aphotoofacup"]
    whole = theirs(torch.tensor([ids + [0] * (32 - len(ids))]), normalized(image, 0.5, 0.5))
    top_right = theirs.vision_model.head(whole.vision_model_output.last_hidden_state[:, 2:4])

    found_ND = ours.regions(image, torch.tensor([[0, 0, 1, 1], [0.5, 0, 1, 0.25]]))

    expected_ND = torch.cat([whole.image_embeds, F.normalize(top_right)])
    torch.testing.assert_close(found_ND, expected_ND, atol=2e-3, rtol=0)
    torch.testing.assert_close(ours.region_text(["cup"]), whole.text_embeds, atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_products_keep_a_faint_token_beside_a_loud_one(dtype):
    torch.manual_seed(0)
    weight_OI, bias_O = torch.randn(64, 64), torch.randn(64)
    inputs = (torch.randn(4, 64) * torch.tensor([[0], [1], [30], [1000]])).to(dtype)

    found = Int8Linear(weight_OI, bias_O, dtype)(inputs)

    exact = F.linear(inputs.float(), weight_OI, bias_O)
    assert ((found - exact).norm(dim=1) < 0.03 * exact.norm(dim=1)).all()


def test_repeats_and_faint_boxes_are_not_counted():
    boxes_N4 = torch.tensor(
        [[0.5, 0.1, 0.7, 0.4], [0.1, 0.1, 0.3, 0.4], [0.11, 0.1, 0.31, 0.4], [0.1, 0.6, 0.9, 0.9]]
    )
    found = Proposals(boxes_N4, torch.eye(2)[[0, 0, 0, 1]], torch.zeros(4), torch.ones(4))
    own_2N = torch.tensor([[-0.8, -0.5, -1, -7], [12, 12, 12, 0]])
    rivals_2NP = torch.tensor([-4.0, 2.0]).view(2, 1, 1).expand(2, 4, 20)
    weights = read_json(CALIBRATION)

    seen = sighting(candidates(found, own_2N, rivals_2NP), weights, 0.5)
    outdone = sighting(candidates(found, own_2N - 6, rivals_2NP + 4), weights, 0.5)

    assert sorted(seen.places_K[seen.chances_K > 0.5]) == [0, 1]
    assert 2 not in seen.places_K
    assert seen.presence > 0.9 and outdone.presence < 0.1


@pytest.mark.parametrize("size", [(64, 40), (1, 300)])
def test_stored_regions_answer_any_words(extractor, size):
    fresh = extractor.regions([noise(*size)])[0]
    regions = Regions(*(it.astype(np.float16) for it in fresh.columns))
    grounder = Grounder(extractor)

    for noun in ("cup", "animal", "crème brûlée " * 20):
        found = grounder.find(regions, noun)
        assert len(set(found.places_K)) == len(found.chances_K) > 0
        assert (np.diff(found.chances_K) <= 0).all()
        priors = [grounder.find(regions, noun, it).presence for it in (0, 0.1, 0.9, 1)]
        assert 0 == priors[0] <= priors[1] <= found.presence <= priors[2] <= priors[3] == 1
    chances_KX = grounder.choose(regions, [3, 0], "cup", COLORS)
    np.testing.assert_allclose(chances_KX.sum(axis=1), 1, atol=1e-5)
    red_K = grounder.has(regions, [3, 0], "cup", "red")
    np.testing.assert_allclose(red_K, chances_KX[:, COLORS.index("red")])
    assert grounder.has(regions, [], None, "striped").shape == (0,)
    things = grounder.everything(regions)
    assert len({it[0] for it in things}) == len(things) and {it[1] for it in things} <= set(NOUNS)


def test_each_picture_is_answered_from_its_own_regions(extractor):
    first, second = extractor.regions([noise(40, 40), Image.new("RGB", (40, 40), "red")])
    grounder = Grounder(extractor)

    before, other, after = (grounder.has(it, [0], None, "red") for it in (first, second, first))

    assert before == after != other


def test_the_shipped_embeddings_cover_the_list():
    with safetensors.safe_open(SHIPPED_PHRASES, "pt") as file:
        assert tuple(json.loads(file.metadata()["phrases"])) == USUAL_PHRASES
    assert len(set(NOUNS)) == len(NOUNS)
    assert {it for kinds in KINDS.values() for it in kinds} <= set(NOUNS)


def test_nothing_is_downloaded_before_the_first_picture(monkeypatch, capsys, extractor):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    real = PhotoExtractor()
    assert real.identity.startswith("photos#") and real.identity != extractor.identity
    assert not capsys.readouterr().err

    with pytest.raises(InputError, match=rf"no route.*hf download {DETECTOR}"):
        real.regions([noise(8, 8)])
    assert "0.6 GB" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_damaged_model_is_named(folders, tmp_path, name):
    broken = shutil.copytree(folders[1], tmp_path / "broken")
    (broken / name).write_text("{")

    with pytest.raises(InputError, match="broken: the model cannot be loaded"):
        PhotoExtractor(folders[0], broken).regions([noise(8, 8)])


@pytest.mark.system
def test_the_real_networks_see_two_giraffes(real_data):
    for model in (DETECTOR, VERIFIER):
        if not huggingface_hub.try_to_load_from_cache(model, "model.safetensors"):
            pytest.skip(f"{model} has not been downloaded")
    extractor = PhotoExtractor()
    picture = load_image(real_data / "coco128/images/train2017/000000000025.jpg")
    regions, grounder = extractor.regions([picture])[0], Grounder(extractor)

    for noun in ("giraffe", "animal"):
        found = grounder.find(regions, noun)
        assert (found.chances_K > 0.5).sum() == 2 and found.presence > 0.9
    assert grounder.find(regions, "espresso machine").presence < 0.1
    assert grounder.everything(regions)[0][1] == "giraffe"
