"""Finding photos that show the same picture, by a perceptual hash and locality-sensitive hashing.

The hash is the signs of a thumbnail's low DCT frequencies. Resizing, compression and brightness hardly
change them, and a flip or a quarter turn only negates or reorders them.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

SIDE, FREQUENCIES = 32, 12
BITS = FREQUENCIES**2
MOST_DISTANCE = 28  # in bits. Unrelated photos differ in about half of them
LEAST_DETAIL = 0.6  # the median coefficient, in grey levels. Below it, the signs are those of rounding
TABLES = 64
MOST_COMPARED = 3  # for each photo, in one bucket of one table

_PLACES = np.arange(SIDE)
# Frequency 0 is left out, as it holds horizons and gradients, which unrelated photos share.
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(FREQUENCIES) + 1, _PLACES + 0.5)) * (2 / SIDE) ** 0.5


def _blur(deviation: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((_PLACES[:, None] - _PLACES) / deviation) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


_HIGH_PASS, _NEARBY = np.eye(SIDE) - _blur(2), _blur(1.5)


def perceptual_hash(photo: Image.Image) -> bytes:
    """Empty for a photo that is too small or too plain to be recognised, such as a tile of water or sky."""
    if min(photo.size) < SIDE // 2:
        return b""
    grey = photo.convert("L").reduce(max(1, min(photo.size) // (4 * SIDE)))
    thumbnail = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BOX), float)
    if np.count_nonzero(np.abs(_COSINES @ thumbnail @ _COSINES.T) > LEAST_DETAIL) <= BITS // 2:
        return b""
    # With equal contrast everywhere, one bright spot in the same place does not make two photos alike.
    detail = _HIGH_PASS @ thumbnail @ _HIGH_PASS.T
    detail /= np.sqrt(_NEARBY @ detail**2 @ _NEARBY.T) + 0.5
    return np.packbits(_COSINES @ detail @ _COSINES.T > 0).tobytes()


def near_pairs(hashes: Sequence[bytes], sides: Sequence[str], within: str | None = None) -> np.ndarray:
    """Rows of two places in `hashes` and their distance, nearest first, for photos on different sides.

    Pairs that both lie on the side `within` count too. A photo is compared with a bounded number of others,
    so among very many that are all alike, it is paired with some and not with all.
    """
    places = np.flatnonzero([bool(entry) for entry in hashes])
    bits = np.unpackbits(np.frombuffer(b"".join(hashes), np.uint8)).reshape(-1, FREQUENCIES, FREQUENCIES)
    side_of = np.array(sides)[places]
    found = [np.empty((0, 3), np.int64)]
    for side in sorted(set(side_of)):
        own = np.flatnonzero(side_of == side)
        others = np.flatnonzero(side_of >= side if side == within else side_of > side)
        for first, second, distances in _search(bits[others], bits[own]) if others.size else ():
            ends = np.sort([places[others[first]], places[own[second]]], axis=0)
            found.append(np.column_stack([*ends, distances])[ends[0] != ends[1]])
    pairs = np.concatenate(found)
    pairs = pairs[np.argsort(pairs[:, 2], kind="stable")]
    return pairs[np.sort(np.unique(pairs[:, 0] * len(hashes) + pairs[:, 1], return_index=True)[1])]


def _search(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each table sorts the photos into buckets by some of their bits, and only a bucket's are compared."""
    rng, turned = np.random.default_rng(0), _flips_and_turns(first)
    columns = [np.ascontiguousarray(bits.reshape(-1, BITS).T) for bits in (turned, second)]
    words = [_words(bits) for bits in (turned, second)]
    width = max(len(first), len(second), 256).bit_length() + 2
    for _ in range(TABLES):
        chosen = rng.choice(BITS, width, replace=False)
        keys = [_keys(bits[chosen]) for bits in columns]
        # Both ways, so that each photo of either side gets its turn in a full bucket.
        forth, back = _bucket_mates(keys[0], keys[1], width, rng), _bucket_mates(keys[1], keys[0], width, rng)
        left, right = np.concatenate([forth, back[::-1]], axis=1)
        distances = np.bitwise_count(words[0][left] ^ words[1][right]).sum(axis=1, dtype=np.int64)
        near = distances <= MOST_DISTANCE
        yield left[near] % len(first), right[near], distances[near]


def _flips_and_turns(bits: np.ndarray) -> np.ndarray:
    """The hashes of all eight, one block after the other. A flip negates the odd frequencies."""
    odd = (np.arange(FREQUENCIES, dtype=np.uint8) + 1) % 2
    flips = [0 * odd, odd, odd[:, None], odd ^ odd[:, None]]
    return np.concatenate([turned ^ flip for turned in (bits, bits.swapaxes(1, 2)) for flip in flips])


def _words(bits: np.ndarray) -> np.ndarray:
    packed = np.packbits(bits.reshape(-1, BITS), axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


def _keys(bits: np.ndarray) -> np.ndarray:
    keys = np.zeros(bits.shape[1], np.int32)
    for row in bits:
        keys += keys + row
    return keys


def _bucket_mates(asking: np.ndarray, stored: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    """[2, N]: places in `asking`, each with up to MOST_COMPARED places in `stored` that have its key."""
    sizes = np.bincount(stored, minlength=1 << width)
    met = np.flatnonzero(sizes[asking])
    size, start = sizes[asking[met]], (np.cumsum(sizes) - sizes)[asking[met]]
    order, offset = np.argsort(stored, kind="stable"), rng.integers(size)
    mates = [np.stack([met, order[start + (offset + n) % size]])[:, size > n] for n in range(MOST_COMPARED)]
    return np.concatenate(mates, axis=1)
