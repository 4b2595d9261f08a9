"""The analyses of *Unveiling the Visual Counting Bottleneck in Vision-Language Models* (2.3, 3, 4 and D.1)."""
