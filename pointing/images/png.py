"""A fast PNG encoder."""

import struct
import zlib

import numpy as np
from PIL import Image


def encode_png(image: Image.Image) -> bytes:
    """An RGB image, each row stored as its difference from the row above (PNG's filter 2).

    Pillow tries every filter on every row, which would be three quarters of the cost of generating a scene.
    """
    pixels = np.asarray(image).reshape(image.height, 3 * image.width)
    rows = np.full((image.height, 1 + 3 * image.width), 2, dtype=np.uint8)
    rows[0, 1:] = pixels[0]
    np.subtract(pixels[1:], pixels[:-1], out=rows[1:, 1:])
    chunks = [
        b"IHDR" + struct.pack(">2I5B", *image.size, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows.data, 1),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
