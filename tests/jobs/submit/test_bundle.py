import shlex

import pytest
from services import scenelab
from typer.main import get_command

from scenelab.jobs.cli import app
from scenelab.jobs.studies.plan import load_study
from scenelab.jobs.submit.bundle import pack
from scenelab.models.errors import InputError


def packed(text):
    return pack(get_command(app), shlex.split(text))


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_study_takes_its_recipes_along_from_wherever_they_lie(tmp_path, monkeypatch):
    (tmp_path / "studies").mkdir()
    (tmp_path / "base.yaml").write_text("train: {epochs: 3}")
    (tmp_path / "studies/other.yaml").write_text("train: {epochs: 5}")
    (tmp_path / "studies/mine.yaml").write_text(
        "recipe: ../base.yaml\nvariants: {a: , b: {recipe: other.yaml}}"
    )
    bundle, here = packed("ablate studies/mine.yaml --data d --dry-run"), load_study("studies/mine.yaml")
    bundle.write(tmp_path / "job")
    (tmp_path / "base.yaml").unlink()
    monkeypatch.chdir(tmp_path / "job")
    assert load_study(bundle.arguments[-1]) == here
    assert (tmp_path / "job/scenelab/jobs/studies/paper.yaml").exists()


def test_the_command_arrives_word_for_word_with_its_paths_made_absolute(tmp_path):
    (tmp_path / "my photos").mkdir()
    bundle = packed("""predict --no-crf first 'my photos' 's3://b/a; rm $x' --out labels --overlay""")
    assert shlex.split(bundle.entrypoint("python"))[3:] == [
        *["predict", f"--out={tmp_path}/labels", "--overlay", "--no-crf", "--"],
        *["first", f"{tmp_path}/my photos", "s3://b/a; rm $x"],
    ]


def test_the_name_follows_the_recipes_content(tmp_path):
    names = []
    for epochs in (1, 1, 2):
        (tmp_path / "r.yaml").write_text(f"train: {{epochs: {epochs}}}")
        names.append(packed("run --recipe r.yaml").name())
    assert names[0] == names[1] != names[2]


def test_settings_go_along_and_credentials_do_not(monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "RAY_AUTH_TOKEN"):
        monkeypatch.setenv(name, f"the {name}")
    environment = packed("list").environment
    assert environment["AWS_ENDPOINT_URL"] == "the AWS_ENDPOINT_URL"
    assert not any(word in name for name in environment for word in ("SECRET", "PASSWORD", "TOKEN"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:hidden@host")
    with pytest.raises(InputError, match=r"^MLFLOW_TRACKING_URI: it holds credentials"):
        packed("list")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenelab run", "without the word scenelab"),
        ("ui", "no command that a cluster can run"),
        ("potentials", "one of fit, show"),
        ("run --set train.epoch=1", "did you mean train.epochs"),
        ("run --recipe gone.yaml", "gone.yaml"),
        ("run --data s3://key:hidden@bucket", r"^s3://\*\*\*@bucket: it holds credentials"),
    ],
)
def test_a_wrong_command_is_refused_before_it_is_sent(text, message):
    with pytest.raises(InputError, match=message):
        packed(text)


def test_an_address_where_nothing_listens_is_not_blamed_on_the_token(port, tmp_path):
    address = f"http://127.0.0.1:{port}"
    done = scenelab(
        "job", "status", "--address", address, cwd=tmp_path, HOME=str(tmp_path), RAY_AUTH_TOKEN=""
    )
    assert (done.returncode, "no Ray dashboard answers" in done.stderr) == (2, True)
