"""The starting model of a run from scratch, with a vocabulary and a processor made for its data."""

from dataclasses import replace
from pathlib import Path

from pointing.config.run import MODES, Architecture, RunConfig
from pointing.models.loading import without_progress_bars
from pointing.models.scratch import save_untrained_model
from pointing.models.scratch_compact import save_untrained_compact
from pointing.traces import trace_format
from pointing.training.data.conversations import Conversation, Conversations, PromptStyle

_CORPUS_ROWS = 1000
_SAMPLE_IMAGES = 100


@without_progress_bars()
def build_untrained_model(folder: Path, config: RunConfig, conversations: Conversations) -> None:
    """Build a new model. Its vocabulary covers both modes, so a mode's weights do not depend on `modes`."""
    architecture, source = config.architecture or Architecture(), conversations.source
    styles = [
        PromptStyle.from_config(config, mode) for mode in (config.modes if source[0].example.objects is None else MODES)
    ]
    indices = [*range(min(len(source), _CORPUS_ROWS))]
    if config.text_replay or conversations.text_source:
        indices += range(len(source), len(source) + _CORPUS_ROWS)
    sample = [conversations.get(index) for index in indices]
    if architecture.family == "compact":
        corpus = [text for item in map(_without_positions, sample) for style in styles for text in item.render(style)]
        prompt_parts = [part for style in styles for part in style.prompt.split("{label}")]
        # A search target stays two words, so that a new conjunction is made of known tokens.
        labels = [] if source[0].example.is_search else sorted(conversations.dataset.labels("train"))
        words = [*labels, *prompt_parts]
        count_to = conversations.count_to if config.window or config.counting_on else 0
        image_size = conversations.augmentation.crop_size or architecture.image_size
        trace = trace_format(config.trace)
        bins = config.coordinate_tokens
        save_untrained_compact(folder, architecture, image_size, bins, trace, count_to, corpus, words, config.seed)
    else:
        corpus = [text for item in sample for style in styles for text in item.render(style)]
        loaders = (
            item.augmented.load_image
            for item in sample[:_SAMPLE_IMAGES]
            if item.augmented and item.augmented.load_image
        )
        save_untrained_model(folder, architecture, corpus, (load_image() for load_image in loaders), config.seed)


def _without_positions(conversation: Conversation) -> Conversation:
    """Zero the coordinates, which would otherwise add tokens beside the compact model's own coordinate tokens."""
    points = tuple(replace(point, x=0, y=0) for point in conversation.trace.points)
    return replace(conversation, trace=replace(conversation.trace, points=points))
