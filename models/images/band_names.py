"""The names of a photo's bands: reading them from its file, and matching them with a model's."""

import html
import re
from collections.abc import Sequence
from typing import Any

RGB = ("red", "green", "blue")
LETTERS = {"r": "red", "g": "green", "b": "blue"}
SPELLINGS = {"nearinfrared": "nir", "nearir": "nir"}
PLACEHOLDER = re.compile(r"(band|layer|channel|ch)?\d*|undefined|gr[ae]y")
COLOUR_WORD = re.compile(
    r"(?<![a-z])(?:(?:infra|far|deep|coastal)[\W_]*)?(?:red|green|blue)(?:[\W_]*edge)?(?![a-z])"
)
GDAL_ITEM = re.compile(r'<Item name="(DESCRIPTION|COLORINTERP)" sample="(\d+)"[^>]*>([^<]*)<')
OME_CHANNEL = re.compile(r"<(?:\w+:)?Channel\b[^>]*>")


class OtherBandsError(ValueError):
    """A photo does not have the bands of a model, or of its data set."""


def band_key(name: str) -> str:
    """Drops case, punctuation and leading zeros. The key of a placeholder such as `band 1` is empty."""
    key = re.sub(r"[\W_]+|(?<!\d)0+(?=\d)", "", name.casefold())
    return "" if PLACEHOLDER.fullmatch(key) else SPELLINGS.get(key, key)


def band_keys(names: Sequence[str]) -> list[str]:
    """Returns the key of each name. It is empty where several bands share one."""
    keys = [band_key(name) for name in names]
    if LETTERS.keys() <= set(keys):
        keys = [LETTERS.get(key, key) for key in keys]
    colours = [" ".join(COLOUR_WORD.findall(name.casefold())) for name in names]
    if all(colours.count(colour) == 1 for colour in RGB):  # as in `B4_red`, or `Red (665 nm)`
        keys = [colour if colour in RGB else key for key, colour in zip(keys, colours, strict=True)]
    return [key if keys.count(key) == 1 else "" for key in keys]


def shared_names(names: Sequence[str], others: Sequence[str]) -> int:
    """Counts the bands that both lists name."""
    return len(set(band_keys(names)) & set(band_keys(others)) - {""})


def match_bands(
    names: Sequence[str], used: Sequence[int], count: int, stated: Sequence[str], is_strict: bool = True
) -> dict[int, int]:
    """Finds each `used` band of `names` among the `count` bands of a photo, whose names are `stated`.

    Bands that are not found by name keep their order, and the photo must then have all bands or just the used
    ones. With `is_strict`, a photo that shares some of the names must not give a used band another name.
    """
    keys = band_keys(names)
    stated_keys = band_keys(stated) or [""] * count
    places = {band: stated_keys.index(key) for band, key in enumerate(keys) if key and key in stated_keys}
    if places.keys() >= set(used):
        return places
    if count not in (len(names), len(used)):
        has = f"{count} bands" if count > 1 else f"{count} band"
        raise OtherBandsError(f"it has {has}, and the model takes {len(names)}: {', '.join(names)}.")
    shares_names = bool(places)
    present = range(count) if count == len(names) else used
    places = {band: place for band, place in places.items() if band in present}
    free = [place for place in range(count) if place not in places.values()]
    for band, place in zip([band for band in present if band not in places], free, strict=True):
        if is_strict and shares_names and band in used and keys[band] and stated_keys[place]:
            raise OtherBandsError(f"its bands are {', '.join(stated)}, and the model needs {names[band]}.")
        places[band] = place
    return places


def tiff_band_names(page: Any, count: int) -> tuple[str, ...]:
    """Reads the names of a tifffile page's `count` bands from the metadata of GDAL, OME or ImageJ, if any."""
    items = GDAL_ITEM.findall(str(page.tags.valueof("GDAL_METADATA", "")))
    descriptions, colours = (
        [next((text for key, band, text in items if (key, int(band)) == (kind, n)), "") for n in range(count)]
        for kind in ("DESCRIPTION", "COLORINTERP")
    )
    if tuple(band_keys(colours)[:3]) == RGB:  # GDAL's default for any three bands, whatever they hold
        colours = []
    channels = [re.search(r'\bName="([^"]*)"|$', tag) for tag in OME_CHANNEL.findall(page.description)]
    channel_names = [(found and found[1]) or "" for found in channels]
    labels = (page.parent.imagej_metadata or {}).get("Labels", [])
    slices = [label.partition("\n")[0] for label in labels] if isinstance(labels, list) else []
    for names in (descriptions, channel_names, slices, ["" if name == "Alpha" else name for name in colours]):
        if len(names) == count and any(band_keys(names)):
            texts = (html.unescape(html.unescape(name)).strip() for name in names)  # GDAL escapes them twice
            return tuple(text or f"band {number}" for number, text in enumerate(texts, 1))
    return ()
