"""CountScope decodes and patches the latent count in language and vision-language models."""

from analysis.countscope.context import Context, Patch
from analysis.countscope.experiments import run_experiments
from analysis.countscope.metrics import causal_influence, indirect_effect, kl_divergence, logit_difference
from analysis.countscope.scope import CountScope
from analysis.countscope.stimuli import Wording

__all__ = [
    "Context",
    "CountScope",
    "Patch",
    "Wording",
    "causal_influence",
    "indirect_effect",
    "kl_divergence",
    "logit_difference",
    "run_experiments",
]
