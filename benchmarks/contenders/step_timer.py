"""Times the steps of any trainer that is built on transformers'. It imports nothing from this project, so that a peer
in another environment can use it."""

import time
from typing import Any

import torch
from transformers.trainer_callback import CallbackHandler


class StepTimer:
    """Splits a run into its first `warmup` steps, which compile code and start workers, and the timed rest."""

    def __init__(self, warmup: int, steps: int) -> None:
        self._times: dict[int, float] = {}
        self._warmup, self._steps = warmup, steps
        for event in ("on_train_begin", "on_step_end"):
            setattr(CallbackHandler, event, self._timed(getattr(CallbackHandler, event)))

    def figures(self, loss: float) -> dict[str, float]:
        return {
            "seconds": self._times[self._steps] - self._times[self._warmup],
            "warmup": self._times[self._warmup] - self._times[0],
            "gpu_peak": torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0,
            "mean loss": round(loss, 3),
        }

    def _timed(self, event: Any) -> Any:
        def call(handler: Any, args: Any, state: Any, *more: Any, **options: Any) -> Any:
            if state.global_step in (0, self._warmup, self._steps):
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                self._times[state.global_step] = time.perf_counter()
            return event(handler, args, state, *more, **options)

        return call
