"""From a Hugging Face causal language model to a program."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from shardc._api.torch_program import TorchProgram
from shardc._core.errors import Error
from shardc._core.options import CostModel, compiler_flags
from shardc._core.placement import Mesh
from shardc._core.progress import showing_progress
from shardc._core.toolchain import compile_module
from shardc._llm.decode import Decode
from shardc._llm.entry_point import Blueprint
from shardc._llm.fused_projections import find_split_weights, splitting_projections
from shardc._llm.generation import Generation
from shardc._llm.metadata import Metadata
from shardc._llm.model import LanguageModel, choose_entry
from shardc._llm.plan import ROW_AXIS, plan_parameters
from shardc._llm.prefill import Prefill
from shardc._llm.quantize import check_quantize, choose_quantizations, quantize_parameters
from shardc._llm.rope import find_length_limit
from shardc._llm.source import Source
from shardc._llm.step import Step
from shardc._llm.trace import trace
from shardc._mlir.module import module_text
from shardc._runtime.executable import Executable
from shardc._runtime.launch import Launch
from shardc._torch.capture.export import TRACING_LOCK
from shardc._torch.checkpoints.pretrained import match_exactly
from shardc._torch.checkpoints.rules import add_checkpoint_names, find_rules, with_program_id
from shardc._torch.checkpoints.settings import accepting
from shardc._torch.plans.styles import ExpandedPlan, PlacementOrStyle
from shardc._torch.plans.weights import find_weights, place_weights

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_DEFAULT_MAX_LENGTH = 2048
_PAGE_SIZE = 32
# Enough for matmuls to reach their peak on a GPU.
_MAX_STEP_TOKENS = 2048
# The limit of OpenAI's API.
_MAX_TOP_LOGPROBS = 20


def compile_language_model(
    model: str | os.PathLike[str] | PreTrainedConfig | PreTrainedModel,
    mesh: Mesh,
    *,
    max_batch: int = 8,
    max_length: int | None = None,
    max_prompt: int | None = None,
    cache_tokens: int | None = None,
    dtype: torch.dtype | None = None,
    quantize: str | None = None,
    logits: bool = False,
    generation_config: Mapping[str, object] | None = None,
    param_placements: Mapping[str, PlacementOrStyle] | None = None,
    step_only: bool = False,
    wire_format: str | None = None,
    memory_limit: int | None = None,
    cost_model: CostModel | None = None,
    strict: bool = False,
    target: str = "cpu",
    devices: Sequence[int] | None = None,
    threads: int | None = None,
    transport: str | None = None,
    timeout: float = 600.0,
    process_group: "ProcessGroup | None" = None,
) -> LanguageModel:
    """Compiles a causal language model into entry points that share weights and a KV cache.

    Args:
        model: A name on the Hugging Face Hub, a checkpoint's folder or a GGUF file, whose weights
            are not read before the first call; a model, whose weights are copied; or a
            configuration.
        mesh: The ranks. An axis named `dp` holds replicas, which share out the sequences. All
            others split the weights and heads.
        max_batch: The most sequences in a call.
        max_length: The tokens in a sequence. By default the model's limit, but at most 2,048.
        max_prompt: The tokens in a prompt. By default `max_length`.
        cache_tokens: The tokens that the KV cache holds for all sequences together. By default
            there is room for `max_batch` of `max_length`.
        dtype: That of the weights and the cache. By default a model's own, and otherwise float32 on
            CPUs and the checkpoint's on GPUs.
        quantize: "int8" or "int4" stores the matrices so, as they are read. The quantized tensors
            of a GGUF file stay as they are.
        logits: Whether calls also return the logits of the next token, before any penalty.
        generation_config: Penalties and bans by transformers' names, in the place of the model's.
        param_placements: Placements or styles by pattern, in the place of the default plan. Of a
            style, only what it does to the weights counts.
        step_only: Leaves out `prefill` and `decode`, which `generate` does not need. That saves
            compile time, and the memory for the activations of whole prompts.

    The other options are those of `shardc.compile`.

    Raises:
        Error: If the model, an option or a placement cannot be compiled.
    """
    if not isinstance(mesh, Mesh):
        raise Error(f"mesh must be a shardc.Mesh, not a {type(mesh).__name__}")
    if not isinstance(param_placements, Mapping | None):
        raise Error(f"param_placements must be a dict, not a {type(param_placements).__name__}")
    launch = Launch(devices, transport, timeout, process_group, threads)
    flags = compiler_flags(target, wire_format, memory_limit, cost_model, strict)
    check_quantize(quantize)
    source = Source(model)
    config = source.config
    limit = find_length_limit(config, max_length)
    max_batch = _check_bound("max_batch", max_batch, 2**16)
    replicas, usual_length = mesh.axes.get(ROW_AXIS, 1), min(limit, _DEFAULT_MAX_LENGTH)
    if cache_tokens is not None:
        usual_length = min(usual_length, _check_bound("cache_tokens", cache_tokens, 2**31))
    max_length = _check_bound("max_length", max_length, limit, usual_length)
    max_prompt = _check_bound("max_prompt", max_prompt, max_length, max_length)
    overrides = {} if generation_config is None else generation_config
    generation = Generation(source.read_generation_config(), overrides, config.vocab_size)
    metadata = Metadata(
        config.vocab_size,
        max_batch,
        max_length,
        max_prompt,
        generation.eos_token_ids,
        replicas,
        _PAGE_SIZE,
        pages=_count_pages(cache_tokens, max_batch, max_length, replicas),
        max_step_tokens=max(max_batch, min(max_batch * max_length, _MAX_STEP_TOKENS)),
        max_top_logprobs=min(config.vocab_size, _MAX_TOP_LOGPROBS),
        repetition_penalty=float(generation.active.get("repetition_penalty", 1)),
    )
    max_tokens = max(max_batch * max_prompt + replicas, metadata.max_step_tokens * replicas)

    with showing_progress("tracing the model") as progress:
        with TRACING_LOCK, ExitStack() as stack:
            traced = source.find_model(dtype, target)
            if param_placements is None and mesh.size > replicas:
                stack.enter_context(splitting_projections(traced))
            stored = traced.state_dict()
            weights = [weight for weight in find_weights(traced) if weight.name in stored]
            plan = plan_parameters(traced, mesh) if param_placements is None else param_placements
            place_weights(weights, ExpandedPlan(plan, traced, mesh).weights, mesh)
            add_checkpoint_names(traced, weights)
            blueprint = Blueprint(
                *trace(traced, max_tokens),
                {name: weight for weight in weights for name in weight.names},
                generation,
                metadata,
                mesh,
                returns_logits=bool(logits),
                transposes_keys=target == "cpu",
            )
            rows = [] if step_only else [Prefill(blueprint), Decode(blueprint)]
            entries = [*rows, Step(blueprint)]
            functions = [entry.build() for entry in entries]
            ranges = {symbol: x for entry in entries for symbol, x in entry.ranges.items()}

            formats = choose_quantizations(traced, weights, quantize, source.formats)
            functions = [quantize_parameters(function, formats) for function in functions]

            rules = find_rules(traced, weights)
            rules.assembled |= find_split_weights(traced, weights)
            rules.generation_config = generation.to_settings()
            if (file := source.read_config_file()) is not None:
                rules.config = accepting(rules.config, file)
            # Such as cross-attention, which generating never runs.
            used = {location.name for _, location in functions[0].arguments}
            rules.ignored += match_exactly(weight for weight in weights if weight.name not in used)
            text = module_text(functions, mesh, ranges, rules.add_to(metadata.to_json()))
        progress.stage = "compiling"
        executable = Executable(compile_module(with_program_id(text), flags))

    program = TorchProgram(executable, {}, launch, choose_entry(executable))
    if traced is model:
        program.update_weights({name: stored[name] for name in executable.weights.keys() & stored})
    return LanguageModel(program, source.checkpoint)


def _count_pages(cache_tokens: int | None, max_batch: int, max_length: int, replicas: int) -> int:
    """Those of one replica, which has room for at least one sequence."""
    for_one = math.ceil(max_length / _PAGE_SIZE)
    if cache_tokens is None:
        return math.ceil(max_batch / replicas) * for_one
    if cache_tokens < max_length:
        raise Error(f"cache_tokens must be at least max_length, {max_length}, not {cache_tokens}")
    return max(math.ceil(cache_tokens / (replicas * _PAGE_SIZE)), for_one)


def _check_bound(name: str, value: object, most: int, default: int | None = None) -> int:
    value = default if value is None else value
    if type(value) is not int or not 1 <= value <= most:
        raise Error(f"{name} must be an integer from 1 to {most}, not {value!r}")
    return value
