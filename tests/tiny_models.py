"""Tiny random checkpoints of every supported family, built offline from the real model and processor classes.

Patch, merge and pooling sizes, pixel limits, control tokens and the layout of a chat are the published ones.
For speed, SmolVLM's tiles are 128 pixels wide (not 512), and Molmo 2's crops 126 with margins of 2 patches
(not 378 and 4), and InternVL's tiles 112 (not 448). Text is one token a byte.
"""

from importlib.resources import files

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from pointing.models import FAMILIES, LanguageModel, family_of
from pointing.models.compact import CompactConfig, CompactTowerConfig
from pointing.models.coordinates import coordinate_pieces
from pointing.models.toy import ToyVLMConfig

SEEING = [name for name, family in FAMILIES.items() if family is not LanguageModel]
TEXT_ONLY = [name for name in FAMILIES if name not in SEEING]
GENERIC = ["gemma3", "llava_onevision", "lfm2_vl", "qwen3_5", "qwen3_vl_moe"]

_CHAT_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_QWEN_IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"


def save_tiny_model(model_type, folder):
    config, processor = _BUILDERS[model_type]()
    processor.save_pretrained(folder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = family_of(model_type).model_class.from_config(config)
        if model_type == "gemma3":
            # It starts at zero, which would hide the image.
            model.model.multi_modal_projector.mm_input_projection_weight.data.normal_()
        model.save_pretrained(folder)
    return folder


def _tokenizer(control_tokens, **roles):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(control_tokens)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def _decoder(tokenizer, **more):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        # Large enough that what the model writes depends on the image and on positions.
        "initializer_range": 0.2,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    } | more


def _content(image):
    """The Jinja for one `turn`'s content, with `image` in place of each picture."""
    return (
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        "{{ '" + image + "' if part.type == 'image' else part.text }}"
        "{% endfor %}{% endif %}"
    )


def _chat_ml(content):
    return (
        "{% for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\n' }}"
        + content
        + "{{ '<|im_end|>\n' }}{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )


def _qwen(config_class, processor_class, video_class, *, patch, pixels, system, vision, text=None, rope=None):
    vision_tokens = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer = _tokenizer(_CHAT_TOKENS + vision_tokens, pad_token="<|endoftext|>", eos_token="<|im_end|>")
    start, end, image, video = tokenizer.convert_tokens_to_ids(vision_tokens)
    template = "{{ '<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n' }}" * system
    template += _chat_ml(_content(_QWEN_IMAGE))
    size = {"shortest_edge": pixels[0], "longest_edge": pixels[1]}
    processor = processor_class(
        image_processor=transformers.Qwen2VLImageProcessor(size=size, patch_size=patch),
        tokenizer=tokenizer,
        video_processor=video_class(patch_size=patch),
        chat_template=template,
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]} | (rope or {})
    config = config_class(
        text_config=_decoder(tokenizer, rope_parameters=rope, **(text or {})),
        vision_config={"depth": 2, "num_heads": 2, "patch_size": patch, "initializer_range": 0.2} | vision,
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    return config, processor


def _qwen2_vl():
    classes = transformers.Qwen2VLConfig, transformers.Qwen2VLProcessor, transformers.Qwen2VLVideoProcessor
    vision = {"embed_dim": 16, "hidden_size": 64, "mlp_ratio": 2}
    return _qwen(*classes, patch=14, pixels=(3136, 12845056), system=True, vision=vision)


def _toy_vlm():
    classes = ToyVLMConfig, transformers.Qwen2VLProcessor, transformers.Qwen2VLVideoProcessor
    vision = {"embed_dim": 16, "hidden_size": 64, "mlp_ratio": 2}
    return _qwen(*classes, patch=14, pixels=(3136, 12845056), system=False, vision=vision)


def _qwen2_5_vl():
    classes = transformers.Qwen2_5_VLConfig, transformers.Qwen2_5_VLProcessor, transformers.Qwen2VLVideoProcessor
    vision = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 64}
    vision |= {"window_size": 112, "fullatt_block_indexes": [1], "tokens_per_second": 2}
    return _qwen(*classes, patch=14, pixels=(3136, 12845056), system=True, vision=vision)


def _qwen3_vl():
    classes = transformers.Qwen3VLConfig, transformers.Qwen3VLProcessor, transformers.Qwen3VLVideoProcessor
    vision = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 64, "deepstack_visual_indexes": [0]}
    text, rope = {"head_dim": 16}, {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    return _qwen(*classes, patch=16, pixels=(65536, 16777216), system=False, vision=vision, text=text, rope=rope)


def _qwen3_vl_moe():
    classes = transformers.Qwen3VLMoeConfig, transformers.Qwen3VLProcessor, transformers.Qwen3VLVideoProcessor
    vision = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 64, "deepstack_visual_indexes": [0]}
    text = {"head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    rope = {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    return _qwen(*classes, patch=16, pixels=(4096, 16777216), system=False, vision=vision, text=text, rope=rope)


def _qwen3_5():
    classes = transformers.Qwen3_5Config, transformers.Qwen3VLProcessor, transformers.Qwen3VLVideoProcessor
    vision = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 64}
    text = {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]}
    text |= {
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    }
    rope = {"mrope_section": [2, 1, 1], "mrope_interleaved": True, "partial_rotary_factor": 0.5}
    config, processor = _qwen(
        *classes, patch=16, pixels=(4096, 16777216), system=False, vision=vision, text=text, rope=rope
    )
    processor.chat_template = _published_template("qwen3_5_think")
    return config, processor


def _published_template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text()


_SIGLIP = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_SIGLIP |= {"initializer_range": 0.2, "vision_use_head": False}


def _gemma3():
    roles = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = _tokenizer(
        ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>", *roles.values()],
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        extra_special_tokens=roles,
    )
    images = transformers.Gemma3ImageProcessor(size={"height": 112, "width": 112})
    processor = transformers.Gemma3Processor(images, tokenizer, _published_template("gemma3"), image_seq_length=16)
    layers = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
    config = transformers.Gemma3Config(
        text_config=_decoder(tokenizer, head_dim=16, query_pre_attn_scalar=16, **layers),
        vision_config=_SIGLIP | {"image_size": 112, "patch_size": 14},
        mm_tokens_per_image=16,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    return config, processor


def _llava_onevision():
    tokenizer = _tokenizer([*_CHAT_TOKENS, "<image>", "<video>"], pad_token="<|endoftext|>", eos_token="<|im_end|>")
    size, grids = {"height": 56, "width": 56}, [[56, 56], [56, 112], [112, 56], [112, 112]]
    processor = transformers.LlavaOnevisionProcessor(
        transformers.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=grids),
        tokenizer,
        transformers.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=_chat_ml(_content("<image>\n")),
    )
    config = transformers.LlavaOnevisionConfig(
        text_config=_decoder(tokenizer, model_type="qwen2"),
        vision_config=_SIGLIP | {"model_type": "siglip_vision_model", "image_size": 56, "patch_size": 14},
        image_token_index=processor.image_token_id,
        video_token_index=processor.video_token_id,
        image_grid_pinpoints=grids,
    )
    return config, processor


def _lfm2_vl():
    tiles = [f"<|img_row_{row}_col_{column}|>" for row in range(1, 5) for column in range(1, 5)]
    image_tokens = ["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *tiles]
    roles = {"pad_token": "<|endoftext|>", "eos_token": "<|im_end|>", "bos_token": "<|startoftext|>"}
    tokenizer = _tokenizer([*_CHAT_TOKENS, "<|startoftext|>", *image_tokens], **roles)
    images = transformers.Lfm2VlImageProcessor(tile_size=128, max_tiles=4, min_image_tokens=4, max_image_tokens=16)
    processor = transformers.Lfm2VlProcessor(images, tokenizer, _published_template("lfm2_2_5_vl"))
    config = transformers.Lfm2VlConfig(
        text_config=_decoder(tokenizer, layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False),
        vision_config=_SIGLIP | {"model_type": "siglip2_vision_model", "num_patches": 64},
        image_token_id=processor.image_token_id,
        projector_hidden_size=32,
    )
    return config, processor


def _idefics3(name="Idefics3"):
    tile_tokens = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    image_tokens = ["<global-img>", *tile_tokens, "<fake_token_around_image>", "<image>"]
    tokenizer = _tokenizer(
        [*_CHAT_TOKENS, *image_tokens, "<end_of_utterance>"],
        bos_token="<|im_start|>",
        pad_token="<|im_end|>",
        eos_token="<end_of_utterance>",
    )
    # A space follows the speaker's colon unless a picture does, so an answer begins with one.
    template = (
        "<|im_start|>{% for turn in messages %}{{ turn.role.title() }}:"
        "{{ ' ' if turn.content is string or turn.content[0].type != 'image' }}"
        + _content("<image>")
        + "{{ '<end_of_utterance>\n' }}{% endfor %}{{ 'Assistant:' if add_generation_prompt }}"
    )
    sizes = {"size": {"longest_edge": 512}, "max_image_size": {"longest_edge": 128}}
    parts = [getattr(transformers, f"{name}ImageProcessor")(**sizes), tokenizer]
    parts += [transformers.SmolVLMVideoProcessor()] if name == "SmolVLM" else []
    processor = getattr(transformers, f"{name}Processor")(*parts, image_seq_len=4, chat_template=template)
    vision = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{name}Config")(
        text_config=_decoder(tokenizer, model_type="llama"),
        vision_config=vision | {"image_size": 128, "patch_size": 16, "initializer_range": 0.2},
        scale_factor=4,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, processor


def _molmo2():
    image_tokens = ["<im_start>", "<im_end>", "<im_patch>", "<im_col>", "<low_res_im_start>", "<|image|>"]
    image_tokens += ["<im_low>", "<frame_start>", "<frame_end>", "<|video|>"]
    tokenizer = _tokenizer(
        _CHAT_TOKENS + image_tokens, bos_token="<|im_end|>", eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    # Pictures come before the first turn. There is no BOS or system turn, and the last answer is left open. A space
    # comes before the header of a given answer, but not before the generation prompt.
    template = (
        "{% for turn in messages if turn.content is not string %}"
        "{{ '<|image|>' * (turn.content | selectattr('type', 'eq', 'image') | list | length) }}{% endfor %}"
        "{% for turn in messages %}{{ raise_exception('roles must alternate') if turn.role == 'system' }}"
        "{{ ' ' if turn.role == 'assistant' }}{{ '<|im_start|>' ~ turn.role ~ '\n' }}"
        + _content("")
        + "{{ '<|im_end|>\n' if turn.role == 'user' or not loop.last }}{% endfor %}"
        "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )
    size = {"height": 126, "width": 126}
    processor = transformers.Molmo2Processor(
        image_processor=transformers.Molmo2ImageProcessor(size=size, overlap_margins=[2, 2]),
        video_processor=transformers.Molmo2VideoProcessor(size=size),
        tokenizer=tokenizer,
        chat_template=template,
    )
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    tower |= {"head_dim": 8, "initializer_range": 0.2}
    # Image tokens have embeddings, but no place in the head.
    vocabulary = {"vocab_size": len(tokenizer) - len(image_tokens), "additional_vocab_size": len(image_tokens)}
    token = tokenizer.convert_tokens_to_ids
    config = transformers.Molmo2Config(
        text_config=_decoder(tokenizer, head_dim=16, **vocabulary),
        vision_config=tower | {"num_hidden_layers": 2, "image_size": [126, 126]},
        adapter_config=tower | {"vision_feature_layer": [1, 0], "text_hidden_size": 64},
        image_start_token_id=token("<im_start>"),
        low_res_image_start_token_id=token("<low_res_im_start>"),
        image_end_token_id=token("<im_end>"),
        image_patch_id=token("<im_patch>"),
        frame_start_token_id=token("<frame_start>"),
        frame_end_token_id=token("<frame_end>"),
    )
    return config, processor


def _internvl():
    roles = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    roles["video_token"] = "<video>"
    tokenizer = _tokenizer(
        [*_CHAT_TOKENS, *roles.values()], pad_token="<|endoftext|>", eos_token="<|im_end|>", extra_special_tokens=roles
    )
    size = {"height": 112, "width": 112}
    processor = transformers.InternVLProcessor(
        transformers.GotOcr2ImageProcessor(size=size),
        tokenizer,
        transformers.InternVLVideoProcessor(size=size),
        image_seq_length=16,
        chat_template=_chat_ml(_content("<IMG_CONTEXT>\n")),
    )
    vision = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.InternVLConfig(
        text_config=_decoder(tokenizer, model_type="qwen3", head_dim=16),
        vision_config=vision | {"image_size": 112, "initializer_range": 0.2},
        image_token_id=processor.image_token_id,
        image_seq_length=16,
        tie_word_embeddings=False,
    )
    return config, processor


def _compact():
    tokenizer = _tokenizer([*_CHAT_TOKENS, "<image>"], pad_token="<|endoftext|>", eos_token="<|im_end|>")
    tokenizer.add_tokens([piece for pieces in coordinate_pieces(32, (", ", ")")) for piece in pieces])
    images = transformers.SiglipImageProcessor(size={"height": 64, "width": 64})
    processor = transformers.LlavaProcessor(images, tokenizer, 8, "full", _chat_ml(_content("<image>")))
    config = CompactConfig(
        text_config=_decoder(tokenizer, model_type="qwen3", head_dim=16),
        vision_config=CompactTowerConfig(hidden_size=16),
        image_token_index=processor.image_token_id,
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )
    return config, processor


def _language_model(model_type, chats=True):
    tokenizer = _tokenizer(_CHAT_TOKENS, eos_token="<|im_end|>")
    tokenizer.chat_template = _chat_ml("{{ turn.content + '' }}") if chats else None
    return transformers.AutoConfig.for_model(model_type, **_decoder(tokenizer, head_dim=16)), tokenizer


_BUILDERS = {
    "qwen2_vl": _qwen2_vl,
    "qwen2_5_vl": _qwen2_5_vl,
    "qwen3_vl": _qwen3_vl,
    "idefics3": _idefics3,
    "smolvlm": lambda: _idefics3("SmolVLM"),
    "molmo2": _molmo2,
    "internvl": _internvl,
    "toy_vlm": _toy_vlm,
    "compact": _compact,
    "gemma3": _gemma3,
    "llava_onevision": _llava_onevision,
    "lfm2_vl": _lfm2_vl,
    "qwen3_5": _qwen3_5,
    "qwen3_vl_moe": _qwen3_vl_moe,
    "llama": lambda: _language_model("llama"),
    "qwen2": lambda: _language_model("qwen2"),
    "qwen3": lambda: _language_model("qwen3", chats=False),
}
