"""Decoding images to upright RGB pixels, and encoding them as PNG."""

import io
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pointing.errors import UserError

# Some that Pillow cannot read are listed too, so that they are reported and not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".jp2", ".heic", ".heif"),
)
MAX_IMAGE_BYTES = 200_000_000
MAX_IMAGE_PIXELS = 120_000_000
_PORTABLE = ("PNG", "JPEG", "MPO")
"""MPO, which phones write, is a JPEG followed by a preview or a depth map. Other readers stop after the JPEG."""


def read_image_file(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path}: no such image file")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image")
    return path.read_bytes()


def decode_image(data: bytes, source: object = "image") -> Image.Image:
    """Decode a file as a viewer shows it: rotated by its EXIF orientation, with transparency over white."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data))
        if image.format == "EPS":
            raise UserError(f"{source} is PostScript, which is a program and is not run")
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise UserError(f"{source} is over the limit of {MAX_IMAGE_PIXELS:,} pixels")
        ImageOps.exif_transpose(image, in_place=True)
    except Image.UnidentifiedImageError:
        raise UserError(f"{source} is not an image in a known format") from None
    except (OSError, SyntaxError, ValueError, TypeError, struct.error, Image.DecompressionBombError) as error:
        raise UserError(f"{source} cannot be read as an image: {error}") from None
    return to_rgb(image)


def verified_size(data: bytes, source: object) -> tuple[int, int]:
    """The size that `decode_image` gives, or its error for a damaged file. A PNG or JPEG is not decoded in full."""
    with suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(data))
        size = image.size
        if image.format in _PORTABLE and not {"exif", "xmp"} & image.info.keys():
            if image.format == "PNG":
                image.verify()
            else:
                # At an eighth of the size, which still reads every byte.
                image.draft(None, (1, 1))
                image.load()
            return size
    return decode_image(data, source).size


def portable_image(data: bytes, source: object) -> tuple[bytes, tuple[int, int]]:
    """An image file that every reader decodes to the same upright RGB pixels, and its size.

    A plain PNG or JPEG is returned unchanged. Anything else is converted to PNG.
    """
    picture, stored = decode_image(data, source), Image.open(io.BytesIO(data))
    plain = stored.format in _PORTABLE and stored.mode == "RGB" and not stored.has_transparency_data
    upright = plain and stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return data if upright else encode_png(picture), picture.size


def is_stack(data: bytes) -> bool:
    """Whether a TIFF has several planes, of which `decode_image` reads only the first. A pyramid is not a stack."""
    with suppress(OSError, EOFError, SyntaxError, ValueError), Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
        size = image.size
        image.seek(1)
        return image.size == size
    return False


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow clips deep greyscale at 255, and cameras seldom fill 16 bits: scale by the brightest pixel.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0).clip(min=0)
        image = Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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


def as_rgb_image(image: object) -> Image.Image:
    """An upright RGB image from a path, the bytes of an image file, a Pillow image or a NumPy array."""
    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image))
    if isinstance(image, np.ndarray):
        return to_rgb(_from_array(image))
    if isinstance(image, bytes):
        return decode_image(image)
    if isinstance(image, str | os.PathLike):
        return decode_image(read_image_file(Path(image)), image)
    raise UserError(f"an image must be a path, bytes, a Pillow image or a NumPy array, not {type(image).__name__}")


def _from_array(array: np.ndarray) -> Image.Image:
    pixels = array[..., 0] if array.shape[2:] == (1,) else array
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise UserError(
            f"an image array must have the shape (height, width) or (height, width, 1, 3 or 4), not {array.shape}"
        )
    if pixels.dtype == np.uint16 and pixels.ndim == 2:
        return Image.fromarray(pixels)
    full_scale = {"u": 255, "i": 255, "f": 1, "b": 1}.get(pixels.dtype.kind)
    if full_scale is None or not 0 <= pixels.min() <= pixels.max() <= full_scale:
        found = f"{pixels.dtype} from {pixels.min()} to {pixels.max()}" if full_scale else pixels.dtype
        raise UserError(f"an image array must hold integers from 0 to 255 or floats from 0 to 1, not {found}")
    return Image.fromarray((pixels if full_scale == 255 else np.rint(pixels * 255.0)).astype(np.uint8))
