"""`GrpoRunConfig`: the settings of a run that continues a pointing model with GRPO."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from pointing.config.run import Mode, SceneRunConfig

RewardName = Literal["f1", "count", "format"]


class GrpoRunConfig(SceneRunConfig):
    """Any setting of TRL's `GRPOConfig` that is not listed here, such as those for vLLM, is passed on."""

    trl_config: ClassVar[str] = "GRPOConfig"

    modes: list[Mode] = Field(default=["point"])
    rewards: list[RewardName] = Field(default=["f1", "count", "format"], min_length=1)
    """The rewards to add up: f1, count and format."""
    reward_weights: list[NonNegativeFloat] | None = None
    """The weight of each of --rewards. By default, 1."""
    num_generations: Annotated[int, Field(ge=2)] = 8
    """The replies that are sampled for each example, and compared with each other."""
    global_batch_size: PositiveInt = 32
    """Sampled replies in each step, over all ranks. It must be a multiple of --num_generations."""
    max_completion_length: PositiveInt | None = None
    """The longest sampled reply, in tokens. By default, room for twice the largest count in training."""
    beta: NonNegativeFloat = 0.0
    """The weight of the KL penalty that keeps the model near its starting point."""
    use_vllm: bool = False
    """Sample from a vLLM server. TRL's vllm_server_* settings apply."""

    @property
    def examples_per_step(self) -> int:
        return self.global_batch_size // self.num_generations

    @property
    def packs(self) -> bool:
        return False

    @model_validator(mode="after")
    def _check_grpo(self) -> Self:
        if not self.model_name_or_path:
            raise ValueError("GRPO continues a model that already points: give --model_name_or_path")
        if self.modes != ["point"]:
            raise ValueError("GRPO trains the pointing model only")
        if self.global_batch_size % self.num_generations:
            raise ValueError(f"global_batch_size must be a multiple of num_generations, {self.num_generations}")
        if self.use_vllm and getattr(self, "vllm_mode", "server") != "server":
            raise ValueError(
                "in colocate mode, TRL hands vLLM image tokens that vLLM expands a second time, so replies would be "
                "sampled for another prompt than they are trained on; use --vllm_mode server"
            )
        weights = self.reward_weights or [1.0] * len(self.rewards)
        if not any(weight for name, weight in zip(self.rewards, weights, strict=False) if name != "format"):
            raise ValueError("the format reward alone is won by points on nothing; add f1 or count to --rewards")
        if len(set(self.rewards)) < len(self.rewards):
            raise ValueError("rewards must name each reward once")
        if self.reward_weights and len(self.reward_weights) != len(self.rewards):
            raise ValueError("reward_weights needs one weight for each of --rewards")
        if signals := sorted(self.auxiliary_signals.keys() - {"window", "curriculum"}):
            raise ValueError(f"{signals[0]} is for supervised training, and GRPO has no target text")
        return self
