from pathlib import Path

import pytest
from layouts import DRAWN, photo, save
from readings import warnings_of, write_named

from scenelab.pipeline.context import Context
from scenelab.pipeline.ingest.check import check


def test_every_file_is_read_or_listed_with_a_reason(workspace, tmp_path):
    write_named(tmp_path, "123", "img/tile_{}.png", "mask/mask_{}.png")
    others = ["README.md", ".DS_Store", "previews/1.jpg", "<i>.py"]
    for name in others:
        save(tmp_path, name, b"x")
    save(tmp_path, "splits/test.txt", "tile_3")
    save(tmp_path, "dataset.yaml", "validation: 0")
    result = check(Context(workspace), tmp_path)
    read = {"photos": 3, "masks": 3, "class tables": 1, "split lists": 1, "settings": 1}
    assert {role: count for role, count in result.files.items() if count} == read
    assert {entry.file for entry in result.unused if entry.reason} == {
        str(tmp_path / name) for name in others
    }
    assert (result.warnings, result.pairing) == ([], ["tile_{id} with mask_{id}"])
    assert result.split_origins["test"] == "the list splits/test.txt"
    assert "Unused: 1 × hidden" in str(result)
    assert "&lt;i&gt;.py" in Path(result.page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content", "likeness"),
    [
        ("hard_test_cases.txt", "a", "a split list"),
        ("test.txt", "", "a split list"),
        ("folds.yaml", "one: [a]", "a split list"),
        ("held_back.txt", "b.jpg", "a split list"),
        ("category_colours.json", "{}", "a class table"),
        ("obj.names", "a\nc\nb", "a class table"),
        ("second_opinion/a.png", DRAWN, "a mask"),
        ("labels/old/z.png", DRAWN, "a mask"),
        ("x/z.png", photo(0), "a photo"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unused_file_that_may_matter_is_a_warning(tmp_path, name, content, likeness):
    write_named(tmp_path, "ab", "x/{}.jpg", "y/{}.png")
    save(tmp_path, "dataset.yaml", 'photos: "x/{id}.jpg"\nmasks: "y/{id}.png"')
    save(tmp_path, name, content)
    assert f"{name}: it looks like {likeness}" in warnings_of(tmp_path)
