"""Computes the probability that a model answers with each count, however its tokenizer splits the number."""

import itertools
import string
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch

from pointing.models.chat import Chat

Tokens = tuple[int, ...]
Extend = Callable[[list[Tokens]], torch.Tensor]
"""Returns the next-token probabilities after each prefix of a number, with shape (batch, prefixes, vocabulary)."""

MAX_COUNT = 20
MIN_PREFIX_PROBABILITY = 1e-3


class Numerals:
    """The token sequences that spell the counts 0 to `MAX_COUNT`.

    `spell` returns the possible replies for a count, from the start of the reply. The tokens that all replies start
    with are the `common_prefix`, which is part of the context. A reply that ends in a digit only counts if no other
    digit follows, so that the probability of 12 is not attributed to 1.
    """

    def __init__(self, chat: Chat, spell: Callable[[int], Iterable[str]]) -> None:
        replies = {
            tuple(chat.answer_ids(text)[:-1].tolist()): (count, text[-1] in string.digits)
            for count in range(MAX_COUNT + 1)
            for text in spell(count)
        }
        columns = zip(*(tokens[:-1] for tokens in replies), strict=False)
        shared_columns = itertools.takewhile(lambda column: len(set(column)) == 1, columns)
        self.common_prefix: Tokens = tuple(column[0] for column in shared_columns)
        self._replies = {tokens[len(self.common_prefix) :]: meaning for tokens, meaning in replies.items()}
        self._next_tokens: defaultdict[Tokens, set[int]] = defaultdict(set)
        for tokens in self._replies:
            for length in range(len(tokens)):
                self._next_tokens[tokens[:length]].add(tokens[length])
        self._incomplete = {
            *self._next_tokens,
            *(tokens for tokens, (_, ends_in_digit) in self._replies.items() if ends_in_digit),
        }
        vocabulary = chat.family.tokenizer.get_vocab()
        self._digit_tokens = sorted(token for piece, token in vocabulary.items() if piece[:1] in tuple(string.digits))

    def tokens(self, count: int) -> Tokens:
        """Return the first spelling of `count`, without the common prefix."""
        return next(tokens for tokens, (spelled_count, _) in self._replies.items() if spelled_count == count)

    def probabilities(self, first_token: torch.Tensor, extend: Extend) -> torch.Tensor:
        """Return the probability of each count, with shape (batch, `MAX_COUNT` + 1).

        `first_token` holds the probabilities of the first token, with shape (batch, vocabulary). A prefix is only
        extended if its probability exceeds `MIN_PREFIX_PROBABILITY` for some context in the batch.
        """
        prefix_probability: dict[Tokens, torch.Tensor] = {(): first_token.new_ones(len(first_token))}
        end_probability: dict[Tokens, torch.Tensor] = {}
        prefixes: list[Tokens] = [()]
        next_probabilities = first_token[:, None]
        while True:
            extended = []
            for tokens, distribution in zip(prefixes, next_probabilities.unbind(1), strict=True):
                end_probability[tokens] = (1 - distribution[:, self._digit_tokens].sum(1)).clamp(min=0)
                for token in sorted(self._next_tokens.get(tokens, ())):
                    extended.append((*tokens, token))
                    prefix_probability[extended[-1]] = prefix_probability[tokens] * distribution[:, token]
            prefixes = [
                prefix
                for prefix in extended
                if prefix in self._incomplete and prefix_probability[prefix].max() > MIN_PREFIX_PROBABILITY
            ]
            if not prefixes:
                break
            next_probabilities = extend(prefixes)
        counts = first_token.new_zeros(len(first_token), MAX_COUNT + 1)
        for tokens, (count, ends_in_digit) in self._replies.items():
            no_further_digit = end_probability.get(tokens, 1) if ends_in_digit else 1
            counts[:, count] += prefix_probability.get(tokens, 0) * no_further_digit
        return counts
