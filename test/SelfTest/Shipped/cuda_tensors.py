"""Checks that PyTorch's tensors go in and out on their own device, and in their stream's order.

Usage: cuda_tensors.py FOLDER TORCH_DEVICE, for a program with one input and one result.
"""

import json
import sys
from pathlib import Path

from driver import Driver
from optional_torch import import_torch


def check(torch, folder: Path, device) -> None:
    import safetensors.torch

    import shardc

    program = shardc.load(folder / "program.shard")
    (x,) = safetensors.torch.load_file(folder / "inputs.safetensors").values()
    (expected,) = safetensors.torch.load_file(folder / "expected.safetensors").values()
    x, expected = x.to(device), expected.to(device)

    def expect(result, wanted=expected) -> None:
        torch.testing.assert_close(result, wanted, rtol=1e-4, atol=1e-5, check_device=True)

    expect(program(x))
    expect(program(x.cpu()), expected.cpu())
    expect(program(x.T.contiguous().T))
    expect(program(torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)))
    if device.type != "cuda":
        return

    # The input is junk until long after the call has begun.
    late = torch.full_like(x, torch.nan)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(200_000_000)
        late.copy_(x)
        expect(program(late))


def main(folder: Path, torch_device: str) -> None:
    torch, absence = import_torch(torch_device)
    ranks = json.loads((folder / "about.json").read_text())["ranks"]
    if not torch:
        print(f"skipped: {absence}")
    elif ranks > Driver().count_gpus():
        print("skipped: too few GPUs for one process")
    else:
        sys.path.append(str(Path(__file__).parent / "fallback"))
        for index in range(ranks if torch_device == "cuda" else 1):
            check(
                torch, folder, torch.device(torch_device, index if torch_device == "cuda" else None)
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
