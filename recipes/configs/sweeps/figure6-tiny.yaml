# The synthetic panels of the binding paper's Figure 6, with tiny models from scratch on a CPU.
settings: {config: tiny}
variants:
  search:
    panel: a) visual search
    recipe: point_search
    scenes.splits:
      train: {counts: 1, per_count: 30000, set_size: 1-12}
      test_ood_targets: {counts: [1, 2, 4, 8, 12], per_count: 50}
  medium to high:
    panel: b) counting, from medium to high diversity
    recipe: point_count
    scenes.diversity: medium
    scenes.splits:
      train: {counts: 6-10, per_count: 11200}
      test_ood_diversity: {counts: 6-10, per_count: 200, diversity: high}
      test_ood_both: {counts: 11-15, per_count: 200, diversity: high}
  high to medium:
    panel: c) counting, from high to medium diversity
    recipe: point_count
    scenes.diversity: high
    scenes.splits:
      train: {counts: 6-10, per_count: 11200}
      test_ood_diversity: {counts: 6-10, per_count: 200, diversity: medium}
      test_ood_both: {counts: 11-15, per_count: 200, diversity: medium}
