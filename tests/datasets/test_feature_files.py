import base64
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.data.store import RegionStore
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.runs.checkpoints import load_model
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.requirements import unlike_features
from smtvqa.runs.run import Run
from tests.support import feature_files
from tests.support.feature_files import WRITERS, filled, tsv, tsv_line


@pytest.fixture
def about(question_file):
    def write(*images):
        asked = {"question": "Count the cubes.", "answer": "1"}
        return question_file([asked | {"image_filename": image} for image in images], "q/q.json")

    return write


def joined(questions, features, **options):
    """The split, and each question's features and boxes."""
    split = Source(questions, InputSpec.of(features, **options)).split("all")
    store = split.regions
    places = [store.places(np.array([row])) for row in split.image_rows]
    return split, [store.features[it] for it in places], [store.boxes[it] for it in places]


def world_features(folder, name, channel_means, seed=0):
    rng = np.random.default_rng(seed)
    names = [f"CLEVR_{split}_{number:06d}" for split in ("train", "val") for number in range(20)]
    noise = rng.normal(0, 0.3, (len(names), 3, len(channel_means)))
    boxes = np.sort(rng.uniform(0, 100, (len(names), 3, 2, 2)), axis=2).reshape(-1, 3, 4)
    pictures = zip(channel_means + noise, boxes, strict=True)
    return tsv(folder, dict(zip(names, pictures, strict=True)), name)


@pytest.mark.parametrize("write", WRITERS)
def test_every_question_gets_its_own_row_and_one_box_convention(about, tmp_path, write):
    ids = [12, 3, 700, 5, 41]
    path = write(tmp_path, {str(n): filled(n, regions=1 + n % 7) for n in ids})
    asked = [5, 700, 3, 41, 12, 5]
    _, features, boxes = joined(about(*(f"{n}.jpg" for n in asked)), path)
    for number, own, own_boxes in zip(asked, features, boxes, strict=True):
        assert np.array_equal(own, np.full((1 + number % 7, 8), number))
        assert own_boxes[0] == pytest.approx((0.1, 0.1, 0.3, 0.5), abs=1e-3)


@pytest.mark.parametrize("write", [feature_files.tmn_npz, feature_files.openvqa_npz])
def test_a_square_npz_is_read_the_way_its_keys_say(about, tmp_path, write):
    square = np.arange(9, dtype=np.float32).reshape(3, 3)
    _, (features,), _ = joined(about("a.png"), write(tmp_path, {"a": (square, filled(0)[1])}))
    assert np.array_equal(features, square)


@pytest.mark.parametrize(
    ("image_id", "image"),
    [
        ("132417", "COCO_train2014_000000132417.jpg"),
        ("COCO_train2014_000000132417", "COCO_train2014_000000132417.jpg"),
        ("CLEVR_val_000007.png", "CLEVR_val_000007.png"),
        ("7", "img-07.gif"),
        ("n166008", "n166008.jpg"),
    ],
)
def test_usual_ids_find_their_image(about, tmp_path, image_id, image):
    _, (features,), _ = joined(
        about(image), tsv(tmp_path, {"166008": filled(1), image_id: filled(2)})
    )
    assert (features == 2).all()


def test_clevrs_numbers_never_join_across_splits(about, tmp_path):
    with pytest.raises(InputError, match=r"one id fits both train/1\.png and val/1\.png"):
        joined(about("train/1.png", "val/1.png"), tsv(tmp_path, {"1": filled(1)}))
    questions = about("CLEVR_train_000001.png", "CLEVR_val_000001.png")
    (folder := tmp_path / "by split").mkdir()
    with pytest.raises(InputError, match="has no features for CLEVR_val_000001"):
        joined(questions, tsv(folder, {"1": filled(1)}, "clevr_train.tsv"))
    tsv(folder, {"1": filled(2)}, "clevr_val.tsv")
    assert [each[0, 0] for each in joined(questions, folder)[1]] == [1, 2]


@pytest.mark.parametrize(
    ("file", "record_id", "image"),
    [
        ("train/features.tsv", "1", "CLEVR_val_000001.png"),
        ("train/part/features.tsv", "1", "CLEVR_val_000001.png"),
        ("clevr_trainA/features.tsv", "1", "CLEVR_valA_000001.png"),
        ("a/train.tsv", "1", "val_0001.png"),
        ("a/train.tsv", "cat", "val/cat.png"),
        ("a/training.tsv", "1", "dev/1.png"),
        ("validation/features.tsv", "1", "dev/train/1.png"),
        ("a/features.tsv", "north/cat.jpg", "south/cat.jpg"),
    ],
)
def test_no_record_joins_a_picture_of_another_split_or_folder(
    about, tmp_path, file, record_id, image
):
    (tmp_path / file).parent.mkdir(parents=True)
    with pytest.raises(InputError, match="has no features for"):
        joined(about(image), tsv(tmp_path, {record_id: filled(1)}, file))


@pytest.mark.parametrize("name", ["features.tsv", "clevr_trainval.tsv", "train_val.tsv"])
@pytest.mark.parametrize("image", ["CLEVR_val_000001.png", "VizWiz_test_1.jpg", "validation_1.jpg"])
def test_bare_numbers_need_a_file_that_names_their_split(about, tmp_path, name, image):
    with pytest.raises(InputError, match="does not say which split it is of"):
        joined(about(image), tsv(tmp_path, {"1": filled(1)}, name))


@pytest.mark.parametrize("pattern", ["CLEVR_{}_{:06d}.png", "{}/{}.png"])
def test_the_features_of_training_join_no_val_picture_under_any_file_name(
    quick_train, about, tmp_path, pattern
):
    def numbered(first, name):
        return tsv(tmp_path, {str(n): filled(first + n) for n in range(5)}, name)

    train, val = ([pattern.format(split, n) for n in range(5)] for split in ("train", "val"))
    run = quick_train(tmp_path / "run", about(*train), features=numbered(1, "train.tsv")).folder
    for command in (smtvqa.evaluate, smtvqa.predict):
        with pytest.raises(InputError, match="was trained on under other names"):
            command(run, about(*val), features=numbered(1, "val.tsv"))
    assert smtvqa.evaluate(run, about(*val), features=numbered(1.5, "val.tsv")).total == 5
    assert smtvqa.train(about(*train), run, features=numbered(1, "any.tsv"), resume=True).steps == 6


@pytest.mark.parametrize("pattern", ["holdout_{}.jpg", "fold2/{}.jpg"])
def test_nor_do_they_join_pictures_of_any_other_name(quick_train, about, tmp_path, pattern):
    features = tsv(tmp_path, {str(n): filled(1 + n) for n in range(10)}, "features.tsv")
    trained = [f"img_{n}.jpg" for n in range(5)]
    run = quick_train(tmp_path / "run", about(*trained), features=features).folder
    with pytest.raises(InputError, match="was trained on under other names"):
        smtvqa.evaluate(run, about(*map(pattern.format, range(5))), features=features)
    for sound in (trained[:3], map(pattern.format, range(5, 8)), ["0.jpg", "1.jpg", "2.jpg"]):
        assert len(smtvqa.predict(run, about(*sound), features=features)) == 3


@pytest.mark.parametrize(
    ("file", "record_id", "image"),
    [
        ("a/val.tsv", "1", "validation_1.png"),
        ("dev/project/features.tsv", "cat", "train/cat.png"),
        ("dev/features.tsv", "train/cat.png", "train/cat.png"),
    ],
)
def test_a_split_joins_under_any_of_its_names(about, tmp_path, file, record_id, image):
    (tmp_path / file).parent.mkdir(parents=True)
    assert len(joined(about(image), tsv(tmp_path, {record_id: filled(1)}, file))[1]) == 1


def test_one_name_may_stand_in_two_folders(about, tmp_path):
    path = tsv(tmp_path, {"pictures/a/x.jpg": filled(1), "pictures/b/x.jpg": filled(2)})
    assert [each[0, 0] for each in joined(about("b/x.jpg", "a/x.jpg"), path)[1]] == [2, 1]


def test_renamed_npz_files_are_other_data(about, tmp_path):
    folder = feature_files.tmn_npz(tmp_path, {"1": filled(1), "2": filled(2)})
    before = joined(about("2.jpg"), folder)[0].provenance.fingerprint
    for number in (2, 1):
        (folder / f"{number}.npz").rename(folder / f"{number + 1}.npz")
    assert joined(about("2.jpg"), folder)[0].provenance.fingerprint != before


def test_damaged_and_repeated_records_are_named_and_skipped_only_on_request(
    about, tmp_path, capsys
):
    lines = [tsv_line(n, *filled(n, 36, 2048)) for n in (1, 2, 3, 4, 3, 5)]
    assert len(lines[0]) > 393_000
    lines[0] = lines[0][: -2 - 393_216 // 2] + "\r\n"  # still whole rows, of half the width
    lines[1] = lines[1][:200_001] + "\r\n"
    lines.append(tsv_line(4, *filled(9, 36, 2048)))
    (path := tmp_path / "bad.tsv").write_text("".join(lines), newline="")
    questions = about(*(f"{n}.jpg" for n in (1, 2, 3, 4, 5)))
    for _ in ("importing", "from the cache"):
        with pytest.raises(InputError) as refused:
            joined(questions, path)
        assert str(refused.value).splitlines() == [
            "4 problems",
            f"{path}, line 1, id 1: 1024 features a region, not 2048",
            f"{path}, line 2, id 2: the features are cut short, or are not base64 of 36 rows",
            f"{path}, line 5, id 3: the id is also at {path}, line 3",
            f"{path}, line 7, id 4: the id is also at {path}, line 4",
            "--skip-unusable goes on without them.",
        ]
    split, features, _ = joined(questions, path, skip_unusable=True)
    assert ([each[0, 0] for each in features], split.skipped) == ([3, 5], 3)
    assert "unusable records: 4" in capsys.readouterr().err


@pytest.mark.parametrize("write", [tsv, feature_files.tmn_npz, feature_files.gqa_h5])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (filled(np.nan), "not a number within"),
        (filled(1e6), "not a number within"),
        (filled(1, box=(60, 50, 40, 40)), "must be x1, y1, x2, y2"),
        (filled(1, box=(0.1, 0.1, 0.5, 0.6)), "must be in pixels"),
        (filled(1, box=(20, 10, 60, 190)), "outside the picture of 200x100"),
    ],
)
def test_impossible_values_are_refused(about, tmp_path, write, bad, message):
    with pytest.raises(InputError, match=f"id 2: .*{message}"):
        joined(about("1.jpg"), write(tmp_path, {"1": filled(1), "2": bad}))


def test_a_picture_may_have_no_region(about, tmp_path):
    path = tsv(tmp_path, {"1": filled(1, regions=0), "2": filled(2)})
    assert [each.shape for each in joined(about("1.jpg", "2.jpg"), path)[1]] == [(0, 8), (3, 8)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.tsv", "not a bottom-up TSV"),
        ("a.npz", "not a readable"),
        ("a.zip", "damaged"),
        ("a.h5", "one folder"),
    ],
)
def test_a_file_of_another_kind_is_named(about, tmp_path, name, message):
    (tmp_path / name).write_text("something else")
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        joined(about("a.png"), tmp_path / name)


@pytest.mark.parametrize("preset", ["smt-tiny", "smt-sets"])
def test_moving_a_box_changes_the_logits(quick_train, world, question_file, tmp_path, preset):
    trained_on = world_features(tmp_path, "world.tsv", np.zeros(8))
    run = Run.open(quick_train(tmp_path / "run", preset=preset, features=trained_on).folder)
    asked = {"question": "Count the cubes left of the ball.", "image_filename": "1.jpg"}
    logits = []
    for box in [(20, 10, 60, 50), (120, 40, 160, 80)]:
        features, boxes = np.arange(24.0).reshape(3, 8) % 5, np.array([box, *[(70, 0, 90, 60)] * 2])
        split, _, _ = joined(question_file([asked]), tsv(tmp_path, {"1": (features, boxes)}))
        logits.append(load_model(run)(Encoder(run).encode(split).batch(np.arange(1))).logits_BA)
    assert not logits[0].equal(logits[1])


def test_features_of_equal_width_from_another_extractor_are_refused(
    run, quick_train, world, tmp_path
):
    with pytest.raises(InputError, match=r"from 'scene', but .* from 'file:seventeen\.tsv'"):
        smtvqa.evaluate(
            run, world, features=world_features(tmp_path, "seventeen.tsv", np.zeros(17))
        )

    ours, theirs = np.random.default_rng(0).exponential(size=(2, 512))
    own = quick_train(tmp_path / "run", features=world_features(tmp_path, "a.tsv", ours)).folder
    result = smtvqa.evaluate(
        own, world, features=world_features(tmp_path, "more.tsv", ours, seed=1)
    )
    assert (result.total, result.input) == (200, "features")
    with pytest.raises(InputError, match=r"'file:a\.tsv'.*'file:b\.tsv' are another extractor's"):
        smtvqa.evaluate(own, world, features=world_features(tmp_path, "b.tsv", theirs))
    with pytest.raises(InputError, match="they are 17 wide, not 512"):
        smtvqa.evaluate(own, world, features=tmp_path / "seventeen.tsv")
    with pytest.raises(InputError, match="Name the feature files"):
        smtvqa.evaluate(own, world)


@pytest.mark.parametrize("width", [8, 16, 64, 127, 512])
def test_few_channels_tell_extractors_apart_too(split_of, width):
    def extracted(extractor, pictures, shift=0.0):
        means, spreads = np.random.default_rng(extractor).lognormal(size=(2, width))
        values = rng.normal(means + shift * rng.normal(size=width), spreads, (pictures * 3, width))
        regions = RegionStore(np.arange(pictures + 1) * 3, *[values] * 3)
        made = replace(plain.provenance, extractor="file:a.tsv")
        return replace(plain.take(slice(pictures)), regions=regions, provenance=made)

    rng, plain = np.random.default_rng(0), split_of(["Any cubes?"] * 40)
    learned = Vocabulary.learn(extracted(0, 40), 300)
    for pictures, shift in [(1, 0), (2, 0), (6, 0), (40, 0), (40, 3)]:
        assert unlike_features(extracted(0, pictures, shift), learned) is None
    assert all(unlike_features(extracted(other, 20), learned) for other in range(1, 9))


def test_a_faint_extractor_without_the_pattern_is_another(split_of):
    def extracted(values):
        regions = RegionStore(np.arange(41) * 3, *[values] * 3)
        made = replace(plain.provenance, extractor="file:a.tsv")
        return replace(plain, regions=regions, provenance=made)

    rng, plain = np.random.default_rng(0), split_of(["Any cubes?"] * 40)
    means, spreads = rng.normal(0, 0.3, 64), rng.uniform(0.8, 1.2, 64)
    learned = Vocabulary.learn(extracted(rng.normal(means, spreads, (120, 64))), 300)
    assert unlike_features(extracted(rng.exponential(0.15, (120, 64))), learned)
    assert unlike_features(extracted(rng.normal(means, 0.15, (120, 64))), learned) is None


def test_a_record_from_training_proves_the_extractor(quick_train, about, tmp_path):
    rng, box = np.random.default_rng(0), filled(0)[1]
    records = {
        f"{kind}{n}": (means + rng.normal(0, 0.1, (3, 32)), box)
        for kind, means in zip("ab", rng.exponential(size=(2, 32)), strict=True)
        for n in range(20)
    }
    path, names = tsv(tmp_path, records), list(records)
    run = quick_train(tmp_path / "run", about(*names[:20]), features=path).folder
    with pytest.raises(InputError, match=r"another extractor's.* add a question about one"):
        smtvqa.predict(run, about(*names[20:]), features=path)
    assert len(smtvqa.predict(run, about(*names[18:]), features=path)) == 22


def test_the_published_zip_is_read(real_data, about):
    (path,) = (real_data / "bottom-up").glob("*.zip")
    with zipfile.ZipFile(path) as archive:
        lines = archive.read(archive.namelist()[-1]).splitlines()
    fields = [line.split(b"\t") for line in lines]
    _, features, _ = joined(about(*(f"COCO_val2014_{int(it[0]):012d}.jpg" for it in fields)), path)
    assert len(features) == 10
    for own, line in zip(features, fields, strict=True):
        published = np.frombuffer(base64.b64decode(line[5]), np.float32).reshape(36, 2048)
        assert np.array_equal(own, published.astype(np.float16))
