"""Writes synthetic label maps in each layout that users bring. Indices are into NAMES, and 255 is void."""

import json

import numpy as np
from PIL import Image
from scipy.io import savemat

NAMES = ["background", "no", "Straße, 2"]
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[[1, 2, 255]] = (200, 30, 30), (0, 120, 255), (224, 224, 192)
SIZE = (12, 16)


def save(root, name, content, **options):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        (root / name).write_bytes(content)
    elif isinstance(content, str):
        (root / name).write_text(content, encoding="utf-8", newline="")
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(
            root / name, **options
        )


def photo(seed, size=SIZE):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def write_pairs(root, maps, image, label, encode=lambda labels: labels):
    for seed, (name, labels) in enumerate(maps.items()):
        save(root, image.format(name), photo(seed, labels.shape))
        save(root, label.format(name), encode(labels))


def names_of(maps, names=NAMES):
    table = np.array([*names, *[None] * (256 - len(names))])
    return {name: table[labels].tolist() for name, labels in maps.items()}


def with_palette(labels):
    picture = Image.fromarray(labels)
    picture.putpalette(COLOURS.tobytes())
    return picture


def folder(root, maps):
    write_pairs(root, maps, "images/train/{}.jpg", "labels/train/{}.png")
    save(root, "classes.txt", "\n".join(NAMES))
    return NAMES


def flat(root, maps):
    write_pairs(
        root,
        maps,
        "{}.jpg",
        "{}_mask.png",
        lambda labels: np.array([0, 9, 200, *[77] * 253], np.uint8)[labels],
    )
    save(root, "dataset.yaml", 'classes:\n  background: 0\n  no: [9, 10]\n  "Straße, 2": 200\nvoid: 77\n')
    return NAMES


def kaggle(root, maps):
    write_pairs(root, maps, "train/{}.png", "train_labels/{}_L.png", lambda labels: COLOURS[labels])
    rows = [
        f'"{name}",{r},{g},{b}'
        for name, (r, g, b) in zip([*NAMES, "Void"], COLOURS[[0, 1, 2, 255]], strict=True)
    ]
    save(root, "class_dict.csv", "\n".join(["name,r,g,b", *rows]))
    save(root, "dataset.yaml", "void: [Void]")
    return NAMES


def cvat(root, maps):
    write_pairs(root, maps, "JPEGImages/{}.jpg", "SegmentationClass/{}.png", lambda labels: COLOURS[labels])
    rows = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, COLOURS, strict=False)]
    save(root, "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *rows]))
    save(root, "ImageSets/Segmentation/default.txt", "\n".join(maps))
    save(root, "dataset.yaml", 'void: ["#e0e0c0"]')
    return NAMES


def voc(root, maps):
    root /= "VOCdevkit/VOC2012"
    write_pairs(root, maps, "JPEGImages/{}.jpg", "SegmentationClass/{}.png", with_palette)
    save(root, "JPEGImages/for detection only.jpg", photo(99))
    for name in ("train", "trainval"):
        save(root, f"ImageSets/Segmentation/{name}.txt", "\n".join(maps))
    return ["background", "aeroplane", "bicycle"]


def cityscapes(root, maps):
    ids = np.array([7, 26, 33, *[4] * 253], np.uint8)
    image, label = "leftImg8bit/train/ulm/{}_leftImg8bit.png", "gtFine/train/ulm/{}_gtFine_labelIds.png"
    write_pairs(root, maps, image, label, lambda labels: ids[labels])
    return ["road", "car", "bicycle"]


def ade20k(root, maps):
    write_pairs(
        root, maps, "images/training/{}.jpg", "annotations/training/{}.png", lambda labels: labels + 1
    )
    rows = [
        "Idx\tRatio\tTrain\tVal\tName",
        "1\t0\t0\t0\twall, side",
        "2\t0\t0\t0\tscreen, crt",
        "3\t0\t0\t0\tscreen, tv",
    ]
    save(root, "objectInfo150.txt", "\n".join(rows))
    return ["wall", "screen, crt", "screen, tv"]


def camvid(root, maps):
    write_pairs(root, maps, "train/{}.png", "trainannot/{}.png", lambda labels: labels.clip(max=11))
    return ["Sky", "Building", "Pole"]


def camvid_colour(root, maps):
    write_pairs(root, maps, "frames/{}.png", "labelled/{}_L.png", lambda labels: COLOURS[labels])
    names = {0: "Void", 1: "LaneMkgsDriv", 2: "Wall", 255: "Child"}
    save(root, "label_colors.txt", "\n".join("{} {} {}\t{}".format(*COLOURS[i], n) for i, n in names.items()))
    return [None, "Road", "Building"]


def siftflow(root, maps):
    save(root, "TestSet1.txt", f"{next(iter(maps))}.jpg")
    (root / "SemanticLabels").mkdir()
    for seed, (name, labels) in enumerate(maps.items()):
        save(root, f"Images/{name}.jpg", photo(seed, labels.shape))
        savemat(root / f"SemanticLabels/{name}.mat", {"S": labels + 1, "names": np.array(NAMES, object)})
    return NAMES


def coco_panoptic(root, maps):
    masks = "annotations/panoptic_train2017/{}.png"
    write_pairs(
        root, maps, "train2017/{}.jpg", masks, lambda labels: np.dstack([labels + 1, 0 * labels, 0 * labels])
    )
    segments = [{"id": i + 1, "category_id": i} for i in range(3)]
    content = {
        "images": [
            {"id": name, "file_name": f"{name}.jpg", "height": len(labels), "width": len(labels.T)}
            for name, labels in maps.items()
        ],
        "annotations": [{"image_id": n, "file_name": f"{n}.png", "segments_info": segments} for n in maps],
        "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)],
    }
    save(root, "annotations/panoptic_train2017.json", json.dumps(content))
    return NAMES


def numbered(root, maps):
    """Names that share only a part."""
    write_pairs(root, maps, "img/{}.png", "mask/{}_manual1.png")
    save(root, "id2label.json", json.dumps(dict(enumerate(NAMES))))
    save(root, "dataset.yaml", "void: 255")
    return NAMES


def patterns(root, maps):
    write_pairs(root, maps, "train/rgb/{}.tif", "x/{}_seg.png")
    lines = 'photos: "{split}/rgb/{id}.tif"\nmasks: "x/{id}_seg.png"\nvoid: 255\n'
    save(root, "dataset.yaml", f"{lines}classes: {json.dumps(NAMES)}")
    return NAMES


def binary_masks(root, maps):
    for index, name in ((1, "b"), (2, "c_d"), (255, "unsure")):
        write_pairs(root, maps, "{}.jpg", f"{{}}_{name}.png", lambda labels, index=index: labels == index)
    lines = 'photos: "{id}.jpg"\nmasks: "{id}_{class}.png"\nclasses: [a, b, c_d, unsure]\nvoid: unsure'
    save(root, "dataset.yaml", lines)
    return ["a", "b", "c_d"]


def table(root, maps):
    write_pairs(root, maps, "{}.jpg", "x/{}-7.png")
    save(root, "pairs.csv", "\n".join(["mask,photo", *(f"x/{name}-7.png,{name}.jpg" for name in maps)]))
    save(root, "dataset.yaml", f"table: pairs.csv\nclasses: {json.dumps(NAMES)}\nvoid: 255")
    return NAMES


MASK_LAYOUTS = [
    numbered,
    patterns,
    binary_masks,
    table,
    folder,
    flat,
    kaggle,
    cvat,
    voc,
    cityscapes,
    ade20k,
    camvid,
    camvid_colour,
    siftflow,
    coco_panoptic,
]

# The layouts of shapes all draw this: a box of class 1 with a smaller one of class 2 on it.
BOXES = [(1, 2, 1, 12, 9), (2, 4, 3, 8, 6)]
DRAWN = np.zeros(SIZE, np.uint8)
for index, left, top, right, bottom in BOXES:
    DRAWN[top:bottom, left:right] = index


def corners(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def labelme_file(shapes, **fields):
    size = {"imageHeight": SIZE[0], "imageWidth": SIZE[1]}
    return json.dumps({"shapes": shapes, "imagePath": "a.jpg", "imageData": None} | size | fields)


def labelme(root):
    shapes = [
        {
            "label": NAMES[i],
            "points": corners(left, top, right - 1, bottom - 1).tolist(),
            "shape_type": "polygon",
        }
        for i, left, top, right, bottom in BOXES
    ]
    save(root, "a.jpg", photo(0))
    save(root, "a.json", labelme_file(shapes))


def yolo(root):
    outlines = [(i, corners(left, top, right - 1, bottom - 1)) for i, left, top, right, bottom in BOXES[::-1]]
    lines = [
        f"{i - 1} " + " ".join(f"{v:.6f}" for v in (points / SIZE[::-1]).ravel()) for i, points in outlines
    ]
    save(root, "train/images/a.jpg", photo(0))
    save(root, "train/labels/a.txt", "\n".join(lines))
    save(root, "data.yaml", "train: ../train/images\nnc: 2\nnames: [no, 'Straße, 2']")


def coco(root):
    content = {
        "images": [{"id": 0, "file_name": "a.jpg", "height": SIZE[0], "width": SIZE[1]}],
        "categories": [{"id": i, "name": NAMES[i]} for i in (1, 2)],
        "annotations": [
            {"id": i, "image_id": 0, "category_id": i, "segmentation": [corners(*box).ravel().tolist()]}
            for i, *box in BOXES
        ],
    }
    save(root, "train/a.jpg", photo(0))
    save(root, "train/_annotations.coco.json", json.dumps(content))


SHAPE_LAYOUTS = [labelme, yolo, coco]


def random_maps(seed, count=3):
    rng = np.random.default_rng(seed)
    values = np.array([0, 1, 2, 255], np.uint8)
    return {f"Img {n}.v2 é": rng.choice(values, rng.integers(1, 20, 2)) for n in range(count)}
