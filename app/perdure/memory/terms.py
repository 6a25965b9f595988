"""Turns text into search terms here, so that both databases, in any locale, find the same things."""

import hashlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

_MAX_QUERY_CHARACTERS, _MAX_QUERY_TERMS, _LONGEST_STEMMED = 4000, 200, 40
_ACCENTS = re.compile("[\u0300-\u036f]")
_HAN = "\u3400-\u9fff\U00020000-\U0003134f"
# Thai, Lao, Burmese, Khmer, kana and Hangul. With no spaces to go by, each pair of neighbours is a term.
_UNSPACED = f"{_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\uac00-\ud7a3"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not \w
_PIECE = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_WORD_ALONE = re.compile(f"[{_HAN}\uac00-\ud7a3]")
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_FILLER = re.compile(
    "a|about|am|an|and|any|are|as|at|be|been|but|by|can|could|d|did|do|does|for|from|had|has|have|he|her|his|how|i|if"
    "|in|is|it|its|ll|m|me|my|no|not|of|on|or|our|please|re|s|she|should|so|some|t|that|the|their|them|there|they"
    "|this|to|users?|ve|was|we|were|what|when|where|which|who|why|will|with|would|you|your"
    "|[的了是在我你他她它们有和与不也都就这那个一吗呢吧啊什么请用户私은는이가을를에의도다요하]|用户|我的|什么|です|ます"
)


def terms_of(text: str) -> list[str]:
    """Each once, in order, without the words that every sentence has."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()
    return list(dict.fromkeys(_stem(word) for word in _words(plain) if not _FILLER.fullmatch(word)))


def query_terms(query: str) -> list[str]:
    """Of a long text, its two ends, where the question tends to be."""
    if len(query) > _MAX_QUERY_CHARACTERS:
        query = f"{query[: _MAX_QUERY_CHARACTERS // 2]} {query[-_MAX_QUERY_CHARACTERS // 2 :]}"
    terms = terms_of(query)
    return terms if len(terms) <= _MAX_QUERY_TERMS else terms[: _MAX_QUERY_TERMS // 2] + terms[-_MAX_QUERY_TERMS // 2 :]


def tokens(tenant: str, user_id: str, terms: Sequence[str]) -> list[str]:
    """Terms as the index has them: letters that no query syntax can misread, and different for each user, so that a
    search never walks through other users' entries."""
    owner = f"{tenant}\0{user_id}\0"
    return [hashlib.blake2b((owner + t).encode(), digest_size=6).hexdigest().translate(_AS_LETTERS) for t in terms]


def relevance(wanted: Sequence[str], documents: Sequence[Sequence[str]]) -> list[float]:
    """Rare terms count for more, and so does a match in a short text."""
    shared = [set(wanted).intersection(document) for document in documents]
    having = Counter(term for terms in shared for term in terms)
    return [
        math.fsum(math.log(1 + len(documents) / having[term]) for term in terms) / math.log(20 + len(document))
        for terms, document in zip(shared, documents, strict=True)
    ]


def _words(text: str) -> Iterator[str]:
    for unspaced, word in _PIECE.findall(text):
        if word:
            yield word
        yield from _WORD_ALONE.findall(unspaced)
        yield from (unspaced[at : at + 2] for at in range(len(unspaced) - 1))


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    import snowballstemmer  # type: ignore[import-untyped]  # slow to import

    if not word.isascii() or len(word) > _LONGEST_STEMMED:
        return word
    return str(snowballstemmer.stemmer("english").stemWord(word))  # a stemmer can't be shared between threads
