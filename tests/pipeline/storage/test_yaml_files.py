import pytest

from scenelab.models.errors import InputError
from scenelab.pipeline.storage.yaml_files import parse_yaml


def test_a_key_may_override_a_merged_one_but_not_be_written_twice():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, x: 2}", "study")["b"] == {"x": 2, "y": 1}
    with pytest.raises(InputError, match=r"line 2 \(x is given twice"):
        parse_yaml("a: 1\nb: {<<: {x: 1, x: 2}}", "study")


def levels_of_aliases(template, levels, uses):
    lines = [f"a{n}: &a{n} " + template.format(", ".join([f"*a{n - 1}"] * uses)) for n in range(1, levels)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (levels_of_aliases("[{}]", 9, 9), "aliases repeat more than"),
        (levels_of_aliases("{{<<: [{}]}}", 7, 9), "aliases repeat more than"),
        (levels_of_aliases("[{}]", 2000, 1), "nests more than"),
        ("train: &a {more: *a}", "refers to what contains it"),
        ("classes: &a [*a]", "refers to what contains it"),
        ("{a: " * 200 + "1" + "}" * 200, "nests more than"),
        ("[" * 100_000, "nests more than"),
    ],
    ids=["bomb", "merged bomb", "chain", "mapping in itself", "list in itself", "deep", "very deep"],
)
def test_what_would_stall_or_overflow_a_reader_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text, "recipe")
