"""Explains why PyTorch cannot use a computer's NVIDIA GPUs."""

import os
import socket
import subprocess
from importlib.metadata import version

from scenelab.models.errors import ExplainedError

LEAST_DRIVERS = {12: 525, 13: 580}  # by the CUDA version that PyTorch is built for


def release(package: str) -> str:
    """Returns a package's version without its build, such as +cu130."""
    return version(package).partition("+")[0]


def _reinstall() -> str:
    """Returns a command in which uv chooses the build by the driver, and leaves all versions as they are."""
    pins = " ".join(
        f"--reinstall-package {name} {name}=={release(name)}" for name in ("torch", "torchvision")
    )
    return f"`pip install uv && uv pip install --torch-backend=auto {pins}`"


def nvidia_driver() -> str | None:
    """Returns the version of NVIDIA's driver, if it has a GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
        return answer.stdout.split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return None


def gpu_trouble() -> tuple[str, str] | None:
    """Returns the cause and the fix, if this computer has a GPU that PyTorch does not see."""
    import torch

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or torch.cuda.is_available():
        return None
    driver = nvidia_driver()
    if not driver:
        return None
    if not torch.version.cuda:
        return f"PyTorch {torch.__version__} is built without CUDA.", f"run {_reinstall()}."
    least = LEAST_DRIVERS.get(int(torch.version.cuda.split(".")[0]), 0)
    if int(driver.split(".")[0]) < least:
        return (
            f"PyTorch is built for CUDA {torch.version.cuda}, which needs NVIDIA's driver {least} or later, "
            f"and this is {driver}.",
            f"update the driver, or install the PyTorch that suits it: {_reinstall()}.",
        )
    return (
        f"NVIDIA's driver {driver} has a GPU, and PyTorch sees none.",
        "check CUDA_VISIBLE_DEVICES, and in a container that LD_LIBRARY_PATH holds the driver's libcuda.",
    )


def require_gpu() -> None:
    """Raises if PyTorch cannot use this computer's GPU, which Ray counts without asking PyTorch."""
    if trouble := gpu_trouble():
        raise ExplainedError(f"the GPU of {socket.gethostname()}", *trouble)
