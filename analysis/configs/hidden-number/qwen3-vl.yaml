# The bottleneck paper's probes of Qwen3-VL, which first reduce its wide states to 32 dimensions (4.2).
pca: 32
