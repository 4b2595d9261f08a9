# A counter for your own photos, in minutes on a CPU: a small decoder on a pretrained backbone, trained on crops.
base: null
modes: [point]
architecture: {family: compact, backbone: timm/resnet18.a1_in1k, patch_size: 8}
trace: numbered
point_order: columns
prompt: Point to each {label}
direct_prompt: Count each {label}

# The scale and the crop size follow from the labels.
crops: true
flips: both
rotation: 180
zoom: 0.2
color_jitter: 0.15
views: 8

coordinate_smoothing: 0.7
image_token_labels: 0.5
attention_loss: 0.5

seed: 0
max_steps: 4000
global_batch_size: 24
per_device_train_batch_size: 24
per_device_eval_batch_size: 128
muon: true
learning_rate: 3.0e-3
adam_beta2: 0.98
weight_decay: 0.05
warmup_steps: 50
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 0.5, decay_type: linear}
activation_checkpointing: false
logging_steps: 50
save_steps: 500
