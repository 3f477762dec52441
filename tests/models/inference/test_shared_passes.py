import threading

import numpy as np
import pytest
from services import wait_until
from untrained import make_model, make_photo

from scenelab.pipeline.compute.model_threads import on_threads

SIZES = [(24, 32)] * 5 + [(17, 41)] * 3


def label_all(model, before_pass):
    """The first pass waits until all other threads have asked for theirs."""
    forward, first = model.network._encode, threading.Event()

    def encode(padded, frozen):
        if not first.is_set():
            wait_until(
                lambda: len(model.network.forward._waiting) == len(SIZES) - len(padded), 60, interval=0.001
            )
            first.set()
        before_pass(len(padded))
        return forward(padded, frozen)

    model.network._encode = encode
    photos = [make_photo(*size, seed) for seed, size in enumerate(SIZES)]
    return photos, list(
        on_threads(model, lambda model, photo: model.predict(photo), photos, len(SIZES), True)
    )


def test_images_of_one_size_share_a_pass_and_keep_their_own_labels():
    batches = []
    photos, labels = label_all(model := make_model(), batches.append)
    assert (sum(batches), len(batches) <= 3) == (8, True)
    assert "forward" not in vars(model.network)
    np.testing.assert_equal(labels, make_model().predict(photos))


def test_a_failed_pass_fails_all_its_images_and_leaves_none_waiting():
    with pytest.raises(ZeroDivisionError):
        label_all(make_model(), lambda size: 1 / 0)


def test_a_list_that_is_labelled_in_batches_leaves_the_model_as_it_is():
    model, photos = make_model(), [make_photo(*size, seed) for seed, size in enumerate(SIZES)]
    np.testing.assert_equal(model._in_batches(photos, 1), model.predict(photos))
