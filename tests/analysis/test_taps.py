"""Taps against transformers' own eager attention, on every family. The tiny models have grouped key heads."""

import pytest
import torch
from transformers import DynamicCache

from analysis import Tap
from analysis.transcripts import Transcript, forward_pass, generate_replies, logits_from_cache
from pointing import Pointer, UserError
from pointing.models.loading import load_weights
from tests.samples import dotted
from tests.tiny_models import SEEING, save_tiny_model

EXAMPLES = [dotted("wide", (140, 56)), dotted("tall", (60, 130), label="longer label"), dotted("third", (84, 84))]


@pytest.fixture(scope="module", params=SEEING)
def pointer(request, tmp_path_factory):
    folder = save_tiny_model(request.param, tmp_path_factory.mktemp(request.param))
    return Pointer(folder, trace="numbered", prompt="{label}", max_new_tokens=5, batch_size=2, max_pixels=40_000)


@pytest.fixture(scope="module")
def transcripts(pointer):
    return generate_replies(pointer, EXAMPLES, None)


def stock_inputs(pointer, rows, **options):
    texts = [pointer.chat.prompt_text(transcript.prompt, True) for transcript in rows]
    processor, images = pointer.chat.family.processor, [[transcript.image] for transcript in rows]
    return processor(text=texts, images=images, add_special_tokens=False, return_tensors="pt", **options)


def test_recordings_equal_eager_attention_and_hidden_states_under_left_padding(pointer):
    prompts = [Transcript.from_example(pointer, example) for example in EXAMPLES[:2]]
    wanted = [[3, len(transcript.ids) - 1] for transcript in prompts]
    with Tap(pointer) as tap, torch.no_grad():
        maps, states = tap.record("attention", positions=wanted), tap.record("residual", [1], wanted)
        pointer.network(**stock_inputs(pointer, prompts, padding=True, padding_side="left"))
    eager = load_weights(pointer.model, "float32", attention="eager")
    assert len(prompts[0].ids) != len(prompts[1].ids)
    for index, transcript in enumerate(prompts):
        stock = eager(**stock_inputs(pointer, [transcript]), output_attentions=True, output_hidden_states=True)
        expected = torch.cat(stock.attentions)[:, :, wanted[index]].transpose(1, 2)
        torch.testing.assert_close(maps[index][..., : len(transcript.ids)], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(states[index][0], stock.hidden_states[1][0, wanted[index]], atol=1e-3, rtol=1e-4)
        assert maps.positions(index) == wanted[index]
        assert len(transcript.boxes) == len(transcript.image_tokens)


def test_generation_and_a_teacher_forced_pass_record_the_same(pointer, transcripts):
    wanted = [range(len(transcript.prompt_ids) - 1, len(transcript.ids) - 1) for transcript in transcripts]
    recorded = []
    for run in (lambda: generate_replies(pointer, EXAMPLES, None), lambda: forward_pass(transcripts)):
        with Tap(pointer) as tap:
            recorded.append([tap.record(site, positions=wanted) for site in ("attention", "heads", "residual")])
            run()
    for generated, forced in zip(*recorded, strict=True):
        for index in range(len(EXAMPLES)):
            width = min(generated[index].shape[-1], forced[index].shape[-1])
            torch.testing.assert_close(generated[index][..., :width], forced[index][..., :width], atol=2e-3, rtol=1e-3)


def test_patching_a_run_with_itself_changes_nothing_and_any_real_edit_does(pointer, transcripts):
    plain = forward_pass(transcripts)
    for site in ("attention", "heads", "residual"):
        with Tap(pointer) as tap:
            tap.edit(site, lambda values, rows: values)
            assert forward_pass(transcripts).equal(plain)
        with Tap(pointer) as tap:
            tap.edit(site, lambda values, rows: values.roll(1, -1), [0], [[], [len(transcripts[1].ids) - 2], []])
            changed = (forward_pass(transcripts) != plain).any(-1)
        end = len(transcripts[1].ids)
        assert changed[:, :end].nonzero().tolist() == [[1, end - 2], [1, end - 1]]


def test_an_attention_edit_mixes_the_values_of_each_heads_own_group(pointer, transcripts):
    def only_token_two(weights, rows):
        return torch.zeros_like(weights).index_fill(-1, torch.tensor([2]), 1)

    values = []
    projection = pointer.chat.family.decoder(pointer.network).layers[0].self_attn.v_proj
    with Tap(pointer) as tap, projection.register_forward_hook(lambda _, __, output: values.append(output)):
        last = [[len(transcripts[0].ids) - 1]]
        tap.edit("attention", only_token_two, [0], last)
        heads = tap.record("heads", [0], last)
        forward_pass(transcripts[:1])
    expected = values[0][0, 2].view(2, -1).repeat_interleave(2, 0)
    torch.testing.assert_close(heads[0][0, 0], expected, atol=1e-4, rtol=0)


def test_logits_from_a_cache_equal_a_whole_pass_and_no_state_carries_over(pointer, transcripts):
    first, cache = transcripts[0], DynamicCache()
    hidden = forward_pass([first], cache)
    forward_pass(transcripts[1:2])
    assert forward_pass([first]).equal(hidden)
    logits = logits_from_cache(first, cache, len(first.ids) - 4, len(first.ids) - 1, batch_size=2, token_ids=[7, 3, 40])
    expected = pointer.network.get_output_embeddings()(hidden[0, -2].clone())[[7, 3, 40]]
    torch.testing.assert_close(logits, expected.expand(2, -1), atol=1e-3, rtol=1e-4)


def test_the_model_is_left_as_it_was_after_an_exception(pointer, transcripts):
    def state():
        modules = list(pointer.network.modules())
        kernels = [module.config._attn_implementation for module in modules if hasattr(module, "config")]
        return kernels, [len(module._forward_pre_hooks) for module in modules]

    before = state()
    with pytest.raises(ZeroDivisionError), Tap(pointer) as tap:
        tap.edit("attention", lambda values, rows: 1 / 0)
        forward_pass(transcripts)
    assert state() == before
    assert [transcript.reply for transcript in generate_replies(pointer, EXAMPLES, None)] == [
        transcript.reply for transcript in transcripts
    ]
    with pytest.raises(UserError, match="no layer 2: attention has layers 0 to 1"):
        tap.record("attention", [2])


def test_only_the_rows_asked_for_are_ever_formed(pretrained):
    pointer = Pointer(pretrained)
    transcript = Transcript.from_example(pointer, dotted("large", (560, 420)))
    with Tap(pointer) as tap, torch.profiler.profile(record_shapes=True) as profile:
        maps = tap.record("attention", positions=[[len(transcript.ids) - 1]])
        forward_pass([transcript])
    softmaxes = [event.input_shapes[0] for event in profile.events() if event.name == "aten::softmax"]
    assert softmaxes == [[1, 4, len(transcript.ids)]] * 2
    assert maps[0].shape == (2, 1, 4, len(transcript.ids))


def assert_half_precision_is_unchanged(model, **options):
    pointer = Pointer(model, dtype="bfloat16", **options)
    rows = [Transcript.from_example(pointer, EXAMPLES[0])]
    plain = forward_pass(rows)
    with Tap(pointer) as tap:
        tap.edit("attention", lambda weights, _: weights)
        maps = tap.record("attention", positions=[[len(rows[0].ids) - 1]])
        assert forward_pass(rows).equal(plain)
    assert (maps[0].sum(-1) - 1).abs().max() < 1e-5


def test_half_precision_answers_are_unchanged_and_scores_are_float32(pretrained):
    assert_half_precision_is_unchanged(pretrained)


@pytest.mark.slow
def test_tapped_logits_equal_untapped_ones_on_real_weights():
    assert_half_precision_is_unchanged("HuggingFaceTB/SmolVLM-256M-Instruct", max_pixels=512**2)
