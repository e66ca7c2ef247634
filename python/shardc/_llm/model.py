"""A compiled language model, ready to generate."""

import contextlib
import functools
import os
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

import torch
from torch import Tensor

from shardc._api.program import Program
from shardc._api.saving import save_program
from shardc._api.torch_program import TorchProgram
from shardc._core.errors import Error
from shardc._llm.checkpoints import read_generation_config
from shardc._llm.generation import read_eos_token_ids
from shardc._llm.metadata import Metadata
from shardc._llm.scheduler import UNLIMITED, Scheduler, to_integer
from shardc._runtime.executable import Executable
from shardc._runtime.launch import Launch
from shardc._torch.checkpoints.hub import find_checkpoint

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

Tokens: TypeAlias = Tensor | Sequence[int]

# On GPUs, `filled` is a power of two from this up.
_SMALLEST_BUCKET = 256


class LanguageModel:
    """A model on the ranks of a mesh, with a KV cache that all its sequences share.

    `shardc.compile_language_model` and `shardc.load_language_model` make one.
    """

    __module__ = "shardc"

    def __init__(self, program: Program, checkpoint: str | os.PathLike[str] | None) -> None:
        metadata = Metadata.from_json(program._executable.metadata)
        self.vocab_size, self.eos_token_ids = metadata.vocab_size, metadata.eos_token_ids
        self.max_batch, self.max_length = metadata.max_batch, metadata.max_length
        self.max_prompt = metadata.max_prompt
        self._program, self._rows = program, metadata.rows
        self._prefill = (
            None if choose_entry(program._executable) == "step" else program.entry("prefill")
        )
        self._is_on_gpus = program._executable.target == "cuda"
        self._unread = checkpoint
        if checkpoint is not None and os.path.lexists(checkpoint):
            self._unread = Path(checkpoint).absolute()
        self._lock = threading.RLock()
        self._scheduler: Scheduler | None = None
        self._is_serving = False
        # Without those of `_scheduler`.
        self._computed_tokens = 0
        # Loading takes all processes, and only one of them may be about to read `program`.
        if self._unread is not None and program._instance.is_job:
            self.load_weights(self._unread)

    @property
    def program(self) -> Program:
        """The entry point `decode`, or else `step`, with the weights loaded."""
        with self._lock:
            self._load_unread()
            return self._program

    @property
    def computed_tokens(self) -> int:
        """How many tokens have gone through the model. Those of a reused prefix do not again."""
        scheduler = self._scheduler
        return self._computed_tokens + (scheduler.statistics().computed_tokens if scheduler else 0)

    def load_weights(self, checkpoint: str | os.PathLike[str]) -> None:
        """Reads a checkpoint: a name on the Hub, a folder, an index or a safetensors file."""
        with self._lock:
            with self._program._instance.refusing_on_error():
                path = find_checkpoint(checkpoint)
                stored = read_generation_config(path) if path.is_dir() else None
                eos = self.eos_token_ids if stored is None else read_eos_token_ids(stored)
            self._program.load_weights(path)
            self._unread, self.eos_token_ids = None, eos

    def explain(
        self,
        entry: str | None = None,
        *,
        file: TextIO | str | os.PathLike[str] | None = None,
        html: str | os.PathLike[str] | None = None,
    ) -> None:
        """As `Program.explain`, by default of `program`. It does not read the checkpoint."""
        program = self._program if entry is None else self._program.entry(entry)
        program.explain(file=file, html=html)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program alone. Whoever loads it takes the weights from the checkpoint."""
        save_program(path, self._program._executable, {})

    def prefill(
        self,
        prompts: Tensor | Sequence[Tokens],
        rows: Tokens | None = None,
        *,
        temperature: float | Sequence[float] = 0.0,
        seed: int | Sequence[int] = 0,
    ) -> Any:
        """Puts prompts of any lengths in `rows` of the cache, and returns the token after each.

        By default the rows are the first ones. The others stay as they are. With `logits=True` the
        result is `(tokens, logits)`.
        """
        with self._lock:
            with self._preparing():
                prompts = self._check_prompts(prompts)
                prefill = self._check_rows(len(prompts))
                inputs = (
                    torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True),
                    torch.tensor([len(prompt) for prompt in prompts], device="cpu"),
                    _vector("rows", range(len(prompts)) if rows is None else rows),
                    _for_each("temperature", temperature, len(prompts), torch.float32),
                    _for_each("seed", seed, len(prompts), torch.int64),
                )
            result = prefill(*inputs)
            self._computed_tokens += sum(map(len, prompts))
            return result

    def decode(
        self,
        tokens: Tokens,
        positions: Tokens,
        *,
        temperature: float | Sequence[float] = 0.0,
        seed: int | Sequence[int] = 0,
    ) -> Any:
        """Puts `tokens[i]` at `positions[i]` of row `i`, and returns the token after each.

        A row's next position is the number of tokens in it. An earlier one cuts the row back.
        """
        with self._lock:
            with self._preparing():
                inputs = self._decode_inputs(tokens, positions, temperature, seed)
                self._check_rows(len(inputs[0]))
            result = self._program(*inputs)
            self._computed_tokens += len(inputs[0])
            return result

    def generate(
        self,
        prompts: Tensor | Sequence[Tokens],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        seed: int = 0,
        stop_tokens: Collection[int] | None = None,
        logprobs: bool = False,
    ) -> Any:
        """Returns the tokens that follow each prompt, up to and with the first of `stop_tokens`.

        Those are `eos_token_ids` by default, and `repetition_penalty` is the generation config's.
        Prompt `i` samples with `seed + i`. With `logprobs=True` the result is `(tokens, logprobs)`,
        with the model's log-probability of each token.

        There may be any number of prompts. They reuse the prefixes that earlier ones have left in
        the cache, and may replace all its rows.
        """
        with self._lock, self._closing_scheduler_on_error():
            with self._preparing():
                checked = self._check_prompts(prompts)
                self._check_max_new_tokens(max_new_tokens, max(map(len, checked)))
                # Loading may change `eos_token_ids`.
                self._load_unread()
                scheduler = self._get_batch_scheduler()
                submit = functools.partial(
                    scheduler.submit,
                    max_new_tokens=max_new_tokens,
                    stop_tokens=self.eos_token_ids if stop_tokens is None else stop_tokens,
                    temperature=temperature,
                    top_k=0 if top_k is None else top_k,
                    top_p=1.0 if top_p is None else top_p,
                    min_p=0.0 if min_p is None else min_p,
                    repetition_penalty=repetition_penalty,
                    presence_penalty=presence_penalty,
                    frequency_penalty=frequency_penalty,
                    logprobs=0 if logprobs else None,
                )
                first, requests = to_integer("seed", seed), []
                for index, prompt in enumerate(checked):
                    try:
                        requests.append(submit(prompt.tolist(), seed=first + index))
                    except Error as error:
                        raise Error(f"cannot generate for prompt {index}: {error}") from None
            # Returning to Python after each step lets Ctrl-C through.
            while scheduler.step():
                pass
            by_request = {update.request: update for update in scheduler.poll()}
            updates = [by_request[request] for request in requests]
            for index, update in enumerate(updates):
                if update.error is not None:
                    raise Error(f"cannot generate for prompt {index}: {update.error}")
        tokens = [update.tokens for update in updates]
        return (tokens, [update.logprobs for update in updates]) if logprobs else tokens

    def _check_max_new_tokens(self, count: object, longest_prompt: int) -> None:
        room = self.max_length + 1 - longest_prompt
        if type(count) is not int or not 1 <= count <= room:
            raise Error(
                f"with these prompts and max_length={self.max_length}, max_new_tokens must be "
                f"an integer from 1 to {room}, not {count!r}"
            )

    def _get_batch_scheduler(self) -> Scheduler:
        """It lasts from one `generate` to the next, and with it the cached prefixes."""
        instance = self._program._instance
        with self._program._turn():
            instance._check_is_not_half_updated()
        self._check_is_not_serving()
        if self._scheduler and self._scheduler.call_flags == instance.get_call_flags():
            return self._scheduler
        # Nobody waits for single tokens, so prompts go in large pieces. Without measured times,
        # the processes of a job all make the same steps.
        return self._open_scheduler(
            is_replicated=True, max_waiting=UNLIMITED, piece_tokens=UNLIMITED
        )

    @contextlib.contextmanager
    def _serving(self, max_waiting: int = 0) -> Iterator[Scheduler]:
        """Gives a scheduler that a thread of its own steps. In a job, the others `_follow`."""
        with self._lock:
            self._check_is_not_serving()
            self._load_unread()
            scheduler = self._open_scheduler(has_thread=True, max_waiting=max_waiting)
            self._is_serving = True
        try:
            yield scheduler
        finally:
            with self._lock:
                self._is_serving = False
                self._close_scheduler()

    @property
    def _leads(self) -> bool:
        """Whether this process takes the requests when the model is served."""
        return not self._program.rank

    def _follow(self) -> None:
        """Makes the calls of process 0, until that leaves `_serving`."""
        with self._serving() as scheduler:
            scheduler.follow()

    def _check_is_not_serving(self) -> None:
        if self._is_serving:
            raise Error("the model is being served, and takes requests only from its server")

    def _open_scheduler(self, **options: Any) -> Scheduler:
        self._close_scheduler()
        with self._program._turn():
            self._scheduler = Scheduler(self._program._instance, **options)
        return self._scheduler

    def _close_scheduler(self) -> None:
        if scheduler := self._scheduler:
            scheduler.stop()
            self._computed_tokens, self._scheduler = self.computed_tokens, None

    @contextlib.contextmanager
    def _closing_scheduler_on_error(self) -> Iterator[None]:
        """That cancels the requests. In a job it also leaves all processes with the same cache."""
        self._program._instance.check_process()
        try:
            yield
        except BaseException:
            if not self._is_serving:
                self._close_scheduler()
            raise

    def _decode_inputs(
        self,
        tokens: Tokens,
        positions: Tokens,
        temperature: float | Sequence[float],
        seed: int | Sequence[int],
    ) -> list[Tensor]:
        tokens, positions = _vector("tokens", tokens), _vector("positions", positions)
        filled = max([0, *positions.tolist()]) + 1
        if self._is_on_gpus:
            # Each size has a CUDA graph of its own. The mask hides what rounding up adds.
            filled = max(1 << (filled - 1).bit_length(), _SMALLEST_BUCKET)
        return [
            tokens,
            positions,
            torch.tensor(min(filled, self.max_length), device="cpu"),
            _for_each("temperature", temperature, len(tokens), torch.float32),
            _for_each("seed", seed, len(tokens), torch.int64),
        ]

    @contextlib.contextmanager
    def _preparing(self) -> Iterator[None]:
        """In a job, an error takes the place of the call, so that the ranks stay in step."""
        with self._program._instance.refusing_on_error():
            yield
            self._load_unread()

    def _load_unread(self) -> None:
        if self._unread is not None:
            self.load_weights(self._unread)

    def _check_rows(self, count: int) -> Program:
        """Returns `prefill`, if that and `decode` can take so many rows."""
        if self._prefill is None:
            raise Error("the model was compiled with step_only, and so has no prefill or decode")
        if self._rows < count <= self.max_batch:
            raise Error(
                f"{count} rows do not fit in the cache, which has room for {self._rows}; "
                "compile without cache_tokens, or use generate"
            )
        return self._prefill

    def _check_prompts(self, prompts: Tensor | Sequence[Tokens]) -> list[Tensor]:
        if not isinstance(prompts, Tensor | Sequence) or not len(prompts):
            raise Error("prompts must be a list of one or more lists of tokens")
        checked = [_vector(f"prompt {index}", x) for index, x in enumerate(prompts)]
        for index, prompt in enumerate(checked):
            if not 1 <= len(prompt) <= self.max_prompt:
                raise Error(
                    f"prompt {index} must have 1 to {self.max_prompt} tokens, but has {len(prompt)}"
                )
        return checked


def choose_entry(executable: Executable) -> str:
    """The entry point that is a model's `program`."""
    return "decode" if "decode" in executable._entries else "step"


def load_language_model(
    path: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str],
    *,
    devices: Sequence[int] | None = None,
    threads: int | None = None,
    transport: str | None = None,
    timeout: float = 600.0,
    process_group: "ProcessGroup | None" = None,
) -> LanguageModel:
    """Loads a .shard file, which holds native code and must be trusted like a library.

    Args:
        path: What `LanguageModel.save` wrote.
        checkpoint: A name on the Hugging Face Hub, a folder, an index or a safetensors file.

    The other options are those of `shardc.compile`.
    """
    launch = Launch(devices, transport, timeout, process_group, threads)
    executable = Executable.read(Path(path))
    Metadata.from_json(executable.metadata)
    model = LanguageModel(TorchProgram(executable, {}, launch, choose_entry(executable)), None)
    model.load_weights(checkpoint)
    return model


def _as_tensor(what: str, values: object, dtype: torch.dtype) -> Tensor:
    try:
        tensor = torch.as_tensor(values, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} must be numbers: {error}") from None
    if tensor.numel() and not torch.can_cast(tensor.dtype, dtype):
        raise Error(f"{what} must be {dtype}, not {tensor.dtype}")
    return tensor.to(dtype)


def _vector(what: str, values: object) -> Tensor:
    tensor = _as_tensor(what, values, torch.int64)
    if tensor.ndim != 1:
        raise Error(f"{what} must be a list of integers, but has the shape {list(tensor.shape)}")
    return tensor


def _for_each(what: str, values: object, count: int, dtype: torch.dtype) -> Tensor:
    """One number stands for all rows."""
    tensor = _as_tensor(what, values, dtype)
    return tensor if tensor.ndim else tensor.expand(count)
