"""Real inputs that come with Python and scikit-image, so that no data set is downloaded.

Calibration and evaluation never share a photograph or a passage.
"""

import itertools
import random
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Literal

import PIL.Image
import skimage.data

Split = Literal["calibration", "evaluation"]

COUNTS: dict[Split, int] = {"calibration": 32, "evaluation": 16}

_PHOTOGRAPHS: dict[Split, list[str]] = {
    "calibration": [
        "astronaut",
        "brick",
        "coffee",
        "coins",
        "grass",
        "hubble_deep_field",
        "immunohistochemistry",
        "retina",
    ],
    "evaluation": ["camera", "chelsea", "rocket", "stereo_motorcycle"],
}
_PASSAGE_WORDS = 200


def crops(split: Split) -> Iterator[PIL.Image.Image]:
    """Squares of at least half a photograph's shorter side, the same on every call."""
    choices = random.Random(0)
    for name in itertools.islice(itertools.cycle(_PHOTOGRAPHS[split]), COUNTS[split]):
        pixels = getattr(skimage.data, name)()
        # A stereo pair begins with its left view.
        photograph = PIL.Image.fromarray(pixels[0] if isinstance(pixels, tuple) else pixels)
        side = round(min(photograph.size) * choices.uniform(0.5, 1))
        left, top = (choices.randint(0, extent - side) for extent in photograph.size)
        yield photograph.crop((left, top, left + side, top + side)).convert("RGB")


def language_reference() -> str:
    return "\n".join(topics[name] for name in sorted(topics))


def passages(split: Split) -> list[str]:
    """Runs of words from the language reference, the same on every call."""
    # Topics repeat each other's paragraphs.
    words = " ".join(dict.fromkeys(language_reference().split("\n\n"))).split()
    starts = list(range(0, len(words) - _PASSAGE_WORDS, _PASSAGE_WORDS))
    own = starts[0::2] if split == "calibration" else starts[1::2]
    chosen = random.Random(0).sample(own, COUNTS[split])
    return [" ".join(words[start : start + _PASSAGE_WORDS]) for start in chosen]
