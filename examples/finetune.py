"""Fine-tunes a language model on your text, in full or with LoRA.

    python examples/finetune.py --mesh dp=2 --steps 20
    python examples/finetune.py --mesh tp=3 --steps 40     # resumes, on another mesh
    torchrun --nproc-per-node 2 examples/finetune.py --mesh dp=2 --lora 8 --output lora

The model is built on the meta device, and each rank reads and stores its own part. A step keeps the
weights that it gathers for its backward pass, unless --memory-limit leaves no room for them.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from tqdm import tqdm  # type: ignore[import-untyped]

import shardc
from shardc import LocalShard, Mesh, Replicate, Shard

# The projections that tensor parallelism splits by their outputs, and those by their inputs.
COLUMN_WISE = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
ROW_WISE = ("o_proj", "down_proj")


class Loss(nn.Module):
    """Returns the loss alone, so that the logits need never be stored."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Any:
        return self.model(input_ids=tokens, labels=tokens, use_cache=False).loss


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_mesh(text: str) -> Mesh:
    sizes = {name: count(size) for name, size in (x.split("=") for x in text.split(","))}
    if not sizes.keys() <= {"dp", "tp"}:
        raise argparse.ArgumentTypeError("the axes are dp and tp, as in dp=2,tp=2")
    return Mesh(dp=sizes.get("dp", 1), tp=sizes.get("tp", 1))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add(
        "--data",
        type=Path,
        default=Path(__file__).with_suffix(".txt"),
        help='a text file, or a .jsonl file with "text" or "messages" in each line',
    )
    add("--output", type=Path, default=Path("finetuned"), help="a run resumes from what is there")
    add("--mesh", type=parse_mesh, default="dp=2", help="as in dp=2,tp=2")
    add("--lora", type=count, metavar="RANK", help="trains an adapter, and needs peft")
    add("--steps", type=count, default=20, help="in all, with those of earlier runs")
    add("--save-every", type=count, default=100, metavar="STEPS")
    add("--batch-size", type=count, default=4)
    add("--length", type=count, default=128, help="the tokens in a row of the batch")
    add("--lr", type=float, help="default: 5e-5, or 5e-4 with LoRA; a resumed run keeps its own")
    add("--bf16", action="store_true", help="computes in bfloat16")
    add("--microbatches", type=count, default=1, help="slices of a batch, run one after another")
    add("--memory-limit", type=float, metavar="BYTES", help="the most that a rank holds, as in 2e9")
    add("--target", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.length < 2:
        parser.error("--length must be at least 2")
    return options


def read_documents(path: Path, tokenizer: Any) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"error: cannot read {path} as UTF-8 text: {error}")
    if path.suffix.lower() != ".jsonl":
        return [text]
    documents = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            match json.loads(line) if line.strip() else ...:
                case {"text": str(document)}:
                    documents.append(document)
                case {"messages": list(messages)}:
                    documents.append(tokenizer.apply_chat_template(messages, tokenize=False))
                case _ if line.strip():
                    raise ValueError('it has neither "text" nor "messages"')
        except Exception as error:  # A chat template may raise anything.
            sys.exit(f"error: {path}:{number}: {error}")
    return documents


def read_rows(path: Path, tokenizer: Any, length: int) -> Tensor:
    """The documents end to end, cut into rows of `length` tokens."""
    end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    tokens = []
    for document in read_documents(path, tokenizer):
        tokens += tokenizer.encode(document, verbose=False) + end
    if len(tokens) < length:
        sys.exit(f"error: {path} has {len(tokens)} tokens, which is less than --length {length}")
    return torch.tensor(tokens).unfold(0, length, length)


def draw_batch(rows: Tensor, first: int, size: int) -> Tensor:
    """Each epoch has an order of its own, so a resumed run needs only the count of rows seen."""
    epoch, start = divmod(first, len(rows))
    epochs = range(epoch, (first + size) // len(rows) + 1)
    order = [torch.randperm(len(rows), generator=torch.Generator().manual_seed(x)) for x in epochs]
    return rows[torch.cat(order)[start : start + size]]


def build_model(name: str, lora_rank: int | None) -> Loss:
    config = transformers.AutoConfig.from_pretrained(name)
    model: Any
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if lora_rank:
        import peft

        adapter = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=lora_rank,
            lora_alpha=2 * lora_rank,
            target_modules="all-linear",
        )
        model = peft.get_peft_model(model, adapter)
    return Loss(model).train()


def make_plan(model: nn.Module) -> dict[str, list[Shard]]:
    """tp splits each projection as in Megatron, and dp stores a part of each matrix, as in FSDP."""
    plan: dict[str, Any] = {}
    for name, parameter in model.named_parameters():
        if parameter.ndim != 2 or "lora_" in name:
            continue
        if any(x in name for x in COLUMN_WISE):
            plan[name] = [Shard(1), Shard(0)]
        elif any(x in name for x in ROW_WISE):
            plan[name] = [Shard(0), Shard(1)]
        else:
            plan[name] = [Shard(0), Replicate()]
    return plan


def take_own_rows(batch: Tensor, mesh: Mesh, rank: int | None) -> Tensor | LocalShard:
    """With a process for each rank, each passes only its part of the batch."""
    if rank is None:
        return batch
    size = -(-len(batch) // mesh.axes["dp"])
    start = rank // mesh.axes["tp"] * size
    return LocalShard(batch[start : start + size], batch.shape, [Shard(0), Replicate()])


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        model = build_model(options.model, options.lora)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot load {options.model}: {error}")
    rows = read_rows(options.data, tokenizer, options.length)

    rate = options.lr or (5e-4 if options.lora else 5e-5)
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=rate)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=4)
    trainer = shardc.compile_training(
        model,
        (draw_batch(rows, 0, options.batch_size),),
        options.mesh,
        optimizer=optimizer,
        max_grad_norm=1.0,
        compute_dtype=torch.bfloat16 if options.bf16 else None,
        in_placements=[[Shard(0), Replicate()]],
        param_placements=make_plan(model),
        microbatches=options.microbatches,
        memory_limit=options.memory_limit,
        target=options.target,
    )

    checkpoint, step, rows_seen = options.output / "checkpoint", 0, 0
    if (checkpoint / "shardc-checkpoint.json").exists():
        saved = trainer.load_checkpoint(checkpoint)
        scheduler.load_state_dict(saved["scheduler"])
        step, rows_seen = saved["step"], saved["rows_seen"]
    else:
        trainer.load_weights(options.model)

    rank = trainer.program.rank
    with tqdm(total=max(step, options.steps), initial=step, unit="step", disable=bool(rank)) as bar:
        while step < options.steps:
            batch = draw_batch(rows, rows_seen, options.batch_size)
            loss = trainer.step(take_own_rows(batch, options.mesh, rank))
            scheduler.step()
            step, rows_seen = step + 1, rows_seen + len(batch)
            bar.set_postfix(
                loss=f"{float(loss):.4f}", norm=f"{float(trainer.grad_norm):.2f}", refresh=False
            )
            bar.update()
            if step % options.save_every == 0 or step == options.steps:
                extra = {"step": step, "rows_seen": rows_seen, "scheduler": scheduler.state_dict()}
                trainer.save_checkpoint(checkpoint, extra=extra)

    trainer.save_pretrained(options.output)
    if not rank:
        tokenizer.save_pretrained(options.output)
        print(
            f"Saved the {'adapter' if options.lora else 'model'} of step {step} to {options.output}"
        )


if __name__ == "__main__":
    try:
        main()
    except shardc.Error as error:
        sys.exit(f"error: {error}")
