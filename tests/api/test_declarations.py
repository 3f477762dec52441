import inspect
import subprocess
import sys
from pathlib import Path, PurePath
from unittest.mock import MagicMock

import numpy as np
import pytest
from pydantic.fields import FieldInfo

from scenelab import api
from scenelab.api import options
from scenelab.api.declarations import checked
from scenelab.jobs.retrain.gate.rule import Limits, Rule
from scenelab.pipeline.deploy.serve.limits import RequestLimits


@pytest.mark.parametrize(
    ("call", "subject", "fix"),
    [
        (lambda: api.audit("a", top=True), "top", "it should be a valid integer."),
        (lambda: api.audit("a", top="3"), "top", "it should be a valid integer."),
        (lambda: api.gc(keep_days=True), "keep_days", "it should be a valid number."),
        (lambda: api.gc(keep_days=float("nan")), "keep_days", "it should be greater than or equal to 0."),
        (lambda: api.gc(dry_run="no"), "dry_run", "it should be a valid boolean."),
        (lambda: api.gc(dry_run=2), "dry_run", "it should be a valid boolean."),
        (lambda: api.gc(keep=1.5), "keep", "it should be a valid integer."),
        (lambda: api.gc(keep=np.True_), "keep", "it should be a valid integer."),
        (
            lambda: api.predict("a", ["b.png", 3], "c"),
            "images",
            "it should be a valid string, or be an instance of Path.",
        ),
        (lambda: api.cross_validate("a", 1), "folds", "it should be greater than or equal to 2."),
        (lambda: api.run(workers=True), "workers", "it should be a valid integer, or be a valid tuple."),
        (lambda: api.evaluate("a", "b", device="tpu"), "device", "it should be 'auto', 'cpu' or 'gpu'."),
        (lambda: api.evaluate("a", "b", scales=[1, True]), "scales", "it should be a valid number."),
        (lambda: api.ablate("a", "b", seeds=[-1]), "seeds", "it should be greater than or equal to 0."),
        (lambda: api.serve("a", port=65536).__enter__(), "port", "it should be less than or equal to 65535."),
    ],
)
def test_a_wrong_argument_is_named_with_its_fix(call, subject, fix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.InputError, match="it cannot be") as raised:
        call()
    assert (raised.value.subject, raised.value.fix) == (subject, fix)
    assert not list(tmp_path.iterdir())


def test_an_unknown_argument_is_pythons_own_error():
    with pytest.raises(TypeError, match="kep"):
        api.gc(kep=1)


@pytest.mark.parametrize("given", ["sky", ["sky"], {"sky"}, iter(["sky"])])
def test_one_value_or_any_iterable_arrives_as_a_list(given):
    @checked
    def take(categories: options.Categories):
        return categories

    assert take(given) == ["sky"]


class CloudPath:
    def __str__(self):
        return "s3://bucket/photos"

    def __fspath__(self):
        raise AssertionError("this would download it")


@pytest.mark.parametrize(
    ("function", "name", "given", "taken"),
    [
        (api.gc, "keep", np.int64(2), 2),
        (api.gc, "keep_days", np.float32(0.5), 0.5),
        (api.gc, "keep_days", 7, 7.0),
        (api.gc, "dry_run", 1, True),
        (api.evaluate, "flip", np.True_, True),
        (api.evaluate, "crf", 0, False),
        (api.evaluate, "progress", None, False),
        (api.evaluate, "scales", np.arange(1, 3), [1.0, 2.0]),
        (api.predict, "least_area", 50.0, 50),
        (api.predict, "least_area", 0, 0),
        (api.predict, "images", [PurePath("a"), Path("b")], ["a", Path("b")]),
        (api.ingest, "source", CloudPath(), "s3://bucket/photos"),
        (api.ingest, "workspace", PurePath("a"), "a"),
        (api.train, "workers", [np.int32(2), 8], (2, 8)),
        (api.train, "settings", iter(["train.epochs=3"]), ("train.epochs=3",)),
        (api.train, "recipe", api.Recipe(), api.Recipe()),
        (api.ablate, "seeds", np.arange(2), [0, 1]),
        (api.ablate, "settings", {"train.epochs=3"}, ("train.epochs=3",)),
    ],
)
def test_the_values_that_programs_pass_arrive_as_plain_ones(function, name, given, taken):
    arrived = checked_argument(function, name, given)
    assert (arrived, repr(arrived)) == (taken, repr(taken))


def test_any_callable_reports_progress():
    report = MagicMock()  # which is also iterable, and a path
    assert checked_argument(api.train, "progress", report) is report


def checked_argument(function, name, value):
    """Returns what the function would get for this argument."""

    def take(**given):
        return given[name]

    parameter = inspect.signature(function).parameters[name]
    take.__signature__ = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY)])
    return checked(take)(**{name: value})


def test_paths_stay_paths_and_texts_stay_texts():
    @checked
    def take(source: options.Source):
        return source

    assert (take("s3://a//b"), take(Path("a"))) == ("s3://a//b", Path("a"))


@pytest.mark.parametrize(
    ("function", "model"), [(api.retrain, Rule), (api.retrain, Limits), (api.serve, RequestLimits)]
)
def test_the_api_and_the_stages_agree_on_defaults_and_bounds(function, model):
    def bounds(field):
        return {repr(rule) for rule in field.metadata if type(rule).__module__ == "annotated_types"}

    parameters = inspect.signature(function).parameters
    shared = parameters.keys() & model.model_fields.keys()
    assert len(shared) >= 3
    for name in shared:
        assert parameters[name].default in (None, model.model_fields[name].default), name
        assert bounds(FieldInfo.from_annotation(parameters[name].annotation)) >= bounds(
            model.model_fields[name]
        )


def test_wrong_arguments_are_refused_before_pytorch_loads(tmp_path):
    script = """
import sys
from scenelab import api

for call in (
    lambda: api.run(workers=0),
    lambda: api.run(workers=2, engine="local"),
    lambda: api.train("gone", "a"),
    lambda: api.predict("gone", "a.png", "out"),
    lambda: api.predict("gone", "a.png", "out", pixel_size="3"),
    lambda: api.retrain("demo", "a", settings={"data.val_split": "test"}),
):
    try:
        call()
    except api.InputError:
        print("torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["False"] * 6
