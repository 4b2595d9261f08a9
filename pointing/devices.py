"""Which device is used, what it can do, and why a GPU that is installed is not used."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pointing.console import note
from pointing.errors import UserError
from pointing.models.private_api import cpu_has_bf16

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "CUBLAS_STATUS_ALLOC_FAILED")

_announced: set[tuple[torch.device, str]] = set()


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def available_device(name: str | None) -> torch.device:
    """The device of this name or, for None, the best one."""
    if name is None:
        return best_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        reason = cuda_problem() if name.startswith("cuda") else None
        raise UserError(f"device {name!r} is not available here; {reason or f'try {best_device()}'}") from None


def supports_bf16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bf16()


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        return f"{device} ({properties.name}, {properties.total_memory / 1e9:.0f} GB)"
    return f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else str(device)


def announce_device(device: torch.device, precision: str, why_not_gpu: str | None = None) -> None:
    """Print the device and the precision, once in a process. On a CPU, also print why a GPU is left unused."""
    if (device, precision) in _announced:
        return
    _announced.add((device, precision))
    note(f"device: {describe_device(device)}, precision: {precision}")
    if device.type != "cpu":
        return
    if best_device().type != "cpu":
        note(f"the GPU is not used: {why_not_gpu or 'a model that is trained from scratch is too small to gain'}")
    elif problem := cuda_problem():
        note(f"the GPU is not used: {problem}")


def cuda_problem() -> str | None:
    """If this machine has an NVIDIA GPU that PyTorch cannot use, the cause and its fix."""
    if torch.cuda.is_available() or not _has_nvidia_gpu():
        return None
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA; install a CUDA build"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides it; unset that variable"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
        cause = "no device was found"
    except RuntimeError as error:
        cause = str(error).splitlines()[0].split(". ")[0]
    return f"CUDA failed to start ({cause}); check that `nvidia-smi` works and shows CUDA {torch.version.cuda} or later"


def _has_nvidia_gpu() -> bool:
    """The PCI bus shows a GPU even when no driver is installed."""
    displays = (path for path in _PCI_DEVICES.glob("*") if (path / "class").read_text().startswith(_DISPLAY_CLASS))
    vendors = {(path / "vendor").read_text().strip() for path in displays}
    return _NVIDIA_VENDOR in vendors or shutil.which("nvidia-smi") is not None


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception class for it. MPS and the CPU raise a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)


@contextmanager
def explain_out_of_memory(device: torch.device, advice: str) -> Iterator[None]:
    """Turn running out of memory within the block into a `UserError` that ends with `advice`."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"{device} ran out of memory; {advice}") from None
