import base64
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scenelab import api
from scenelab.pipeline.storage.credentials import holds_secret, redacted, without_secrets


@pytest.mark.parametrize(
    "uri",
    [
        "s3://key:hid/den@bucket/a",
        "https://me:hidden@host:1/a",
        "https://host/a?X-Amz-Signature=hidden&b=1",
        "mysql://host/mlflow?passwd=hidden",
        "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhidden",
    ],
)
def test_secrets_in_addresses_are_recognised(uri):
    assert holds_secret(uri)
    assert "hid" not in without_secrets(uri) + redacted(f"the request to {uri} failed")


@pytest.mark.parametrize("uri", ["http://127.0.0.1:80/photo@2x.png", "s3://bucket/a@b?region=eu-west-1"])
def test_other_addresses_are_left_alone(uri):
    assert (holds_secret(uri), redacted(uri)) == (False, uri)


def test_a_password_is_hidden_whatever_characters_it_has(monkeypatch):
    rng = random.Random(0)
    for _ in range(500):
        password = "".join(rng.choices([*"/?#@:&=%[] \\'ü", "77", "QQ", "://"], k=6))
        uri = f"https://{rng.choice(['me', 'first.last', 'me@team.org'])}:{password}@host:5000/path"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert (holds_secret(uri), without_secrets(uri)) == (True, "https://host:5000/path")
        assert redacted(f"{uri} failed") == "https://***@host:5000/path failed"


@pytest.mark.parametrize("password", ["QQ?ZZ", "QQ/ZZ", "QQ#Z@Z [Z]"])
def test_a_tracking_password_reaches_its_server_and_no_message(password, tmp_path, monkeypatch):
    sent = []

    class Guard(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode())
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Guard) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        # A library that took this user for the host would still stay on this computer.
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://localhost:{password}@127.0.0.1:{server.server_port}"
        )
        with pytest.raises(api.ExplainedError, match="asks for credentials") as error:
            api.rollback("streets", workspace=tmp_path, progress=False)
    assert sent == [f"localhost:{password}"]
    assert "QQ" not in f"{error.value} {error.value.__cause__}"


@pytest.mark.parametrize("password", ["QQ?ZZ", "QQ/ZZ", "QQ#Z@Z [Z]"])
def test_the_password_of_a_source_or_a_bucket_is_in_no_message(password, tmp_path, caplog):
    caplog.set_level("INFO", "scenelab")
    with pytest.raises(api.InputError, match="a password cannot be part") as source:
        api.ingest(f"http://localhost:{password}@127.0.0.1:1/a.zip", workspace=tmp_path, progress=False)
    with pytest.raises(api.InputError, match="credentials in this URI") as bucket:
        api.du(workspace=f"s3://key:{password}@team/a?endpoint_override=127.0.0.1:1", progress=False)
    assert re.findall("QQ|ZZ", f"{source.value} {bucket.value} {caplog.text}") == []
