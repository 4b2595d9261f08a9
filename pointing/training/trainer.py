"""TRL's `SFTTrainer`, adapted to packed batches. Its loss is unchanged unless a batch has soft targets."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import PrinterCallback, ProgressCallback, TrainerCallback
from trl import SFTTrainer

from pointing.config.run import Part
from pointing.console import progress
from pointing.training.data.collators import Collator, PackedCollator
from pointing.training.data.schedule import epoch_numbers
from pointing.training.data.targets import IGNORED
from pointing.training.hooks import accept_packed_batches
from pointing.training.muon import Muon, hidden_matrices

_TARGETS = "labels", "shift_labels", "target_ids", "target_weights"


class PointingTrainer(SFTTrainer):
    """Trains on the collator's examples in a fixed order.

    Args:
        model: The transformers model.
        args: TRL's `SFTConfig`.
        collator: Turns (index, epoch) pairs into a batch.
        order: The (steps, global batch) indices of the examples.
        learning_rates: Overrides the learning rate of parts of the model.
        muon: Whether hidden weight matrices are optimised with Muon.
        validator: Called with the trainer at each evaluation step. It returns the metrics to log.
    """

    def __init__(
        self,
        model: Any,
        args: Any,
        collator: Collator,
        order: np.ndarray,
        learning_rates: Mapping[Part, float] | None = None,
        muon: bool = False,
        validator: Callable[["PointingTrainer"], dict[str, float]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.validator = validator
        self.family = collator.examples.chat.family
        self.learning_rates = learning_rates or {}
        self.muon = muon
        self.diverged = False
        """Whether this rank has seen a loss that is not finite."""
        if isinstance(collator, PackedCollator):
            self.family.speed_up(model)
            accept_packed_batches(model, self.family)
        draws = Dataset.from_dict({"index": order.ravel(), "epoch": epoch_numbers(order).ravel()})
        # The base class evaluates only if it has an evaluation set, which `evaluate` below does not read.
        placeholder = draws if validator else None
        super().__init__(model, args, collator, draws, placeholder, processing_class=self.family.processor, **kwargs)
        # TRL's loss is always divided by the tokens of the whole step, whatever the model says of its own loss.
        self.model_accepts_loss_kwargs = True
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self._parameter_count = self.model.num_parameters(exclude_embeddings=True)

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

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if "target_ids" not in inputs:
            return super().compute_loss(model, inputs, *args, **kwargs)
        # Soft targets come with a vocabulary of a few hundred tokens, whose logits are cheap to hold.
        arguments = {name: value for name, value in inputs.items() if name not in _TARGETS}
        log_probs = model(**arguments, use_cache=False).logits.float().log_softmax(-1)
        loss = -(log_probs.gather(-1, inputs["target_ids"]) * inputs["target_weights"]).sum()
        if (tokens := kwargs.get("num_items_in_batch")) is None:
            return loss / (inputs["labels"] != IGNORED).sum()
        # As in TRL: `tokens` counts those of every rank, and gradients are then averaged over the ranks.
        return loss / tokens * (self.accelerator.num_processes if self.args.average_tokens_across_devices else 1)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)
        self.diverged |= not loss.isfinite().item()
        return loss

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

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        # The stock method counts the parameters again at every step.
        return 6 * inputs["input_ids"].numel() * self._parameter_count


class ProgressBar(TrainerCallback):
    """One bar with the latest loss, in place of a printed line for every log."""

    def __init__(self, title: str) -> None:
        self._open = functools.partial(progress, None, title, unit="steps")

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = self._open(total=state.max_steps, done=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            self._bar.set_postfix(loss=f"{logs['loss']:.4f}", refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
