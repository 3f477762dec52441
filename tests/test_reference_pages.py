import runpy
from pathlib import Path


def test_the_reference_pages_are_those_of_the_code():
    pages = runpy.run_path(str(Path(__file__).parents[1] / "docs/generate.py"))["pages"]()
    assert [path.name for path in pages] == ["commands.md", "api.md", "keys.md"]
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale: run `make docs`"
