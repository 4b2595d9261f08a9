"""A dataset as conversations, for trainers other than ours."""
