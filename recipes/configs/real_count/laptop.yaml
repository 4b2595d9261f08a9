# SmolVLM-256M on a few hundred photos, on a CPU. The vision tower is frozen, so it runs once for each image.
base: finetune
model_name_or_path: HuggingFaceTB/SmolVLM-256M-Instruct
freeze: [vision]
# Every token costs time at every step.
prompt: Point to each {label}.
direct_prompt: Count each {label}.

num_train_epochs: 2
global_batch_size: 4
per_device_train_batch_size: 4
per_device_eval_batch_size: 24
learning_rate: 1.0e-4
activation_checkpointing: false
logging_steps: 5
