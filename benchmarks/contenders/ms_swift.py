"""ms-swift with its fastest flags for a CPU, run by its own Python. Only its training loop is timed.

It cannot import from this project, whose dependencies it does not share.
"""

import json
import os
import sys
from pathlib import Path

os.environ |= {"USE_HF": "1", "HF_HUB_OFFLINE": "1"}


def main(folder: Path) -> None:
    from step_timer import StepTimer
    from swift import SftArguments, sft_main
    from swift.template import TemplateMeta, register_template
    from swift.template.templates.qwen import Qwen2VLTemplate

    job = json.loads((folder / "job.json").read_text())
    with (folder / "swift.jsonl").open("w") as file:
        for row in map(json.loads, (folder / "rows.jsonl").read_text().splitlines()):
            question = {"role": "user", "content": "<image>" * len(row["images"]) + row["prompt"]}
            messages = [question, {"role": "assistant", "content": row["answer"]}]
            print(json.dumps({"messages": messages, "images": row["images"]}), file=file)

    template = job["model_type"]
    if template == "qwen2_vl":
        # Its Qwen template has the published vocabulary and chat layout built in. This one gives our models' tokens.
        config = json.loads((folder / "model" / "config.json").read_text())
        kind = type("Scratch", (Qwen2VLTemplate,), {key: config[key] for key in ("image_token_id", "video_token_id")})
        template = "scratch"
        register_template(TemplateMeta(template, [], ["{{QUERY}}"], None, ["<|im_end|>"], template_cls=kind))

    arguments = SftArguments(
        model=str(folder / "model"),
        model_type=job["model_type"],
        template=template,
        dataset=[str(folder / "swift.jsonl")],
        output_dir=str(folder / "out"),
        check_model=False,
        tuner_type="full",
        torch_dtype="float32",
        attn_impl="sdpa",
        use_cpu=True,
        bf16=job["bf16"],
        fp16=False,
        freeze_vit=bool(job["frozen"]),
        freeze_aligner=False,
        max_steps=job["steps"],
        per_device_train_batch_size=job["batch"],
        gradient_accumulation_steps=1,
        gradient_checkpointing=False,
        vit_gradient_checkpointing=False,
        dataloader_num_workers=0,
        group_by_length=True,
        lazy_tokenize=False,
        report_to=["none"],
        **job["optimiser"],
    )
    timer = StepTimer(job["warmup"], job["steps"])
    print("\nMEASURED", json.dumps(timer.figures(sft_main(arguments)["log_history"][-1]["train_loss"])))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
