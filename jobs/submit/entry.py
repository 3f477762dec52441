"""What a submitted job runs: the command, with its results marked in the log."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile

from scenelab.jobs.submit import PARTS_FOLDER, RESULT
from scenelab.pipeline.compute.this_computer import core_count


def main() -> int:
    # ./workspace would lie in the job's own folder, which Ray deletes.
    environment = {"SCENELAB_WORKSPACE": "~/workspace", "COLUMNS": "120"} | dict(os.environ)
    if environment.get("OMP_NUM_THREADS") == "1":  # Ray's choice for the job's supervisor, which has no CPU
        environment["OMP_NUM_THREADS"] = str(core_count())
    command = [sys.executable, "-m", "scenelab.jobs", *sys.argv[1:]]
    signal.signal(signal.SIGTERM, lambda *_: None)  # a stop reaches the command too, which then says so
    # It runs in a copy. A node that shares the head's disk would unpack the job's folder anew, from under it.
    with tempfile.TemporaryDirectory(prefix="scenelab-job-") as copy:
        shutil.copytree(".", copy, dirs_exist_ok=True)
        paths = [copy, os.path.join(copy, PARTS_FOLDER), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=copy, env=environment) as process:
            for line in process.stdout or ():
                sys.stdout.buffer.write(RESULT.encode() + line)
                sys.stdout.buffer.flush()
    return process.returncode if process.returncode >= 0 else 1


if __name__ == "__main__":
    sys.exit(main())
