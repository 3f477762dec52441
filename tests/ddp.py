"""Trainings on two DDP workers, without Ray: plain processes that meet through a file."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from scenelab.models.parts import with_parts


def train_on_two_workers(jobs, folder):
    """Returns each job's last checkpoint."""
    (folder / "jobs").write_bytes(pickle.dumps(with_parts(jobs)))
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen([sys.executable, __file__, folder, rank], env=os.environ | loopback) for rank in "01"
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [job.checkpoints.newest() for job in jobs]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=int(sys.argv[2]))
    for job in pickle.loads((folder / "jobs").read_bytes()):
        job.run(torch.device("cpu"), map, lambda event: None)
    dist.destroy_process_group()
