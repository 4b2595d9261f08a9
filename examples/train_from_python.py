"""Train, validate and evaluate from Python, in under a minute on a CPU. Each `# %%` starts a notebook cell."""

# %% Generate small scenes: 1-3 objects to train on, and 4-5 to test generalisation.
import pointing
from data_gen import generate_dataset, load_task

splits = {
    "train": {"counts": "1-3", "per_count": 1000},
    "val": {"counts": "1-3", "per_count": 20},
    "test_ood": {"counts": "4-5", "per_count": 20},
}
task = load_task("counting", {"base": "tiny", "canvas": 42, "grid": 3, "splits": splits})
dataset = generate_dataset(task, "data/example")

# %% Train a pointing model, and keep the weights that score best on `val`.
run = pointing.train(
    dataset,
    "runs/example",
    modes=["point"],
    max_steps=300,
    global_batch_size=16,
    max_new_tokens=30,
    eval_steps=100,
    load_best_model_at_end=True,
)
print(run.history().dropna(subset="accuracy").pivot(index="step", columns="split", values="accuracy"))

# %% Evaluate it, count by count.
results = pointing.evaluate(run, dataset, split=["val", "test_ood"])
print(results.to_pandas(by="count")[["split", "count", "accuracy", "f1"]])

# %% Or predict and score in two steps, here with a strict radius.
examples = list(dataset.examples("val"))
replies = pointing.Pointer(run).predict(example.image for example in examples)
print(replies[0].text)
print(pointing.score(replies, examples, radius=2))
