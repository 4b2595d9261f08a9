"""What the SFT and GRPO trainers share: the optimiser's groups, validation by generation, and the progress bar."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback

from pointing.config.run import Part
from pointing.console import progress
from pointing.models import Family
from pointing.training.data.schedule import epoch_numbers
from pointing.training.muon import Muon, hidden_matrices


def draws_of(order: np.ndarray) -> Any:
    """The schedule as a dataset, with the `index` and the `epoch` of each example that is drawn."""
    return Dataset.from_dict({"index": order.ravel(), "epoch": epoch_numbers(order).ravel()})


class RunTrainer(Trainer):
    """Goes before one of TRL's trainers among a class's bases.

    Args:
        family: The model's family.
        draws: The training dataset.
        learning_rates: Overrides the learning rate of parts of the model.
        muon: Whether hidden weight matrices are optimised with Muon.
        validator: Called with the trainer at each evaluation step. It returns the metrics to log.
        **kwargs: Arguments of TRL's trainer.
    """

    def __init__(
        self,
        family: Family,
        draws: Any,
        learning_rates: Mapping[Part, float] | None = None,
        muon: bool = False,
        validator: Callable[["RunTrainer"], dict[str, float]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.family, self.learning_rates, self.muon, self.validator = family, learning_rates or {}, muon, validator
        self._loss_sum: Any = 0.0
        # The base class evaluates only if it has an evaluation set, which `evaluate` below does not read.
        placeholder = draws if validator else None
        super().__init__(train_dataset=draws, eval_dataset=placeholder, processing_class=family.processor, **kwargs)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)

    def create_optimizer(self, model: Any = None) -> Any:
        network = self.model if model is None else model
        if self.optimizer is None and (self.learning_rates or self.muon):
            decayed = set(self.get_decay_parameter_names(network))
            matrices = hidden_matrices(network) if self.muon else set()
            groups: dict[tuple[float, float, bool], list[Any]] = {}
            # The decoder comes first: trackers show the rate of the first group.
            for name, weight in sorted(network.named_parameters(), key=lambda item: self.family.part_of(item[0])):
                if weight.requires_grad:
                    rate = self.learning_rates.get(self.family.part_of(name), self.args.learning_rate)
                    decay = self.args.weight_decay * (name in decayed)
                    groups.setdefault((rate, decay, weight in matrices), []).append(weight)
            kind, options = self.get_optimizer_cls_and_kwargs(self.args, network)
            params = [
                {"params": weights, "lr": rate, "weight_decay": decay} | ({"muon": True} if muon else {})
                for (rate, decay, muon), weights in groups.items()
            ]
            self.optimizer_cls_and_kwargs = Muon if self.muon else kind, options | {"params": params}
        return super().create_optimizer(model)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)
        self._loss_sum = self._loss_sum + loss
        return loss

    def has_diverged(self) -> bool:
        """Whether this rank has seen a loss that is not finite. On a GPU, this waits for the last step to end."""
        return not math.isfinite(self._loss_sum)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Validate by generation, in place of computing a loss."""
        metrics = self.validator(self) if self.validator else {}
        if metrics:
            # TRL adds its running training metrics to any log that is written in training mode.
            self.model.eval()
            self.log(dict(metrics))
            self.model.train()
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


class ProgressBar(TrainerCallback):
    """One bar with the latest loss or reward, in place of a printed line for every log."""

    def __init__(self, title: str) -> None:
        self._open = functools.partial(progress, None, title, unit="steps")

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = self._open(total=state.max_steps, done=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if shown := next((name for name in ("reward", "loss") if logs.get(name) is not None), None):
            self._bar.set_postfix({shown: f"{logs[shown]:.4f}"}, refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
