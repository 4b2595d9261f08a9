import copy

import torch

from pointing.training.muon import Muon


def test_muon_follows_pytorchs_own_and_leaves_other_weights_to_adamw():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(24, 16), torch.nn.Linear(16, 40))
    start, reference = copy.deepcopy(ours), copy.deepcopy(ours)
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": [it.weight for it in ours], "muon": True}, {"params": [it.bias for it in ours]}], **options),
        torch.optim.Muon([it.weight for it in reference], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW([it.bias for it in reference], **options),
    ]
    for _ in range(4):
        for own, theirs in zip(ours.parameters(), reference.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            theirs.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, own, theirs in zip(start.parameters(), ours.parameters(), reference.parameters(), strict=True):
        # PyTorch's iterates in bfloat16.
        assert (own - theirs).norm() < 0.05 * (theirs - before).norm()
