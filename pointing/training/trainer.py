"""TRL's `SFTTrainer`, adapted to packed batches. Its loss is unchanged unless a batch has soft targets."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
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
        self._loss_sum: Any = 0.0
        self._metric_sums: list[torch.Tensor] = []
        self._tokens = 0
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

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        has_soft_targets = "target_ids" in inputs
        if not has_soft_targets and ("supervised" not in inputs or self.args.loss_type == "dft"):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        loss = self._soft_loss(model, inputs) if has_soft_targets else self._packed_loss(model, inputs)
        if num_items_in_batch is None:
            return loss / (inputs["labels"] != IGNORED).sum().clamp(min=1)
        # As in TRL: the count is of every rank's tokens, and gradients are then averaged over the ranks.
        ranks = self.accelerator.num_processes if self.args.average_tokens_across_devices else 1
        return loss * ranks / torch.as_tensor(num_items_in_batch).clamp(min=1)

    def _soft_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        # Soft targets come with a vocabulary of a few hundred tokens, whose logits are cheap to hold.
        arguments = {name: value for name, value in inputs.items() if name not in _TARGETS}
        log_probs = model(**arguments, use_cache=False).logits.float().log_softmax(-1)
        return -(log_probs.gather(-1, inputs["target_ids"]) * inputs["target_weights"]).sum()

    def _packed_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        """TRL's loss and metrics. TRL reads the metrics after every batch, which makes the host wait for the GPU."""
        outputs = model(**inputs, use_cache=False, fused_lm_head=True)
        sums = outputs.label_mask.sum(), outputs.entropy.detach().sum(), outputs.is_top1.sum()
        self._metric_sums.append(torch.stack(sums))
        self._tokens += inputs["input_ids"].numel()
        return -outputs.log_probs.sum()

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)
        self._loss_sum = self._loss_sum + loss
        return loss

    def has_diverged(self) -> bool:
        """Whether this rank has seen a loss that is not finite. On a GPU, this waits for the last step to end."""
        return not math.isfinite(self._loss_sum)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._metric_sums and self.model.training:
            sums = torch.stack(self._metric_sums).sum(0)
            totals = self.accelerator.reduce(torch.cat([sums, sums.new_tensor([self._tokens])]))
            supervised, entropy, correct, tokens = totals.tolist()
            logs |= {"entropy": entropy / max(supervised, 1), "mean_token_accuracy": correct / max(supervised, 1)}
            logs["num_tokens"] = tokens
            self._metric_sums.clear()
        super().log(logs, *args, **kwargs)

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
