"""Files as users have them become the right samples, or a message that names the file."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from user_models import model_file

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.digests import data_digest
from edge_cts.conformance.models.files import users_case
from edge_cts.conformance.models.given import Given

PIXELS = "import numpy\ndef preprocess(image):\n    return torch.tensor(numpy.array(image)).permute(2, 0, 1) / 255\n"
LENGTHS = "def preprocess(line):\n    return torch.tensor([[len(line), ord(line[0])]])\n"


def read(folder, inputs, more="", parameters="x", **given):
    address = model_file(folder, "return 1", inputs, parameters, more=more)
    return users_case(address.model, given=Given(**given)).model(0)


def pictures(folder, **by_path):
    for name, image in by_path.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, "PNG")
    return str(folder)


def grey(level):
    return Image.new("L", (4, 2), level)


def images(folder, more="", batch=1, **given):
    return read(folder, f"(torch.rand({batch}, 3, 2, 4),)", PIXELS + more, data=str(folder / "data"), **given)


def test_a_real_folder_gives_upright_rgb_images_and_their_labels(tmp_path):
    on_its_side = Image.new("RGB", (2, 4), (40, 40, 40))
    on_its_side.getexif()[0x0112] = 6
    deep = Image.fromarray(np.full((2, 4), 30 << 8, np.uint16))
    kinds = {"cat/a.PNG": grey(10), "cat/b.JPEG": Image.new("RGBA", (4, 2), (20, 20, 20, 9)), "dog/old/c.png": deep}
    pictures(tmp_path / "data", **kinds)
    on_its_side.save(tmp_path / "data/dog/z.png", exif=on_its_side.getexif())
    for stray in (".DS_Store", "cat/._a.PNG", "cat/Thumbs.db", "README.md", ".cache/x", "__MACOSX/y"):
        (tmp_path / "data" / stray).parent.mkdir(exist_ok=True)
        (tmp_path / "data" / stray).write_text("no image")
    samples = list(images(tmp_path, program="given.pte").task.samples())
    assert [(round(255 * float(s.calls[0][0].mean())), int(s.label)) for s in samples] == [
        (10, 0),
        (20, 0),
        (30, 1),
        (40, 1),
    ]
    assert all(sample.calls[0][0].is_contiguous() for sample in samples)


def test_data_is_split_over_all_classes_and_batched_like_the_example(tmp_path):
    pictures(tmp_path / "data", **{f"{'ab'[level // 5]}/{level}.png": grey(level) for level in range(10)})
    model = images(tmp_path, "CLASSES = ['b', 'a']", batch=3)

    def levels(call):
        return (call[0][:, 0, 0, 0] * 255).round().tolist()

    assert [levels(call) for call in model.recipe.calibration()] == [[2, 7, 2]]
    assert [(levels(s.calls[0]), s.label.tolist(), s.rows) for s in model.task.samples()] == [
        ([0, 1, 3], [1, 1, 1], None),
        ([4, 5, 6], [1, 0, 0], None),
        ([8, 9, 8], [0, 0], 2),
    ]


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("a/broken.jpg", None, r"broken\.jpg: it cannot be read as an image"),
        ("a/wide.png", Image.new("L", (5, 2)), r"wide\.png: input 0 has the shape \[1, 3, 2, 5\]"),
        ("loose.png", grey(0), r"loose\.png: it is in no subfolder"),
        ("bird/1.png", grey(0), "bird: no class"),
    ],
)
def test_a_bad_image_is_named(tmp_path, name, image, message):
    pictures(tmp_path / "data", **{"a/1.png": grey(1), name: image or grey(0)})
    if image is None:
        (tmp_path / "data" / name).write_bytes((tmp_path / "data" / name).read_bytes()[:40])
    with pytest.raises(UsageError, match=message):
        images(tmp_path, "CLASSES = ['a']", program="given.pte")


def test_text_may_have_a_bom_and_crlf(tmp_path):
    def lines(content):
        (tmp_path / "a.txt").write_bytes(content)
        model = read(tmp_path, "(torch.tensor([[0, 1]]),)", LENGTHS, data=str(tmp_path / "a.txt"), program="given.pte")
        return [sample.calls[0][0].tolist() for sample in model.task.samples()]

    assert lines("\ufeffone\r\n\r\néé\r\n".encode()) == lines("one\néé".encode()) == [[[3, 111]], [[2, 233]]]
    with pytest.raises(UsageError, match=r"a\.txt: it is not text in UTF-8"):
        lines("one".encode("utf-16"))
    with pytest.raises(UsageError, match="holds no samples"):
        lines(b"\n")


def arrays(folder, save=np.savez, **held):
    save(folder / "a.npz", **held)
    inputs = "{'x': torch.rand(1, 2), 'ids': torch.ones(1, dtype=torch.long)}"
    return read(folder, inputs, parameters="x, ids", data=str(folder / "a.npz"), program="given.pte")


X, IDS = np.arange(6.0).reshape(3, 2), np.arange(3, dtype=">i4")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_are_matched_by_name_and_get_the_examples_types(tmp_path, save):
    *_, last = arrays(tmp_path, save, labels=IDS + 5, ids=IDS, x=X).task.samples()
    torch.testing.assert_close(last.calls[0], (torch.tensor([[4.0, 5.0]]), torch.tensor([2])))
    assert int(last.label) == 7


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"x": X, "tokens": IDS}, "it holds x, tokens, and must hold x, ids"),
        ({"x": X, "ids": IDS[:2]}, "x has 3, ids has 2"),
        ({"x": X.astype(np.uint8), "ids": IDS}, "input 0 is torch.uint8"),
        ({"x": np.asfortranarray(X), "ids": IDS}, "x is stored column by column"),
        ({"x": X, "ids": IDS.astype(object)}, "ids must hold numbers"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(tmp_path, held, message):
    with pytest.raises(UsageError, match=message):
        arrays(tmp_path, **held)


ENDLESS = "def evaluation_data():\n    while True:\n        yield torch.rand(1, 2), 0\n"


def test_samples_are_streamed_and_the_same_every_time(tmp_path):
    task = read(tmp_path, "(torch.rand(1, 2),)", ENDLESS).task
    first, second = ([sample.calls for sample in itertools.islice(task.samples(), 5)] for _ in range(2))
    torch.testing.assert_close(first, second)


def test_a_dynamic_size_must_be_within_its_range(tmp_path):
    more = "def dynamic_shapes(): return {'x': {1: Dim('n', max=5)}}\ndef evaluation_data(): return [torch.rand(1, %d)]"
    assert read(tmp_path, "(torch.rand(1, 2),)", more % 5).inputs[-1][0].shape == (1, 5)
    with pytest.raises(UsageError, match=r"sample 1 of evaluation_data\(\).* exported for \[1, 1 to 5\]"):
        read(tmp_path, "(torch.rand(1, 2),)", more % 6)


@pytest.mark.parametrize(
    ("more", "given", "message"),
    [
        ("", {"max_loss": 0.01}, "--max-loss needs data"),
        ("MAX_LOSS = 0.01", {}, "MAX_LOSS needs data"),
        (ENDLESS, {"max_loss": 1.0}, "is a share"),
        (ENDLESS, {"max_loss": float("nan")}, "must be above 0"),
        (ENDLESS + "def metric(output, label): return 0", {}, "HIGHER_IS_BETTER"),
        ("def evaluation_data(): return []", {}, "gives no samples"),
        ("def evaluation_data(): return [1 / 0]", {}, r"evaluation_data\(\) raised ZeroDivisionError"),
        ("def evaluation_data(): return ['a.png']", {}, "neither inputs like the example's"),
        ("", {"data": "."}, "does not say how images would become its inputs"),
        ("", {"data": "nowhere"}, "no such file or folder"),
    ],
)
def test_what_cannot_be_heeded_is_refused(tmp_path, more, given, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, "(torch.rand(1, 2),)", more, **given)


def test_a_changed_image_or_label_changes_the_digest(tmp_path):
    def digest():
        return data_digest(images(tmp_path), Given(data=data))

    data = pictures(tmp_path / "data", **{f"a/{level}.png": grey(level) for level in range(9)})
    first, again = digest(), digest()
    pictures(tmp_path / "data", **{"a/8.png": grey(99)})
    second = digest()
    (tmp_path / "data/a").rename(tmp_path / "data/b")
    assert first == again and len({first, second, digest()}) == 3
