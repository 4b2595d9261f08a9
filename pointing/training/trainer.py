"""TRL's `SFTTrainer`, adapted to packed batches. Its loss is unchanged unless a batch has soft targets."""

from typing import Any

import numpy as np
import torch
from trl import SFTTrainer

from pointing.training.data.collators import Collator, PackedCollator
from pointing.training.data.targets import IGNORED
from pointing.training.hooks import accept_packed_batches
from pointing.training.run_trainer import RunTrainer, draws_of

_TARGETS = "labels", "shift_labels", "target_ids", "target_weights"


class PointingTrainer(RunTrainer, SFTTrainer):
    """Trains on the collator's examples in a fixed order.

    Args:
        model: The transformers model.
        args: TRL's `SFTConfig`.
        collator: Turns (index, epoch) pairs into a batch.
        order: The (steps, global batch) indices of the examples.
        **kwargs: Arguments of `RunTrainer` and of `SFTTrainer`.
    """

    def __init__(self, model: Any, args: Any, collator: Collator, order: np.ndarray, **kwargs: Any) -> None:
        family = collator.examples.chat.family
        self._metric_sums: list[torch.Tensor] = []
        self._tokens = 0
        if isinstance(collator, PackedCollator):
            family.speed_up(model)
            accept_packed_batches(model, family)
        super().__init__(family, draws_of(order), model=model, args=args, data_collator=collator, **kwargs)
        # TRL's loss is always divided by the tokens of the whole step, whatever the model says of its own loss.
        self.model_accepts_loss_kwargs = True
        self._parameter_count = self.model.num_parameters(exclude_embeddings=True)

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

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._metric_sums and self.model.training:
            sums = torch.stack(self._metric_sums).sum(0)
            totals = self.accelerator.reduce(torch.cat([sums, sums.new_tensor([self._tokens])]))
            supervised, entropy, correct, tokens = totals.tolist()
            logs |= {"entropy": entropy / max(supervised, 1), "mean_token_accuracy": correct / max(supervised, 1)}
            logs["num_tokens"] = tokens
            self._metric_sums.clear()
        super().log(logs, *args, **kwargs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        # The stock method counts the parameters again at every step.
        return 6 * inputs["input_ids"].numel() * self._parameter_count
