"""`pointing.training_data` with a stock `SFTTrainer`."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoProcessor, AutoTokenizer
from trl import SFTConfig, SFTTrainer

import pointing
from pointing import UserError, write_dataset
from pointing.training.train_mode import build_trainer
from tests.samples import command, dotted, draws, prepared_for, weights
from tests.tiny_models import save_tiny_model

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_trainer.py"


@pytest.mark.parametrize("family", ["qwen2_vl", "idefics3", "molmo2", "compact", "qwen3_5"])
def test_a_stock_trainer_has_pointings_own_loss_and_truncates_nothing(family, photos, tmp_path):
    model = save_tiny_model(family, tmp_path / "model")
    data = pointing.training_data(photos, AutoProcessor.from_pretrained(model), trace="numbered")
    args = SFTConfig(str(tmp_path), use_cpu=True, bf16=False, max_length=8, train_sampling_strategy="sequential")
    stock = SFTTrainer(str(model), train_dataset=data.dataset, data_collator=data.collator, args=args)
    prepared = prepared_for(tmp_path / "run", photos, "real_count", model_name_or_path=model, max_pixels="null")
    own = build_trainer(prepared, "point", tmp_path / "run")
    with torch.no_grad():
        expected = own.compute_loss(own.model, own.data_collator(draws(*range(8))))
        found = stock.compute_loss(stock.model, next(iter(stock.get_train_dataloader())))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)


def test_the_example_trains_a_checkpoint_that_eval_scores(pretrained, photos, tmp_path, monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    monkeypatch.setattr(sys, "argv", ["", str(pretrained), str(photos.folder), str(tmp_path / "own")])
    names = runpy.run_path(str(EXAMPLE))
    before, after = weights(pretrained), weights(tmp_path / "own")
    assert not any(after[name].equal(before[name]) for name in before if "q_proj.weight" in name)

    # Neither is a default, so only the checkpoint's own record can supply them.
    pointing.training_data(photos, names["processor"], "molmo2", prompt="Mark {label}.").save(tmp_path / "own")
    command("eval", tmp_path / "own", photos.folder, "--max-new-tokens", 2, "--out", tmp_path / "scored")
    results = pointing.load_run(tmp_path / "scored").results
    assert (results.models["point"]["trace"], results.models["point"]["prompt"]) == ("molmo2", "Mark {label}.")
    assert len(results.predictions()) == 4


def test_mistakes_are_named(pretrained, photos, tmp_path):
    processor = AutoProcessor.from_pretrained(pretrained)
    processor.tokenizer.add_tokens(["[MARK]"], special_tokens=True)
    with pytest.raises(UserError, match=r"row odd: \[MARK\] is one of the model's control tokens"):
        pointing.training_data(write_dataset(tmp_path / "a", {"train": [dotted("odd", label="[MARK]")]}), processor)
    with pytest.raises(UserError, match='use trace="direct"'):
        pointing.training_data(
            write_dataset(tmp_path / "b", {"train": [replace(dotted("a"), objects=None)]}), processor
        )
    with pytest.raises(UserError, match="AutoProcessor"):
        pointing.training_data(photos, AutoTokenizer.from_pretrained(pretrained))
    with pytest.raises(UserError, match="remove_unused_columns=False"):
        pointing.training_data(photos, processor).collator([{}])
