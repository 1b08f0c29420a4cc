"""Fits a small network to a noisy wave, on every node at once, and goes on from its checkpoint."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed, nn

CHECKPOINT, STEPS, SAVE_EVERY = Path("checkpoint.pt"), int(os.environ.get("STEPS", "2000")), 100

distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
optimizer, first = torch.optim.Adam(model.parameters(), lr=0.01), 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
shared = nn.parallel.DistributedDataParallel(model)
print(f"rank {rank} of {ranks} starts at step {first}")

warned = torch.zeros(1)
signal.signal(signal.SIGUSR1, lambda *_: warned.fill_(1))

for step in range(first + 1, STEPS + 1):
    random = torch.Generator().manual_seed(step * ranks + rank)
    x = 6 * torch.rand(256, 2, generator=random) - 3
    y = x[:, :1].sin() * x[:, 1:].cos() + 0.1 * torch.randn(256, 1, generator=random)
    loss = nn.functional.mse_loss(shared(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    distributed.all_reduce(must_stop := warned.clone())  # All stop at the same step.
    if rank == 0 and (must_stop or step % SAVE_EVERY == 0):
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state, "checkpoint.new")
        os.replace("checkpoint.new", CHECKPOINT)
        print(f"saved step {step}: loss {loss.item():.3f}")
    if must_stop:
        distributed.barrier()
        sys.exit("stopped early")  # An exit code of 0 would say that the work is done.

print(
    f"rank {rank} is done, with weights that sum to {sum(p.sum() for p in model.parameters()):.6f}"
)
distributed.destroy_process_group()
