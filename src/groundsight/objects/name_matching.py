"""Keyword matching of object names to classes, in English, French, German and Spanish.

Only the head noun of a name determines the class: "Café de la Poste" is a café, "Park Hotel" is a
hotel, and "Church Street" has no class.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from groundsight.taxonomy import UseClass, load_classes


def tokenize_name(text: str) -> tuple[str, ...]:
    """Split `text` into case-folded words without accents."""
    text = text.casefold()
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return tuple(re.findall(r"\w+", text))


# Matching stops at these words: the rest of the name is a location or a dedication.
_PREPOSITIONS = frozenset(
    tokenize_name(
        "of at on by near opposite behind to de du des d del au aux en près "
        "am an im zum zur beim bei vor hinter neben junto"
    )
)
# A keyword after one of these words describes a former use.
_FORMER_USE_WORDS = frozenset(
    tokenize_name("former ancien ancienne ehemalige ehemaliges ehemaliger antiguo antigua")
)
# A name that starts with one of these words is an address.
_ADDRESS_PREFIXES = frozenset(
    tokenize_name(
        "rue avenue boulevard place allée impasse chemin route quai calle avenida plaza paseo "
        "camino villa"
    )
)
# A keyword before one of these words is part of an address, as in "Church Street".
_ADDRESS_SUFFIXES = frozenset(
    tokenize_name(
        "street st road rd lane avenue ave way close drive square place row terrace court hill "
        "view end side gate house lodge mews straße str weg platz gasse allee"
    )
)
# These keywords are the head noun if they start the name ("Café Museum"), unless it ends with
# a multi-word keyword ("Hospital Car Park"). In all other names, the last keyword is the head.
_LEADING_KEYWORDS = frozenset(
    tokenize_name(
        "hotel hostal café bar restaurant restaurante brasserie parking parkhaus parkplatz "
        "aparcamiento résidence residencia musée museo école escuela colegio église iglesia "
        "chapelle capilla parc parque jardin pharmacie farmacia boulangerie gasthaus gaststätte "
        "kita clinique clínica hôpital hospital"
    )
)
# Phrases that contain a keyword but do not denote its class.
_EXCLUDED_PHRASES = (
    *("hôtel particulier", "château d'eau", "business park", "retail park", "science park"),
    *("caravan park", "holiday park", "park and ride", "driving school", "auto école"),
    *("ticket office", "box office", "lecture theatre", "operating theatre", "machine shop"),
    *("wind farm", "solar farm", "garden centre", "garden center", "old school", "old post office"),
    *("old chapel", "castle inn", "church of england", "church in wales"),
)


class _KeywordMatch(NamedTuple):
    words: tuple[str, ...]
    label: str | None


class NameMatcher:
    """Maps object names to `classes` by their keywords."""

    def __init__(self, classes: Sequence[UseClass]) -> None:
        # Urban keywords match even if their class is absent, so "Café Rathaus" is never a town
        # hall.
        urban_keywords = [
            keyword for use_class in load_classes("urban").classes for keyword in use_class.keywords
        ]
        self._labels: dict[tuple[str, ...], str | None] = dict.fromkeys(
            map(tokenize_name, [*urban_keywords, *_EXCLUDED_PHRASES])
        )
        for use_class in reversed(classes):
            self._labels.update(
                dict.fromkeys(map(tokenize_name, use_class.keywords), use_class.name)
            )
        self._max_phrase_length = max(map(len, self._labels))
        self._first_words = {words[0] for words in self._labels if words}

    def find_label(self, name: str) -> str | None:
        """Return the class name for the head noun of `name`, or None."""
        words = tokenize_name(name)
        if self._first_words.isdisjoint(words):
            return None
        matches = self._find_matches(words)
        if not matches:
            return None
        first = matches[0]
        is_leading = words[0] == first.words[0] and words[0] in _LEADING_KEYWORDS
        ends_with_phrase = (
            len(matches[-1].words) > 1 and matches[-1].words == words[-len(matches[-1].words) :]
        )
        return (first if is_leading and not ends_with_phrase else matches[-1]).label

    def _find_matches(self, words: tuple[str, ...]) -> list[_KeywordMatch]:
        """Return the keywords in the main phrase of a name, preferring the longest match."""
        matches = []
        start = 0
        while start < len(words):
            phrases = (
                words[start : start + size] for size in range(self._max_phrase_length, 0, -1)
            )
            phrase = next((phrase for phrase in phrases if phrase in self._labels), None)
            if phrase is None:
                word = words[start]
                if (
                    word in _PREPOSITIONS
                    or word in _FORMER_USE_WORDS
                    or (start == 0 and word in _ADDRESS_PREFIXES)
                ):
                    break
                start += 1
                continue
            is_leading = start == 0 and phrase[0] in _LEADING_KEYWORDS
            start += len(phrase)
            if is_leading or not _starts_with_address_suffix(words[start:]):
                matches.append(_KeywordMatch(phrase, self._labels[phrase]))
        return matches


def _starts_with_address_suffix(following: tuple[str, ...]) -> bool:
    if following[:1] == ("st",):  # "Street" at the end of a name, otherwise "Saint"
        return len(following) == 1
    return bool(following) and following[0] in _ADDRESS_SUFFIXES
