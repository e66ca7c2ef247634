"""The `step` entry point: flat tokens on a paged cache, and sampling, against transformers."""

import functools

import pytest
import torch
import transformers

import shardc
from comparison import assert_same
from served_models import VOCABULARY, build, compile_model, next_logits, prompts_of
from shardc import Mesh
from step_calls import step, step_inputs

on_both = pytest.mark.targets("cpu", "cuda")
SCORED = {"with_logprobs": 1, "top_logprobs": 4}


@functools.cache
def shared(target, replicas=1):
    model = build(layers=1 if target == "cuda" else 2, max_position_embeddings=300)
    mesh = Mesh(dp=replicas, tp=2) if replicas > 1 else Mesh(tp=2)
    options = {"max_length": 300, "max_prompt": 40, "cache_tokens": 400 * replicas, "threads": 2}
    if target == "cuda":
        del options["threads"]
    options["step_only"] = replicas > 1 or target == "cuda"
    return compile_model(model, mesh, target=target, strict=True, **options), model


def assert_scores(results, model, rows, replica=0):
    tokens, logprobs, top_tokens, top_logprobs = (x[replica, : len(rows)] for x in results)
    best = next_logits(model, rows).log_softmax(1).topk(top_tokens.shape[1])
    assert_same([tokens, top_tokens], [best.indices[:, 0], best.indices])
    assert_same([logprobs, top_logprobs], [best.values[:, 0], best.values], rtol=1e-4, atol=1e-4)


@on_both
def test_pieces_of_prompts_mix_with_decoding(target):
    compiled, model = shared(target)
    a, b, c = prompts_of(70, 3, 40)
    results = step(compiled, [(b, 3, [4]), (a[:37], 37, [9, 0])], outputs=1, padding=3, **SCORED)
    assert_scores(results, model, [b])
    assert step(compiled, [(a[37:40], 40, [9, 0])], outputs=0)[0].shape == (1, 0)

    # The third reads a page of the first, and the second takes the token that it was given.
    b, c = [*b, int(results[0][0, 0])], a[:32] + c[32:]
    batch = [(a[40:], 70, [9, 0, 12]), ([-1], 4, [4]), (c[32:], 40, [9, 2]), ([], 99, [-1])]
    assert_scores(step(compiled, batch, **SCORED), model, [a, b, c])


def test_each_replica_has_its_own_pages():
    compiled, model = shared("cpu", replicas=2)
    a, b, c = prompts_of(35, 2, 9)
    step(compiled, [(a[:-1], 34, [0, 1])], [(c[:-1], 8, [0])], outputs=0)
    results = step(compiled, [(a[-1:], 35, [0, 1]), (b, 2, [3])], [(c[-1:], 9, [0])], **SCORED)
    assert_scores(results, model, [a, b])
    assert_scores(results, model, [c], replica=1)
    assert compiled.generate([a], 1) == [results[0][0, :1].tolist()]
    with pytest.raises(shardc.Error, match="compiled with step_only"):
        compiled.prefill([a])


def test_an_answer_does_not_depend_on_the_rest_of_the_step():
    compiled, model = shared("cpu")
    (prompt, other), pages = prompts_of(290, 50), list(range(10))
    options = SCORED | {"with_temperature": 1, "temperatures": 0.9}
    alone = step(compiled, [(prompt, 290, pages)], **options)
    assert_scores([alone[2][..., 0], alone[3][..., 0], *alone[2:]], model, [prompt])
    for cuts in ([289], [1, 100, 131, 283]):
        pages.reverse()
        for start, end in zip([0, *cuts], [*cuts, 290], strict=True):
            batch = [
                (other[: end % 50 + 1], end % 50 + 1, [11, 12]),
                (prompt[start:end], end, pages),
            ]
            results = step(compiled, batch, **options)
        assert_same([x[:, 1:] for x in results], list(alone), rtol=0, atol=0)


BAD_STEPS = [
    ({"tokens": [[1, VOCABULARY, 3]]}, "a token is outside"),
    ({"tokens": [[1, -6, 3]]}, "a token is outside"),
    ({"counts": [[2, 2]], "lengths": [[2, 2]]}, "add up to more"),
    ({"counts": [[-1, 1]]}, "a count is negative"),
    ({"lengths": [[1, 1]]}, "below its count"),
    ({"lengths": [[2, 301]]}, "above 300"),
    ({"lengths": [[2, 33]]}, "more than its pages hold"),
    ({"block_table": [[[0], [13]]]}, r"a page is outside \[0, 13\)"),
    ({"temperatures": -1.0}, "a temperature"),
    ({"top_k": -1, "with_filters": 1}, "top_k"),
    ({"top_p": 1.5, "with_filters": 1}, "top_p"),
    ({"min_p": torch.nan, "with_filters": 1}, "min_p"),
    ({"repetition_penalties": 0.0, "with_penalties": 1}, "repetition penalty"),
    ({"frequency_penalties": torch.inf, "with_penalties": 1}, "frequency penalty"),
]


@on_both
def test_a_bad_step_changes_nothing(target):
    program = shared(target)[0].program
    state_of = lambda: [program._instance.get_weight(x) for x in program._executable.state]  # noqa: E731
    before = state_of()
    for changes, message in BAD_STEPS:
        with pytest.raises(shardc.Error, match=message):
            program.entry("step")(**step_inputs([([1, 2], 2, [0]), ([3], 1, [1])], **changes))
    assert_same(state_of(), before, rtol=0, atol=0)


def test_rows_end_at_a_step_and_must_fit_the_cache():
    compiled, _ = shared("cpu")
    compiled.prefill([[1, 2], [3]])
    with pytest.raises(shardc.Error, match="does not fit in the cache"):
        compiled.prefill([[1]], rows=[2])
    with pytest.raises(shardc.Error, match="3 rows do not fit in the cache, which has room for 2"):
        compiled.prefill([[1]] * 3)
    compiled.decode([4, 5], [2, 1])
    step(compiled, [([1], 1, [0])])
    with pytest.raises(shardc.Error, match="leaves a gap"):
        compiled.decode([4], [3])


def test_penalties_count_the_tokens_in_shared_pages():
    compiled, model = shared("cpu")
    [row] = prompts_of(60)
    repetition, presence, frequency = (
        [1.0, 9.0, 0.4, 1.0, 1.0],
        [0, 0, 0, -3.0, 0],
        [0, 0, 0, 0, -2.0],
    )
    scores = next_logits(model, [row] * 5)
    counts = torch.tensor(row[20:]).bincount(minlength=VOCABULARY)
    for index, penalty in enumerate(repetition):
        process = transformers.RepetitionPenaltyLogitsProcessor(penalty)
        scores[index] = process(torch.tensor([row]), scores[index, None])[0]
        scores[index] -= presence[index] * (counts > 0) + frequency[index] * counts
    assert len(set(scores.argmax(1).tolist())) >= 3

    step(compiled, [(row[:32], 32, [7])], outputs=0)
    tokens, *_ = step(
        compiled,
        [(row[32:], 60, [7, page]) for page in range(5)],
        prompt_lengths=20,
        repetition_penalties=repetition,
        presence_penalties=presence,
        frequency_penalties=frequency,
        with_penalties=1,
    )
    assert_same(tokens[0], scores.argmax(1))


def test_a_draw_is_the_same_on_another_mesh_and_obeys_its_filters():
    (compiled, model), (other, _) = shared("cpu"), shared("cpu", replicas=2)
    batch = [([3, 1, 4], 3, [page]) for page in range(5)]
    options = {"temperatures": 3.0, "top_k": 3, "with_temperature": 1, "with_filters": 1}
    draws = []
    for first in range(0, 50, 5):
        options["seeds"] = range(first, first + 5)
        draws += step(compiled, batch, **options)[0][0].tolist()
        assert step(other, batch, batch, **options)[0].tolist() == [draws[-5:]] * 2
    assert set(draws) == set(next_logits(model, [[3, 1, 4]])[0].topk(3).indices.tolist())
