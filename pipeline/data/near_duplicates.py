"""Finding photos that show the same picture, by a perceptual hash and locality-sensitive hashing.

The hash has two parts, and a match in either makes two photos near duplicates.

- The spectrum is the signs of a thumbnail's low DCT frequencies. Resizing and compression hardly change them,
  and a flip or a quarter turn only negates or reorders them.
- The texture says where the thumbnail is lighter than its surroundings. It survives another exposure, and two
  textures can be shifted against each other, as a second shot is seldom framed like the first.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from scenelab.pipeline.data.partition import connected

SIDE = 32
FREQUENCIES = 12
BITS = FREQUENCIES**2
TEXTURE_BYTES = SIDE**2 // 8
# Distances are in bits of BITS. Unrelated photos differ in about half of them.
MOST_DISTANCE = 28  # between spectra
MOST_TEXTURE_DISTANCE = 36  # across sides, where a false pair takes an image out of a score
MOST_GROUPED_DISTANCE = 43  # within a side, where a false pair only keeps two images together
SURE_TEXTURE_DISTANCE = 18
MOST_SHIFT = 2  # in pixels of the thumbnail
MOST_SHOTS = 32  # more photos than this with a like texture share a backdrop, as under a fixed camera
LEAST_DETAIL = 0.6  # the median coefficient, in grey levels. Below it, the signs are those of rounding
LEAST_TEXTURE = 0.12  # likewise, for the mean detail nearby
TABLES = 64
TEXTURE_TABLES = 24
KEY_FREQUENCIES = 8  # of the keys by which textures are looked up
KEY_SHIFT = 1.5
MOST_SHIFTED_PHOTOS = 10_000  # among more, a texture is looked up only where it lies
BATCH = 2048
MOST_COMPARED = 3  # for each photo, in one bucket of one table

_PLACES = np.arange(SIDE)
# Frequency 0 is left out, as it holds horizons and gradients, which unrelated photos share.
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(FREQUENCIES) + 1, _PLACES + 0.5)) * (2 / SIDE) ** 0.5


def _blur(deviation: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((_PLACES[:, None] - _PLACES) / deviation) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


_HIGH_PASS = np.eye(SIDE) - _blur(2)
_NEARBY = _blur(1.5)
_WIDE_HIGH_PASS = np.eye(SIDE) - _blur(3)
_SMOOTH = _blur(0.7)
_BAND_PASS = _SMOOTH @ _WIDE_HIGH_PASS


def perceptual_hash(photo: Image.Image) -> bytes:
    """Returns the spectrum and then the texture, without a part for which the photo is too small or plain."""
    if min(photo.size) < SIDE // 2:
        return b""
    grey = photo.convert("L").reduce(max(1, min(photo.size) // (4 * SIDE)))
    rounded, exact = (
        np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX), float)
        for image in (grey, grey.convert("F"))
    )
    return _spectrum(rounded) + _texture(exact)


def _spectrum(thumbnail: np.ndarray) -> bytes:
    """Stored models hold these bytes, so they must not change."""
    if np.count_nonzero(np.abs(_COSINES @ thumbnail @ _COSINES.T) > LEAST_DETAIL) <= BITS // 2:
        return b""
    # With equal contrast everywhere, one bright spot in the same place does not make two photos alike.
    detail = _HIGH_PASS @ thumbnail @ _HIGH_PASS.T
    detail /= np.sqrt(_NEARBY @ detail**2 @ _NEARBY.T) + 0.5
    return np.packbits(_COSINES @ detail @ _COSINES.T > 0).tobytes()


def _texture(thumbnail: np.ndarray) -> bytes:
    least = LEAST_TEXTURE * np.clip(thumbnail.max() / 128, 1 / 3, 1)  # a short exposure has less detail
    is_flat = _NEARBY @ np.abs(_BAND_PASS @ thumbnail @ _BAND_PASS.T) @ _NEARBY.T < least
    if is_flat.mean() > 0.5:
        return b""
    # In the logarithm, an exposure is a constant, which the high pass removes.
    detail = _WIDE_HIGH_PASS @ np.log(thumbnail + 8) @ _WIDE_HIGH_PASS.T
    detail /= np.sqrt(_NEARBY @ detail**2 @ _NEARBY.T) + 0.002
    # Flat areas get random bits, so that a clear sky or a black frame does not make two photos alike.
    noise = np.random.default_rng(zlib.crc32(thumbnail.tobytes())).random(thumbnail.shape) < 0.5
    return np.packbits(np.where(is_flat, noise, _SMOOTH @ detail @ _SMOOTH.T > 0)).tobytes()


def near_pairs(hashes: Sequence[bytes], sides: Sequence[str], within: str | None = None) -> np.ndarray:
    """Returns rows of two indices and their distance, nearest first, for like photos on different `sides`.

    Pairs that both lie on the side `within` count too. A photo is compared with a bounded number of others,
    so among very many that are all alike, it is paired with some and not with all.
    """
    spectra = [entry[: len(entry) % TEXTURE_BYTES] for entry in hashes]
    textures = [entry[len(entry) % TEXTURE_BYTES :] for entry in hashes]
    by_texture = _pairs(textures, sides, within, _alike_textures)
    first, second = np.array(sides)[by_texture[:, :2].T]
    by_texture = by_texture[(first == second) | (by_texture[:, 2] <= MOST_TEXTURE_DISTANCE)]
    clusters = connected(len(hashes), by_texture[:, :2])
    is_few = np.bincount(clusters)[clusters[by_texture[:, 0]]] <= np.clip(len(hashes) // 2, 8, MOST_SHOTS)
    is_sure = by_texture[:, 2] <= SURE_TEXTURE_DISTANCE
    pairs = np.concatenate([_pairs(spectra, sides, within, _alike_spectra), by_texture[is_few | is_sure]])
    pairs = pairs[np.argsort(pairs[:, 2], kind="stable")]
    return pairs[np.sort(np.unique(pairs[:, 0] * len(hashes) + pairs[:, 1], return_index=True)[1])]


class _Matches(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    distances: np.ndarray


def _pairs(
    parts: Sequence[bytes],
    sides: Sequence[str],
    within: str | None,
    search: Callable[[np.ndarray, np.ndarray], Iterator[_Matches]],
) -> np.ndarray:
    """As `near_pairs`, by one part of the hashes, unsorted and with repeats."""
    indices = np.flatnonzero([bool(entry) for entry in parts])
    found = [np.empty((0, 3), np.int64)]
    if not indices.size:
        return found[0]
    packed = np.frombuffer(b"".join(parts), np.uint8).reshape(len(indices), -1)
    side_of = np.array(sides)[indices]
    for side in sorted(set(side_of)):
        members = np.flatnonzero(side_of == side)
        others = np.flatnonzero(side_of >= side if side == within else side_of > side)
        for first, second, distances in search(packed[others], packed[members]) if others.size else ():
            ends = np.sort([indices[others[first]], indices[members[second]]], axis=0)
            found.append(np.column_stack([*ends, distances])[ends[0] != ends[1]])
    return np.concatenate(found)


def _alike_spectra(first: np.ndarray, second: np.ndarray) -> Iterator[_Matches]:
    turned = _flips_and_turns(_squares(first))
    upright = _squares(second)
    for left, right, distances in _candidates(turned, upright, TABLES, MOST_DISTANCE):
        yield _Matches(left % len(first), right, distances)


def _alike_textures(first: np.ndarray, second: np.ndarray) -> Iterator[_Matches]:
    turns, left, right = _texture_candidates(first, second)
    upright = _rows(_squares(second))
    for turn in np.unique(turns):
        bits = _squares(first).swapaxes(1, 2) if turn >= 4 else _squares(first)
        turned = _rows(bits[:, :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1])
        for batch in _batches(np.flatnonzero(turns == turn)):
            distances = _shifted_distances(turned[left[batch]], upright[right[batch]])
            near = distances <= MOST_GROUPED_DISTANCE
            yield _Matches(left[batch][near], right[batch][near], distances[near])


def _texture_candidates(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the pairs worth comparing, as three arrays: the turn of the first, the first and the second."""
    steps = (0, -KEY_SHIFT, KEY_SHIFT) if max(len(first), len(second)) <= MOST_SHIFTED_PHOTOS else (0,)
    turned = _flips_and_turns(_texture_keys(first, 0, 0))
    codes = [
        found.first * len(second) + found.second
        for down, right in product(steps, steps)
        for found in _candidates(
            turned, _texture_keys(second, down, right), TEXTURE_TABLES, KEY_FREQUENCIES**2 // 4
        )
    ]
    return np.unravel_index(np.unique(np.concatenate(codes)), (8, len(first), len(second)))


def _shifted_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The least distance of each pair of textures over all shifts. A texture's rows are 32-bit numbers."""
    inner = SIDE - 2 * MOST_SHIFT
    mask = np.uint32((1 << inner) - 1)
    middle = (first.T[MOST_SHIFT:-MOST_SHIFT] >> MOST_SHIFT & mask).copy()
    shifts = range(2 * MOST_SHIFT + 1)
    moved = [(second.T >> shift & mask).copy() for shift in shifts]
    counts = [
        np.bitwise_count(middle ^ rows[top : top + inner]).sum(axis=0, dtype=np.uint16)
        for rows, top in product(moved, shifts)
    ]
    return np.min(counts, axis=0).astype(np.int64) * BITS // inner**2


def _texture_keys(textures: np.ndarray, down: float, right: float) -> np.ndarray:
    """The signs of the lowest frequencies in the middle of each shifted texture."""
    angles = np.pi / SIDE * (_PLACES + 0.5 + np.array([[[down]], [[right]]]))
    frequencies = np.arange(KEY_FREQUENCIES)[:, None] + 1
    rows, columns = (np.cos(frequencies * angles) * np.sin(angles).clip(0)).astype(np.float32)
    signs = (_squares(batch) - np.float32(0.5) for batch in _batches(textures))
    return np.concatenate([rows @ batch @ columns.T > 0 for batch in signs]).view(np.uint8)


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // BATCH)


def _squares(packed: np.ndarray) -> np.ndarray:
    side = round((8 * packed.shape[1]) ** 0.5)
    return np.unpackbits(packed, axis=1).reshape(-1, side, side)


def _rows(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits.reshape(len(bits), -1), axis=1).view(">u4").astype(np.uint32)


def _candidates(first: np.ndarray, second: np.ndarray, tables: int, most_distance: int) -> Iterator[_Matches]:
    """Each table sorts the photos into buckets by some of their bits, and only a bucket's are compared."""
    rng = np.random.default_rng(0)
    columns = [np.ascontiguousarray(bits.reshape(len(bits), -1).T) for bits in (first, second)]
    words = [_words(bits) for bits in (first, second)]
    width = max(len(first) // 8, len(second), 256).bit_length() + 2
    for _ in range(tables):
        chosen = rng.choice(len(columns[0]), width, replace=False)
        keys = [_keys(bits[chosen]) for bits in columns]
        # Both ways, so that each photo of either side gets its turn in a full bucket.
        forth, back = _bucket_mates(keys[0], keys[1], width, rng), _bucket_mates(keys[1], keys[0], width, rng)
        left, right = np.concatenate([forth, back[::-1]], axis=1)
        differing = np.bitwise_count(words[0].take(left, axis=1) ^ words[1].take(right, axis=1))
        distances = differing.sum(axis=0, dtype=np.int64)
        near = distances <= most_distance
        yield _Matches(left[near], right[near], distances[near])


def _flips_and_turns(bits: np.ndarray) -> np.ndarray:
    """The spectra of all eight, one block after the other. A flip negates the odd frequencies."""
    odd = (np.arange(bits.shape[1], dtype=np.uint8) + 1) % 2
    flips = [0 * odd, odd, odd[:, None], odd ^ odd[:, None]]
    return np.concatenate([turned ^ flip for turned in (bits, bits.swapaxes(1, 2)) for flip in flips])


def _words(bits: np.ndarray) -> np.ndarray:
    """[words, photos], of 64 bits each."""
    packed = np.packbits(bits.reshape(len(bits), -1), axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64).T.copy()


def _keys(bits: np.ndarray) -> np.ndarray:
    keys = np.zeros(bits.shape[1], np.int32)
    for row in bits:
        keys += keys + row
    return keys


def _bucket_mates(
    queries: np.ndarray, stored: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns [2, N]: indices into `queries`, each with up to MOST_COMPARED into `stored` of equal key."""
    query_indices = _among(queries, stored, width)
    stored_indices = _among(stored, queries, width)
    ordered = np.sort(stored[stored_indices].astype(np.int64) << 32 | stored_indices)
    sizes = np.bincount(ordered >> 32, minlength=1 << width)
    size = sizes[queries[query_indices]]
    start = (np.cumsum(sizes) - sizes)[queries[query_indices]]
    offset = rng.integers(size)
    mates = []
    for n in range(MOST_COMPARED):
        has = np.flatnonzero(size > n)
        mate = ordered[start[has] + (offset[has] + n) % size[has]] & 0xFFFFFFFF
        mates.append(np.stack([query_indices[has], mate]))
    return np.concatenate(mates, axis=1)


def _among(keys: np.ndarray, others: np.ndarray, width: int) -> np.ndarray:
    """The indices of the keys that `others` has too."""
    is_there = np.zeros(1 << width, bool)
    is_there[others] = True
    return np.flatnonzero(is_there.take(keys))
