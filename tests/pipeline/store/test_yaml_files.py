import pytest

from scenelab.models import InputError
from scenelab.pipeline.store.yaml_files import parse_yaml


def test_a_key_may_override_a_merged_one_but_not_be_written_twice():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, x: 2}", "study")["b"] == {"x": 2, "y": 1}
    with pytest.raises(InputError, match=r"line 2 \(x is given twice"):
        parse_yaml("a: 1\nb: {<<: {x: 1, x: 2}}", "study")
