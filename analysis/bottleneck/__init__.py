"""The analyses of *Unveiling the Visual Counting Bottleneck in Vision-Language Models* (Sections 2.3, 3, 4, D.1)."""
