"""The probability that a model says each count, however its tokenizer spells it."""

import itertools
import string
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch

from pointing.models.chat import Chat

Tokens = tuple[int, ...]
Extend = Callable[[list[Tokens]], torch.Tensor]
"""The next token's probabilities, (batch, beginnings, vocabulary), after each of several beginnings of a number."""

MOST = 20
NEGLIGIBLE = 1e-3


class Numerals:
    """The ways to say the counts 0 to `MOST`. `spell` gives a count's replies, from the start of the answer.

    What all replies begin with is the `lead`, and belongs to the context. A reply that ends in a digit counts only
    when no other digit follows, so that 1 is not credited with 12.
    """

    def __init__(self, chat: Chat, spell: Callable[[int], Iterable[str]]) -> None:
        replies = {
            tuple(chat.answer_ids(text)[:-1].tolist()): (count, text[-1] in string.digits)
            for count in range(MOST + 1)
            for text in spell(count)
        }
        columns = zip(*(tokens[:-1] for tokens in replies), strict=False)
        self.lead: Tokens = tuple(it[0] for it in itertools.takewhile(lambda it: len(set(it)) == 1, columns))
        self._replies = {tokens[len(self.lead) :]: meaning for tokens, meaning in replies.items()}
        self._next: defaultdict[Tokens, set[int]] = defaultdict(set)
        for tokens in self._replies:
            for length in range(len(tokens)):
                self._next[tokens[:length]].add(tokens[length])
        self._unfinished = {*self._next, *(tokens for tokens, (_, open_ended) in self._replies.items() if open_ended)}
        vocabulary = chat.family.tokenizer.get_vocab()
        self._digits = sorted(token for piece, token in vocabulary.items() if piece[:1] in tuple(string.digits))

    def tokens(self, count: int) -> Tokens:
        """The first way to say `count`, after the lead."""
        return next(tokens for tokens, (said, _) in self._replies.items() if said == count)

    def probabilities(self, first: torch.Tensor, extend: Extend) -> torch.Tensor:
        """(batch, `MOST` + 1), from the `first` token's probabilities, (batch, vocabulary).

        A beginning whose probability is `NEGLIGIBLE` in the whole batch is not followed further.
        """
        reached: dict[Tokens, torch.Tensor] = {(): first.new_ones(len(first))}
        ends: dict[Tokens, torch.Tensor] = {}
        beginnings: list[Tokens] = [()]
        following = first[:, None]
        while True:
            longer = []
            for tokens, after in zip(beginnings, following.unbind(1), strict=True):
                ends[tokens] = (1 - after[:, self._digits].sum(1)).clamp(min=0)
                for token in sorted(self._next.get(tokens, ())):
                    longer.append((*tokens, token))
                    reached[longer[-1]] = reached[tokens] * after[:, token]
            beginnings = [it for it in longer if it in self._unfinished and reached[it].max() > NEGLIGIBLE]
            if not beginnings:
                break
            following = extend(beginnings)
        counts = first.new_zeros(len(first), MOST + 1)
        for tokens, (count, open_ended) in self._replies.items():
            counts[:, count] += reached.get(tokens, 0) * (ends.get(tokens, 1) if open_ended else 1)
        return counts
