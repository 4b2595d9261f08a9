"""A recipe over many settings and seeds: the plan of cells, and running them."""
