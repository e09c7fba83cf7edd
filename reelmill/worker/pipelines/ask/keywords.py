"""The words of a text that carry its subject."""

from __future__ import annotations

import re
from typing import NamedTuple

import Stemmer

from reelmill.worker.pipelines.ask.bm25 import stopwords

_CJK = "\u3040-\u9fff"  # Japanese and Chinese characters, which are written without spaces
_WORD = re.compile(rf"\d+(?:[.,]\d+)+|[^\W{_CJK}]+(?:'\w+)?|[{_CJK}]+")
# Stop words that refer to the recording or the question itself, and not to a subject.
_ASKING_WORDS = """
    video videos clip footage recording frame frames scene image picture transcript text moment
    point time part appear appears appeared happen happens happened show shows shown showing see
    seen visible tell describe summarize summarise summary list answer please anyone anybody
    someone somebody first last many much kind come comes
"""
_SPEECH_VERBS = """
    say says said mention mentions mentioned talk talks talked speak speaks spoke spoken discuss
    discusses discussed explain explains explained announce announces announced ask asks asked
"""
_STOP_WORDS = {
    "english": {*stopwords.STOPWORDS_EN_PLUS, *_ASKING_WORDS.split(), *_SPEECH_VERBS.split()},
    "german": {*stopwords.STOPWORDS_GERMAN, "wann", "wer", "warum"},
    "french": {*stopwords.STOPWORDS_FRENCH, "quand", "où", "quel", "quelle", "combien"},
    "spanish": {*stopwords.STOPWORDS_SPANISH, "cuándo", "dónde", "cuál", "quién"},
    "portuguese": set(stopwords.STOPWORDS_PORTUGUESE),
    "italian": {*stopwords.STOPWORDS_ITALIAN, "quando"},
    "dutch": {*stopwords.STOPWORDS_DUTCH, "wanneer"},
    "russian": set(stopwords.STOPWORDS_RUSSIAN),
    "swedish": set(stopwords.STOPWORDS_SWEDISH),
    "norwegian": set(stopwords.STOPWORDS_NORWEGIAN),
    "turkish": set(stopwords.STOPWORDS_TURKISH),
}
_ASKS_WHEN = re.compile(  # at the start of a clause, unlike "What did she say when he left?"
    r"(?:^|[,.?!:] |\band )\W*(?:\w+ )?(?:when|wann|quand|quel moment|cu[aá]ndo|quando|wanneer"
    r"|när|når|kiedy|когда|(?:what|which) (?:time|point|moment))\b"
    r"|ne zaman|いつ|什么时候|何时|언제",
    re.IGNORECASE,
)


class Keyword(NamedTuple):
    term: str  # its stem
    start: int  # characters into its text
    end: int


class Keywords:
    """Stop words and stems are those of the language whose stop words `sample` has most of."""

    def __init__(self, sample: str) -> None:
        words = _WORD.findall(sample.casefold())
        language = max(_STOP_WORDS, key=lambda each: sum(w in _STOP_WORDS[each] for w in words))
        self._stop_words = _STOP_WORDS[language]
        self._stemmer = Stemmer.Stemmer(language)

    def find(self, text: str) -> list[Keyword]:
        """In a script without spaces, each pair of characters is one."""
        found = []
        for match in _WORD.finditer(text.replace("\u2019", "'")):
            word = match[0].casefold()
            start, end = match.span()
            if re.match(f"[{_CJK}]", word):
                pairs = range(start, max(end - 1, start + 1))
                found += [Keyword(text[at : min(at + 2, end)], at, at + 2) for at in pairs]
            elif word.removesuffix("'s") not in self._stop_words:
                found.append(Keyword(self._stemmer.stemWord(word.replace(",", "")), start, end))
        return found

    def terms(self, text: str) -> list[str]:
        return [keyword.term for keyword in self.find(text)]


def asks_when(question: str) -> bool:
    return _ASKS_WHEN.search(question) is not None


def asks_about_speech(question: str) -> bool:
    return not set(_SPEECH_VERBS.split()).isdisjoint(_WORD.findall(question.casefold()))


def categories_in(question: str) -> str:
    """The "city" of "In which city?". The passage that answers seldom has that word."""
    return " ".join(re.findall(r"\b(?:which|what) (\w+)", question, re.IGNORECASE))
