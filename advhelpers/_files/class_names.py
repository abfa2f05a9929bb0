"""ImageNet's class names from torchvision, and a search over WordNet's synonyms from timm."""

import difflib
import functools
import re

# WordNet's names seldom say what kind of thing a class is, but like kinds have like numbers.
KINDS = {
    "dog puppy": range(151, 269),
    "cat kitten": range(281, 294),
    "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
    "fish": [*range(7), *range(389, 398)],
    "lizard": range(38, 49),
    "snake": range(52, 69),
    "insect bug": range(300, 327),
    "ape": range(365, 370),
    "monkey": range(370, 383),
    "horse": [339],
    "cow cattle": range(345, 348),
    "car automobile": [817, 511, 436, 468, 609, 627, 656, 661, 751],
    "airplane aeroplane plane": [404, 895],
    "vegetable": range(936, 947),
    "fruit": range(948, 958),
}


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


@functools.cache
def official() -> tuple[str, ...]:
    from torchvision.models import Inception_V3_Weights

    return tuple(Inception_V3_Weights.IMAGENET1K_V1.meta["categories"])


@functools.cache
def _wordnet() -> list[tuple[list[str], str]]:
    """Return each class's names, the official one first, and its definition."""
    from timm.data import ImageNetInfo

    texts = (entry.split(": ", 1) for entry in ImageNetInfo().label_descriptions(detailed=True))
    return [
        ([_plain(each) for each in (name, *synonyms.split(","))], _plain(definition))
        for name, (synonyms, definition) in zip(official(), texts, strict=True)
    ]


def called(name: str) -> list[int]:
    """Return the classes with this very name, or else with it in any case, or as a synonym."""
    if name in official():  # "Cardigan" is a dog and "cardigan" is not
        return [official().index(name)]
    found = [k for k, (names, _) in enumerate(_wordnet()) if _plain(name) in names]
    return [k for k in found if _wordnet()[k][0][0] == _plain(name)] or found


def search(text: str) -> list[int]:
    """Return the classes that fit, best first, or else those spelt like the text."""
    word = _plain(text)
    whole = re.compile(rf"\b{word.removesuffix('s') or word}s?\b")
    kind = [k for names, numbers in KINDS.items() if whole.search(names) for k in numbers]
    entries = sorted(enumerate(_wordnet()), key=lambda entry: len(entry[1][0][0]))
    found = [*called(text), *kind]
    found += [k for k, (names, _) in entries if whole.search(names[0])]
    found += [k for k, (names, _) in entries if any(map(whole.search, names))]
    found += [k for k, (names, _) in entries if any(word in name for name in names)]
    found += [k for k, (_, definition) in entries if whole.search(definition)]
    numbers = {name: k for k, (names, _) in entries for name in names}
    found = found or [numbers[name] for name in difflib.get_close_matches(word, numbers)]
    return list(dict.fromkeys(found))
