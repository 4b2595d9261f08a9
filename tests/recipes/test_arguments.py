import importlib

import pytest

from pointing import UserError
from pointing.config import dump_yaml, read_yaml, trl_settings
from pointing.config.run import RunConfig
from pointing.config.saved import to_saved
from pointing.models.published import published_config
from pointing.training import memory
from pointing.training.arguments import build_model_config, build_trl_config
from pointing.training.configuring import PRESETS
from pointing.training.data.schedule import Schedule
from pointing.training.memory import MemoryEstimate, should_checkpoint_activations
from pointing.training.resuming import refuse_another_run, with_fixed_defaults
from recipes.arguments import read_arguments
from recipes.point_count import Config
from tests.samples import prepared_for, refusal, run_recipe


def read(words):
    return read_arguments("point_count", "", Config, words.split())


def started(folder, words=""):
    """The config of a run that has begun in `folder`."""
    config = with_fixed_defaults(read(f"--output_dir {folder} --use_cpu {words}"))
    (folder / "config.yaml").write_text(dump_yaml(to_saved(config.to_values(), [])))
    return config


def resumed(folder, words=""):
    refuse_another_run(config := with_fixed_defaults(read(f"--output_dir {folder} --use_cpu {words}")), None)
    return config


@pytest.mark.parametrize("preset", sorted(PRESETS.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_value_of_a_preset_reaches_its_section_or_trl(preset):
    recipe, written = preset.parent.name, read_yaml(preset)
    words = ["--config", preset.stem, "--use_cpu", *["--model_name_or_path", "some/model"] * (recipe == "point_grpo")]
    config = read_arguments(recipe, "", importlib.import_module(f"recipes.{recipe}").Config, words)
    own = {key: value for name in config.sections() for key, value in getattr(config, name)}
    received = vars(build_trl_config(config, deepspeed=None)) | vars(build_model_config(config.trl)) | own
    plain = {key: value for key, value in written.items() if not isinstance(value, dict)}
    for key in plain.keys() - {"base", "deepspeed", "activation_checkpointing"}:
        assert received[key] == written[key], key


@pytest.mark.parametrize("preset", ["paper", "paper-medium-to-high", "paper-high-to-medium"])
def test_the_papers_settings(preset):
    config = read(f"--config {preset}")
    assert config.model.model_name_or_path == "Qwen/Qwen2-VL-7B-Instruct"
    assert (config.trl.learning_rate, config.trl.lr_scheduler_type, config.trl.warmup_steps) == (1e-5, "cosine", 200)
    assert (
        config.trl.bf16,
        config.trl.deepspeed["zero_optimization"]["stage"],
        Schedule.from_config(config, 2000).steps,
    ) == (
        True,
        3,
        1250,
    )
    assert (config.auxiliary_signals, config.model.freeze, config.trl.use_peft, config.traces.trace) == (
        {},
        [],
        False,
        "described",
    )
    assert [config.micro_batch(ranks) for ranks in (1, 2, 8)] == [(2, 4), (2, 2), (1, 1)]


def test_a_model_chooses_the_finetune_preset():
    assert read("").auxiliary_signals
    assert not read("--model-name-or-path=some/model").auxiliary_signals


@pytest.mark.parametrize(
    "words",
    [
        *("--seed 3", "--trace described", "--scenes tiny", "--text_replay 0.25", "--counting_on 0.5", "--fillers 2"),
        *("--modes point", "--max_steps 10"),
    ],
)
def test_a_flag_changes_one_thing(words):
    before, after = read("").to_values(), read(words).to_values()
    assert [key for key in before | after if before.get(key) != after.get(key)] == [words.split()[0].lstrip("-")]


@pytest.mark.parametrize("recipe", ["point_count", "point_search", "real_count"])
def test_the_compact_model_is_the_default_from_scratch_also_for_a_users_data(recipe):
    for words in ([], ["--dataset", "some/folder"], ["--architecture", "{layers: 2}"]):
        assert read_arguments(recipe, "", Config, words).scratch.architecture.family == "compact"


def test_a_presets_window_gives_way_to_a_format_without_a_running_index():
    assert read("--trace unnumbered").traces.window == 0
    with pytest.raises(UserError, match="needs a trace with a running index"):
        read("--trace unnumbered --window 6")


def test_a_presets_attention_loss_gives_way_to_padded_batches():
    def weight(words):
        return read_arguments("real_count", "", RunConfig, ["--dataset", "data", *words.split()]).aids.attention_loss

    eager = "--attn_implementation eager"
    assert list(map(weight, ("--attn_implementation sdpa", eager, f"{eager} --attention_loss 1"))) == [0.5, 0, 1]


def test_a_presets_muon_gives_way_to_what_it_cannot_go_with(monkeypatch):
    assert [read(words).optimization.muon for words in ("", "--deepspeed none", "--optim adamw_torch")] == [True] * 3
    assert [read(words).optimization.muon for words in ("--deepspeed zero2", "--fp16", "--optim sgd")] == [False] * 3
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    assert [read(words).optimization.muon for words in ("", "--muon true")] == [False, True]


def test_flags_beat_the_file_and_the_file_beats_the_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("learning-rate: 1e-4\nseed: 3\nmodes: point\nnum_train_epochs: 2\n")
    config = read(f"--config {tmp_path / 'mine.yaml'} --seed 4")
    assert (config.trl.learning_rate, config.trl.seed, config.trl.weight_decay, config.modes) == (
        1e-4,
        4,
        0.05,
        ["point"],
    )
    assert Schedule.from_config(config, 160).steps == 20


def test_a_setting_overrides_its_rivals_through_a_chain_of_files(tmp_path):
    (tmp_path / "a.yaml").write_text("base: b.yaml\ngradient_accumulation_steps: 2")
    (tmp_path / "b.yaml").write_text("base: tiny\ndirect_prompt: Say.\nnum_train_epochs: 1\nlr_scheduler_type: cosine")
    config = read(f"--config {tmp_path / 'a.yaml'} --direct_prompt null")
    assert (config.micro_batch(1), Schedule.from_config(config, 560).steps, config.trl.lr_scheduler_kwargs) == (
        (32, 2),
        10,
        None,
    )
    assert config.traces.direct_prompt is None


@pytest.mark.parametrize(
    "words",
    [
        *("--train_limit 5", "--window 4", "--flips both", "--max_pixels 900", "--attention_loss 1", "--muon false"),
        *("--radius 3", "--fillers 2", "--weight_decay 0", "--adam_epsilon 0.1", "--seed 1", "--config tiny"),
        *("--eval_strategy no", "--lora_dropout 0.05"),
    ],
)
def test_a_setting_that_shapes_a_run_makes_it_a_different_run(words, tmp_path):
    started(tmp_path)
    with pytest.raises(UserError, match="different run"):
        resumed(tmp_path, words)


def test_a_resumed_run_may_change_how_it_runs_and_may_state_a_default(tmp_path):
    started(tmp_path)
    words = "--logging_steps 7 --per_device_train_batch_size 2 --keep_checkpoints --zoom 0"
    assert resumed(tmp_path, words).trl.logging_steps == 7


def test_a_run_keeps_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    started(tmp_path)
    assert set(read_yaml(tmp_path / "config.yaml")) >= Config.own_fields().keys() - {"dry_run"}
    monkeypatch.setitem(trl_settings.trl_defaults("SFTConfig"), "adam_epsilon", 0.5)
    for config in (resumed(tmp_path), read(f"--config {tmp_path / 'config.yaml'} --output_dir new")):
        assert build_trl_config(config).adam_epsilon == 1e-8
    assert build_trl_config(with_fixed_defaults(read("--output_dir new --use_cpu"))).adam_epsilon == 0.5


def test_a_hub_token_is_neither_saved_nor_shown(tmp_path):
    config = started(tmp_path, "--hub_token secret")
    assert config.trl.hub_token == "secret"
    assert "secret" not in (tmp_path / "config.yaml").read_text() + repr(config)


def test_accumulation_steps_set_the_global_batch_as_in_stock_trl():
    assert read("--per_device_train_batch_size 4 --gradient_accumulation_steps 3").micro_batch(1) == (4, 3)
    with pytest.raises(UserError, match="cannot be shared by 3 ranks"):
        read("").micro_batch(3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_step": 3}, "did you mean --max_steps"),
        ({"max_steps": "many"}, "max_steps: Input should be a valid integer"),
        ({"modes": "pointing"}, "modes: Input should be 'point' or 'direct'"),
        ({"trace": "direct"}, "has no points"),
        ({"report_to": "tensorbord"}, "not an installed tracker"),
        ({"packing": True}, "already packed"),
        ({"deepspeed": "zero9"}, "zero2, zero3, zero3_offload"),
        ({"deepspeed": "zero2"}, "needs a launcher"),
        ({"architecture": "{layer: 2}"}, "architecture.layer: unknown key"),
        ({"scenes": "{diversity: extreme}"}, "diversity"),
        ({"eval_splits": "tset"}, "no split 'tset'"),
        ({"use_peft": True}, "LoRA adapts a pretrained model"),
        ({"dataset": "nowhere"}, "no such dataset"),
        ({"bf16": True, "fp16": True}, "At most one"),
        ({"config": "papr"}, "neither a file nor a preset"),
    ],
)
def test_a_mistake_is_refused_before_any_work(settings, message, tmp_path, capsys):
    assert message in refusal(capsys, run_recipe, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [("max_steps: 1.5", "max_steps: .* integer"), ("learning_rat: 1", "did you mean learning_rate")],
)
def test_yaml_values_are_checked(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read(f"--config {tmp_path / 'mine.yaml'}")


def test_the_papers_model_is_sized_as_published():
    estimate = MemoryEstimate.of(read("--config paper"), published_config("Qwen/Qwen2-VL-7B-Instruct"))
    assert round(estimate.parameters / 1e9, 2) == 8.29
    assert estimate.on_device(8) == 20 * estimate.parameters / 8
    assert estimate.checkpoint_bytes > 100e9
    assert memory.validation_bytes(read("--config paper"), estimate) == 0
    assert memory.validation_bytes(read("--config paper --eval_steps 5 --use_cpu"), estimate) == 4 * estimate.parameters


def test_a_machine_too_small_for_the_paper_is_told_so_before_any_download(tmp_path, capsys, monkeypatch):
    def out_of_reach(name, revision):
        raise UserError(f"cannot load {name}")

    monkeypatch.setattr(memory, "_host_memory", lambda: 32e9)
    monkeypatch.setattr("pointing.training.preflight.load_config", out_of_reach)
    message = refusal(capsys, run_recipe, tmp_path / "run", config="paper")
    assert "8.3B parameters on 1 rank(s) needs at least 166 GB" in message
    assert "4 GPU(s) of 80 GB" in message
    assert "--use_peft" in message


def test_activations_are_recomputed_only_when_memory_calls_for_it(photos, pretrained, tmp_path, monkeypatch):
    prepared = prepared_for(tmp_path, photos, model_name_or_path=pretrained, trace="numbered")
    arguments = prepared.config, prepared.chat.family, prepared.longest("point")
    assert not should_checkpoint_activations(*arguments)
    state = MemoryEstimate.of(prepared.config, arguments[1].config).on_device(1)
    monkeypatch.setattr(memory, "_host_memory", lambda: 1.3 * state)
    assert should_checkpoint_activations(*arguments)


def test_flags_take_the_forms_that_trls_own_parser_takes():
    config = read(
        "--model_name_or_path some/model --no_check_memory --use_peft --tf32 false --lora_target_modules q_proj v_proj "
        "--weight-decay=0.5 --max_steps -1 --freeze vision --freeze projector --report_to none --logging_first_step"
    )
    arguments, model = build_trl_config(config), build_model_config(config.trl)
    assert (config.execution.check_memory, config.model.freeze) == (False, ["vision", "projector"])
    assert (arguments.tf32, arguments.weight_decay, arguments.logging_first_step, arguments.report_to) == (
        False,
        0.5,
        True,
        [],
    )
    assert (model.use_peft, model.lora_target_modules) == (True, ["q_proj", "v_proj"])


def test_a_named_model_takes_the_place_of_a_presets_architecture():
    assert read("--config tiny --model_name_or_path some/model").scratch.architecture is None
    with pytest.raises(UserError, match="cannot go with model_name_or_path"):
        read("--config tiny --model_name_or_path some/model --architecture {}")
    with pytest.raises(UserError, match="--dataset or --scenes"):
        read("--dataset some/folder --scenes tiny")
