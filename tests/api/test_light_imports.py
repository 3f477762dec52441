"""Commands answer soon because they do not import the slow libraries that they can do without."""

import subprocess
import sys
import tarfile

import pytest
from untrained import make_model, make_photo

SLOW = ["torch", "torch._dynamo", "timm", "mlflow", "ray", "matplotlib", "scipy.ndimage"]


def imported_by(call, folder):
    script = f"import sys; from scenelab import api; api.{call}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split()
    return [name for name in SLOW if name in modules]


@pytest.fixture
def retrained(pytestconfig, tmp_path):
    """A folder whose ./workspace has a registered model."""
    with tarfile.open(pytestconfig.rootpath / "tests/released/workspace-0ae3026.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("call", ["status('streets')", "inventory()"])
def test_a_look_at_the_workspace_needs_none(call, retrained):
    assert imported_by(call, retrained) == []


def test_gc_needs_no_pytorch(retrained):
    assert "torch" not in imported_by("gc(dry_run=True)", retrained)


def test_predict_with_dinov2_needs_only_pytorch(tmp_path):
    make_model(backbone="dinov2-small").save(tmp_path / "model")
    make_photo(40, 50).save(tmp_path / "photo.png")
    assert imported_by("predict('model', 'photo.png', 'out')", tmp_path) == ["torch"]
