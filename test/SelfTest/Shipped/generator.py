"""Checks that a language model gives the same logits from its cache as from the whole text.

Usage: generator.py FOLDER TORCH_DEVICE
"""

import json
import sys
from pathlib import Path

from driver import Driver
from optional_torch import import_torch


def check(torch, folder: Path) -> None:
    import safetensors.torch

    import shardc

    model = shardc.load_language_model(folder / "program.shard", folder / "weights.safetensors")
    saved = safetensors.torch.load_file(folder / "expected.safetensors")
    texts, rows = saved["tokens"], torch.arange(len(saved["tokens"]))

    def expect(result, rows, positions) -> None:
        tokens, logits = result
        torch.testing.assert_close(logits, saved["logits"][rows, positions], rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(tokens, logits.argmax(1))

    def prefill(rows) -> None:
        prompts = [texts[row, : lengths[row]] for row in rows]
        expect(model.prefill(prompts, rows), rows, lengths[rows] - 1)

    lengths = 1 + 7 * rows
    prefill(rows)
    while lengths.max() < model.max_length:
        expect(model.decode(texts[rows, lengths], lengths), rows, lengths)
        lengths += 1
        if lengths[0] == 9:  # One row starts again, beside others that go on.
            lengths[1] = 3
            prefill(rows[1:2])


def main(folder: Path, torch_device: str) -> None:
    torch, absence = import_torch(torch_device)
    if not torch:
        print(f"skipped: {absence}")
    elif json.loads((folder / "about.json").read_text())["ranks"] > Driver().count_gpus():
        print("skipped: too few GPUs for one process")
    else:
        sys.path.append(str(Path(__file__).parent / "fallback"))
        check(torch, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
