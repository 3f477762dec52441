import json

import pytest

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import Document, NewerFormatError


class Count(Document):
    KIND = "count"
    name: str
    images: dict[str, int]
    share: float = 0.25


COUNT = Count(name="Straße", images={"train": 9, "val": 3})


@pytest.fixture
def path(tmp_path):
    COUNT.write(tmp_path / "count.json")
    return tmp_path / "count.json"


def test_every_flipped_bit_is_reported_as_damage(path):
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        for bit in range(8):
            damaged = whole[:place] + bytes([byte ^ 1 << bit]) + whole[place + 1 :]
            with pytest.raises(InputError, match="not a readable count") as error:
                Count.parse(damaged, path)
            assert not isinstance(error.value, NewerFormatError)


def test_a_document_without_a_checksum_opens(path):
    path.write_text(COUNT.model_dump_json())
    assert Count.read(path) == COUNT


def test_neither_new_fields_nor_other_line_ends_are_damage(path):
    class Later(Count):
        tiles: int = 4

    path.write_bytes(json.dumps(json.loads(path.read_bytes()), indent=4).replace("\n", "\r\n").encode())
    assert (Count.read(path), Later.read(path).tiles) == (COUNT, 4)


def test_deep_nesting_is_damage(path):
    path.write_text("[" * 100_000)
    assert Count.read_if_sound(path) is None
