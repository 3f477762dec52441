"""A server's images a second under eight clients, against a bare loop, with a promotion in the middle.

Usage: serving.py PHOTOS RUN OTHER_RUN, with a folder of JPEG files and two runs of one recipe. They become
versions of the registered model `benchmark`, in the current workspace. It also compares the server's labels
for a mosaic of 1920×720 with those of `predict`.
"""

import http.client
import io
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import Row, at_least, print_table
from urllib3 import encode_multipart_formdata

from scenelab import api
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.deploy.export.photos import mosaic

CLIENTS, SECONDS, ROUNDS, PORT, MODEL = 8, 12, 3, 8765, "models:/benchmark@champion"


def post(connection: http.client.HTTPConnection, photo: bytes) -> tuple[int, str, bytes]:
    body, kind = encode_multipart_formdata({"image": ("photo", photo)})
    connection.request("POST", "/labels", body, {"Content-Type": kind})
    answer = connection.getresponse()
    return answer.status, answer.headers["X-Model-Version"], answer.read()


def rate(threads: int, worker: Callable[[], Callable[[bytes], object]], photos: list[bytes]) -> float:
    def count(_: int) -> int:
        work, done, turns = worker(), 0, cycle(photos)
        while time.monotonic() < started + SECONDS:
            work(next(turns))
            done += 1
        return done

    started = time.monotonic()
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return sum(pool.map(count, range(threads))) / (time.monotonic() - started)


if __name__ == "__main__":
    folder, first, second = sys.argv[1:]
    photos, answers = [path.read_bytes() for path in sorted(Path(folder).glob("*.jpg"))[:64]], Counter()

    def client() -> Callable[[bytes], object]:
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        return lambda photo: answers.update([post(connection, photo)[:2]])

    def bare() -> float:
        """It decodes and labels, on a thread for each core, and encodes nothing."""
        with this_computer.memory_reused():
            return rate(this_computer.usable_threads(), lambda: model.predict, photos)

    api.promote(first, "benchmark", progress=False)
    (model := api.load_model(MODEL)).warm_up()
    loops = [bare() for _ in range(ROUNDS)]  # while no Ray runs
    with api.serve(MODEL, port=PORT, progress=False), ThreadPoolExecutor(1) as beside:
        served = [rate(CLIENTS, client, photos) for _ in range(ROUNDS)]
        large = mosaic([np.asarray(Image.open(io.BytesIO(photo))) for photo in photos[::8]], (720, 1920))
        Image.fromarray(large).save(encoded := io.BytesIO(), "PNG")
        labels = Image.open(
            io.BytesIO(post(http.client.HTTPConnection("127.0.0.1", PORT), encoded.getvalue())[2])
        )
        load = beside.submit(lambda: [rate(CLIENTS, client, photos) for _ in range(2)])
        time.sleep(SECONDS / 2)
        api.promote(second, "benchmark", progress=False)
        during = statistics.mean(load.result())
    loop, server = statistics.median(loops + [bare() for _ in range(ROUNDS)]), statistics.median(served)
    print_table(
        [
            Row(
                "images a second", f"{server:.1f}", f"a bare loop, {loop:.1f}", *at_least(server / loop, 0.8)
            ),
            Row("with a promotion", f"{during:.1f}", "the same", f"{during / loop:.2f}×"),
            Row(
                "the mosaic's labels", f"{(np.asarray(labels) == model.predict(large)).mean():.3%}", "predict"
            ),
            *(Row(f"status {status} from {version}", f"{n:,}") for (status, version), n in answers.items()),
        ]
    )
