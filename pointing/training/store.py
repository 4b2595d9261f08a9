"""Training rows, tokenised once and kept on disk, so that memory does not grow with the dataset."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pointing.errors import UserError
from pointing.example import Size
from pointing.images import decode_image
from pointing.models.chat import Chat
from pointing.training.conversations import Conversation

BLANK, BLANK_SIZE = -1, (56, 56)
"""The number and the size of a white image that every store has."""

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE sizes (row INTEGER PRIMARY KEY, objects INTEGER);
CREATE TABLE images (image INTEGER PRIMARY KEY, name TEXT, file BLOB);
CREATE TABLE rows (mode TEXT, row INTEGER, id TEXT, prompt TEXT, answer TEXT, ids BLOB, prompt_length INTEGER,
                   image INTEGER, width INTEGER, height INTEGER, PRIMARY KEY (mode, row));
"""


@dataclass(frozen=True, slots=True)
class Row:
    """`ids[prompt_length:]` are the supervised tokens. `image` and `size` are None for a text-only row."""

    id: str
    prompt: str
    answer: str
    ids: np.ndarray
    prompt_length: int
    image: int | None
    size: Size | None


def write_store(path: Path, conversations: Iterable[Conversation], chat: Chat, max_length: int) -> Counter[str]:
    """Check and store every conversation, and each image once. Returns how many rows ask about each label."""
    labels: Counter[str] = Counter()
    last_image, image = None, -1
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_TABLES)
        for row, conversation in enumerate(conversations):
            example, size = conversation.example, None
            database.execute("INSERT INTO sizes VALUES (?, ?)", (row, conversation.objects))
            if example is not None:
                labels[example.query] += 1
            if example is not None and example.image is not None:
                size = example.size
                if example.image != last_image:
                    last_image, image = example.image, image + 1
                    database.execute("INSERT INTO images VALUES (?, ?, ?)", (image, example.image_id, example.image))
            for mode, (prompt, answer) in conversation.turns.items():
                try:
                    prompt_ids = chat.prompt_ids(prompt, size)
                    ids = np.concatenate([prompt_ids, chat.answer_ids(answer)])
                except UserError as error:
                    raise UserError(f"row {conversation.id}: {error}") from None
                if len(ids) > max_length:
                    raise UserError(
                        f"row {conversation.id} has {len(ids)} tokens in {mode} mode, over the limit of {max_length}, "
                        "and examples are never cut: raise --max_length or lower --max_pixels"
                    )
                picture = (image, *size) if size else (None, None, None)
                values = (mode, row, conversation.id, prompt, answer, ids.tobytes(), len(prompt_ids), *picture)
                database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
    return labels


class Store:
    """One mode's rows, by number. It can be handed to a worker process."""

    def __init__(self, path: Path, mode: str) -> None:
        self.path, self.mode = path.resolve(), mode
        self._connections: dict[int, sqlite3.Connection] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.mode)

    def rows(self, numbers: Sequence[int]) -> list[Row]:
        return [
            self._row(*self._one("SELECT * FROM rows WHERE mode = ? AND row = ?", self.mode, n)[2:]) for n in numbers
        ]

    def image(self, image: int) -> Image.Image:
        if image == BLANK:
            return Image.new("RGB", BLANK_SIZE, "white")
        name, file = self._one("SELECT name, file FROM images WHERE image = ?", image)
        return decode_image(file, f"training image {name}")

    def images_of(self, numbers: Sequence[int]) -> list[int]:
        """The image of each of these rows that has one."""
        query = "SELECT row, image FROM rows WHERE mode = ? AND image IS NOT NULL"
        images = dict(self._connection().execute(query, (self.mode,)))
        return [images[number] for number in numbers if number in images]

    def objects(self) -> np.ndarray:
        """How many are in each row's scene or list."""
        return np.fromiter((n for (n,) in self._connection().execute("SELECT objects FROM sizes ORDER BY row")), int)

    def longest(self) -> Row:
        [row] = self.rows(self._one("SELECT row FROM rows WHERE mode = ? ORDER BY length(ids) DESC LIMIT 1", self.mode))
        return row

    def longest_answer(self) -> int:
        return max(supervised for _, supervised in self.lengths())

    def lengths(self) -> Iterator[tuple[int, int]]:
        """Each row's tokens, and how many of them are supervised."""
        query = "SELECT length(ids) / 4, length(ids) / 4 - prompt_length FROM rows WHERE mode = ? ORDER BY row"
        return self._connection().execute(query, (self.mode,))

    def close(self) -> None:
        if connection := self._connections.pop(os.getpid(), None):
            connection.close()

    @staticmethod
    def _row(name: str, prompt: str, answer: str, ids: bytes, prompt_length: int, image: int | None, *size: Any) -> Row:
        tokens = np.frombuffer(ids, dtype=np.int32)
        return Row(name, prompt, answer, tokens, prompt_length, image, None if image is None else (size[0], size[1]))

    def _one(self, query: str, *values: Any) -> tuple[Any, ...]:
        return self._connection().execute(query, values).fetchone()

    def _connection(self) -> sqlite3.Connection:
        # A connection must not cross a fork. `immutable` needs no file locks, which cluster file systems may lack.
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = sqlite3.connect(f"{self.path.as_uri()}?immutable=1", uri=True)
        return self._connections[os.getpid()]
