"""Writes pictures, given as {id: (features, boxes)}, in each published format."""

import base64
import json
import zipfile

import h5py
import numpy as np

WIDTH, HEIGHT = 200, 100
BOX = (20, 10, 60, 50)


def filled(value, regions=3, width=8, box=BOX):
    return np.full((regions, width), value, np.float32), np.tile(np.float32(box), (regions, 1))


def encoded(array):
    return base64.b64encode(np.asarray(array, np.float32).tobytes()).decode()


def tsv_line(image_id, features, boxes):
    return f"{image_id}\t{WIDTH}\t{HEIGHT}\t{len(boxes)}\t{encoded(boxes)}\t{encoded(features)}\r\n"


def tsv(folder, pictures, name="features.tsv"):
    with (folder / name).open("w", newline="") as file:
        file.writelines(tsv_line(image_id, *arrays) for image_id, arrays in pictures.items())
    return folder / name


def tsv_from_python_3(folder, pictures):
    lines = (tsv_line(image_id, *arrays).split() for image_id, arrays in pictures.items())
    rows = ["\t".join([*line[:4], *(f"b'{field}'" for field in line[4:])]) for line in lines]
    header = "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures"
    (folder / "saved.tsv").write_text("\n".join([header, *rows, "", ""]), "utf-8-sig")
    return folder / "saved.tsv"


def tsv_parts(folder, pictures):
    (folder / "parts").mkdir()
    for part in (0, 1):
        tsv(folder / "parts", dict([*pictures.items()][part::2]), f"features.tsv.{part}")
    return folder / "parts"


def zipped_tsv(folder, pictures):
    with zipfile.ZipFile(folder / "features.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tsv(folder, pictures), "inner/features.tsv")
    return folder / "features.zip"


def lxmert_tsv(folder, pictures):
    lines = [
        [image_id, HEIGHT, WIDTH, *["AAAA"] * 4, len(boxes), encoded(boxes), encoded(features)]
        for image_id, (features, boxes) in pictures.items()
    ]
    (folder / "lxmert.tsv").write_text("".join("\t".join(map(str, it)) + "\n" for it in lines))
    return folder / "lxmert.tsv"


def tmn_npz(folder, pictures):
    (folder / "npz").mkdir()
    for image_id, (features, boxes) in pictures.items():
        sizes = {"num_bbox": len(boxes), "image_w": WIDTH, "image_h": HEIGHT}
        np.savez_compressed(folder / "npz" / f"{image_id}.npz", x=features.T, bbox=boxes, **sizes)
    return folder / "npz"


def openvqa_npz(folder, pictures):
    (folder / "npz").mkdir()
    for image_id, (x, boxes) in pictures.items():
        np.savez(folder / "npz" / f"{image_id}.npz", x=x, bbox=boxes, width=WIDTH, height=HEIGHT)
    return folder / "npz"


def gqa_h5(folder, pictures, merged=False):
    """Two shards of unequal length, padded with -1, and an info file in another order."""
    ids, info = list(pictures), {}
    shards = {"": ids} if merged else {"_0": ids[:1], "_1": ids[1:]}
    for number, (suffix, own) in enumerate(shards.items()):
        with h5py.File(folder / f"gqa_objects{suffix}.h5", "w") as file:
            for key, column in (("features", 0), ("bboxes", 1)):
                arrays = [pictures[image_id][column] for image_id in own]
                padded = [np.pad(a, ((0, 40 - len(a)), (0, 0)), constant_values=-1) for a in arrays]
                file[key] = np.stack(padded)
        for row, image_id in enumerate(own):
            place = {"index": row} if merged else {"file": number, "idx": row}
            sizes = {"objectsNum": len(pictures[image_id][0]), "width": WIDTH, "height": HEIGHT}
            info[image_id] = place | sizes
    name = "gqa_objects_merged_info.json" if merged else "gqa_objects_info.json"
    (folder / name).write_text(json.dumps(info, sort_keys=True))
    return folder / name if merged else folder


def merged_gqa_h5(folder, pictures):
    return gqa_h5(folder, pictures, merged=True)


WRITERS = [
    tsv,
    tsv_from_python_3,
    tsv_parts,
    zipped_tsv,
    lxmert_tsv,
    tmn_npz,
    openvqa_npz,
    gqa_h5,
    merged_gqa_h5,
]
