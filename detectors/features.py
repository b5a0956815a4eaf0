"""The features of the `logprobs` method: three signals of doubt, each averaged over seven views of the tokens.

A view gives each token a weight. Most weights grow with the square of the token's entropy, so sure filler does not
dilute them; and every feature is a mean, so saying the same thing at greater length does not raise it.
The last feature is minus the share of the doubt that falls on words quoted from the prompt's passages.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from detectors.flags import ECHO, FUNCTION_WORD, NAME, NEW, NUMBER, SENTENCE_START, WORD, WORD_START, Flags
from detectors.logprobs import Floats, Logprobs
from detectors.metrics import Indexes

# Tables by kind of token: its flags, plus 256 if the token before it was part of a name or number.
_KIND = np.arange(512)
_CONTENT = _KIND & (WORD | FUNCTION_WORD | ECHO) == WORD
_NAME = _CONTENT & (_KIND & (NAME | NUMBER) > 0)
_OPENS_WORD = _KIND & WORD_START > 0
_OPENS_SENTENCE = _KIND & SENTENCE_START > 0
_NONE = np.zeros(512)
_VIEWS = {
    # A view's fixed weight, and its weight for each squared bit. Plain words stand in where there is no name.
    "words": (_NONE, _KIND & WORD > 0),
    "name starts": (_NAME & _OPENS_WORD, 0.003 * (_CONTENT & _OPENS_WORD)),
    "rest of a name": (_NAME & (_KIND >= 256) & ~_OPENS_SENTENCE, 0.01 * (_CONTENT & ~_OPENS_WORD)),
    "inside a name's words": (_NONE, _NAME & ~_OPENS_WORD),
    "numbers": (_NONE, _CONTENT & (_KIND & NUMBER > 0)),
    "sentence starts": (_OPENS_SENTENCE, _NONE),
    "the question's words": (_KIND & ECHO > 0, _NONE),
}
_FOR_QUOTED_SHARE = [(_NONE, _CONTENT & (_KIND & NEW == 0)), (_NONE, _CONTENT)]
_WEIGHTS = np.array([*_VIEWS.values(), *_FOR_QUOTED_SHARE], np.float64).transpose(1, 0, 2).copy()
_AFTER = 256 * _NAME[:256]
_EMPHASIS = np.where(_NAME, 1.0, 0.45 * _CONTENT)[:256]
_CONTENT_BYTES = _CONTENT[:256].tobytes()
_SIGNALS = 3
_SMALL_MASS = 3e-3
_LEAST_WEIGHT = 1e-3
_FULL_VOTE = 0.4
_DECAY = 0.5

COUNT = len(_VIEWS) * _SIGNALS + 1
LEAST_SPREADS = np.r_[np.tile([0.15, 0.06, 0.8], len(_VIEWS)), 0.3]
"""The scale of each feature where training hardly saw it vary: for a signal, half its usual standard deviation."""
PRIOR = np.r_[np.full(COUNT - 1, 2 / (COUNT - 1)), 0.45]
"""Each standardised feature's weight before any label: the signals count equally, and quoting lowers the risk."""


class Features(NamedTuple):
    means: Floats
    """One row for the whole answer and then, if there are several, one for each sentence."""
    only_echoes: bool
    """The answer has no word of its own: it only repeats the question."""
    sentence_starts: Indexes
    doubt: Floats
    """For each token, 1 - its probability."""


def features(logprobs: Logprobs, flags: Flags) -> Features:
    kinds = flags.astype(np.intp)
    kinds[1:] += _AFTER.take(kinds[:-1])
    table = _WEIGHTS.take(kinds, axis=2)
    weights = table[1] * np.square(logprobs.entropy)
    weights += table[0]
    signals = np.empty((_SIGNALS + 1, len(kinds)))
    signals[0] = doubt = -np.expm1(logprobs.chosen)
    signals[1] = logprobs.unlisted
    signals[2] = np.log1p(logprobs.unlisted / _SMALL_MASS)
    signals[3] = 1.0
    starts = (flags & SENTENCE_START).nonzero()[0]
    if len(starts) == 1:
        sums = weights.dot(signals.T)[:, :, None]
    else:
        sums = np.add.reduceat(weights[:, None] * signals, starts, axis=2)
        sums = np.concatenate((sums.dot(_votes(sums[0].tolist()))[:, :, None], sums), axis=2)
    totals = np.maximum(sums[:, _SIGNALS:], _LEAST_WEIGHT)
    means = (sums[:, :_SIGNALS] / totals).reshape(-1, sums.shape[2])[:COUNT]
    means[-1] = -sums[-2, _SIGNALS] / totals[-1, 0]
    return Features(means.T, 1 not in flags.tobytes().translate(_CONTENT_BYTES), starts, doubt)


def _votes(words: list[list[float]]) -> list[float]:
    """Each sentence's weight in the whole answer, from the sums of its words' signals."""
    # Sure sentences hardly count, so that they cannot outvote a doubtful one.
    doubts = zip(words[0], words[_SIGNALS], strict=True)
    votes = [min(doubt / (weight + _LEAST_WEIGHT), _FULL_VOTE) ** 4 + 1e-20 for doubt, weight in doubts]
    # The first doubtful sentence mostly holds the answer itself, and later ones elaborate.
    most, earlier = max(votes), accumulate(votes, initial=0.0)
    return [vote / most * _DECAY ** (before / most) for vote, before in zip(votes, earlier, strict=False)]


def emphasis(flags: Flags) -> Floats:
    """How much doubt about each token matters: most for names and numbers, and not at all for function words."""
    return _EMPHASIS.take(flags)
