"""`grad=` gives JAX's gradient, whoever takes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardc
from jax_programs import MESH, assert_same, put, randn
from shardc import Replicate, Shard

# With zeros, ties, and values on the bounds of a clamp.
X = np.float32([[0, 1, 1, -1], [-0.0, 2, 2, 0.5], [0, 0, 0, 0], [-1, -1, 3, 3]])
ROWS = np.int32([0, 2, 2, 7])


def pool(x, initial, body):
    return lax.reduce_window(x, initial, body, (2, 2), (1, 1), "SAME")


@jax.custom_vjp
def reverse_gradient(x):
    return x


reverse_gradient.defvjp(lambda x: (x, None), lambda _, g: (-g,))

ALIKE = [
    jnp.abs,
    lambda x: jnp.minimum(1 / jnp.maximum(jnp.abs(x), 0.5), 1.0),
    lambda x: lax.clamp(0.0, x, 1.0),
    lambda x: lax.clamp(x.T, x, x[::-1]),
    lambda x: jnp.clip(x, 0, 1),
    lambda x: x * (jnp.sign(x) + jnp.floor(x) + jnp.ceil(x) + jnp.round(x)),
    lambda x: x**3 + jnp.square(x) + jnp.abs(x) ** (x.T + 2) + lax.rsqrt(x + 2) + jnp.sqrt(x + 2),
    lambda x: lax.erf(x) * lax.erfc(x) + jnp.expm1(x) * jnp.log1p(x + 2) + lax.logistic(x),
    lambda x: x.max(0) + x.min(1, keepdims=True) + x.cumsum(1),
    lambda x: pool(x, -np.inf, lax.max) + pool(x, 0.0, lax.add),
    lambda x: jnp.sort(x) + lax.top_k(x, 2)[0].sum(1),
    lambda x: jnp.take(x, ROWS, 0, fill_value=0) + x.at[ROWS].add(x),
    lambda x: jnp.take(x, ROWS, 0, mode="clip") + x.at[ROWS].add(x, mode="clip"),
    lambda x: lax.dynamic_update_slice(x, 2 * lax.dynamic_slice(x, ROWS[2:], (3, 2)), ROWS[:2]),
    lambda x: jnp.stack(jnp.unstack(jnp.tile(jnp.pad(jnp.split(x, 2)[1], 1), 2))[::-1]),
    lambda x: lax.conv(x[None, None], x[None, None, :2], (1, 1), "SAME"),
    lambda x: lax.scan(lambda c, row: (jnp.tanh(c @ x + row), c), x[0], x)[1],
    lambda x: lax.cond(x[0, 1] > 0, jnp.abs, jnp.sqrt, x),
    jax.checkpoint(lambda x: checkpoint_name(jnp.cos(x), "saved")),
    lambda x: jax.nn.softmax(x) + jax.nn.log_softmax(x) + jax.nn.logsumexp(x, 0),
    lambda x: x * jax.nn.relu(jnp.arange(4.0)),
]
DIFFERENT = {
    "relu": jax.nn.relu,
    "stop_gradient": lambda x: x * lax.stop_gradient(x),
    "custom_vjp": reverse_gradient,
    "in a loop": lambda x: lax.scan(lambda c, row: (jax.nn.relu(c + row), c), x[0], x)[1],
    "an index out of range": lambda x: x[ROWS],
    "a primitive": lambda x: jnp.linalg.cholesky(x + 9 * jnp.eye(4), symmetrize_input=False),
}


def weigh(y):
    return (y * randn(*y.shape)).sum()


def is_ours(program):
    return "nn.requires_grad" in program.mlir()


def test_shardc_differentiates_what_it_gives_the_same_gradient():
    def loss(xs):
        return sum(weigh(function(x)) for function, x in zip(ALIKE, xs, strict=True))

    xs = [X] * len(ALIKE)
    program = shardc.compile_module(jax.jit(loss).trace(xs), grad=[0])
    assert is_ours(program)
    assert_same(program(xs)[1][0], jax.jit(jax.grad(loss))(xs), 1e-4)


def test_the_magnitude_of_a_negative_zero_stays_positive():
    program = shardc.compile_module(jax.jit(lambda x: (x, abs(x))).trace(0.0), grad=[0])
    assert not np.signbit(program(-0.0)[0][1])


@pytest.mark.parametrize("name", DIFFERENT)
def test_jax_differentiates_the_rest(name):
    def loss(x):
        return weigh(DIFFERENT[name](x))

    value, grads = shardc.compile_module(jax.jit(loss).trace(X), grad=[0])(X)
    assert_same((value, grads[0]), jax.jit(jax.value_and_grad(loss))(X))


def layer(params, x, *, scale):
    y = jax.nn.relu(x @ params["w"]) * scale
    return y.sum(), {"y": y, "signs": y > 0}


@pytest.mark.parametrize("prepare", [lambda f: f.trace, jax.export.export])
def test_jax_keeps_the_signature_and_the_shardings(prepare, tmp_path):
    params, x = {"unused": randn(3), "w": put(X, None, "tp")}, put(X, "dp")
    jitted = jax.jit(layer, out_shardings=(None, NamedSharding(MESH, P("tp"))))
    source = prepare(jitted)(params, x, scale=2.0)
    program = shardc.compile_module(source, weights={0: params}, grad=["scale", 0])
    assert program.result_placements[1:] == [[Replicate(), Shard(0)]] * 2
    assert not is_ours(program)
    expected = jax.grad(lambda p, s: layer(p, x, scale=s)[0], (0, 1))(params, 3.0)
    program.save(tmp_path / "m.shard")
    for each in (program, shardc.load(tmp_path / "m.shard")):
        results, grads = each(x, scale=3.0)
        assert_same((results, (grads[0], grads["scale"])), (layer(params, x, scale=3.0), expected))


def rectified(x):
    return jax.nn.relu(x).mean()


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_symbolic_shapes_on_an_abstract_mesh(kind):
    mesh = AbstractMesh((8,), ("x",), (kind,))
    shape = jax.export.symbolic_shape("8 * b")
    spec = jax.ShapeDtypeStruct(shape, X.dtype, sharding=NamedSharding(mesh, P("x")))
    with jax.sharding.use_abstract_mesh(mesh):
        exported = jax.export.export(jax.jit(rectified))(spec)
    program = shardc.compile_module(exported, grad=[0], bounds=4)
    assert [x.kind for x in program.collectives] == ["all_reduce"]
    assert_same(program(X.ravel())[1][0], jax.grad(rectified)(X.ravel()))


def test_doubles_stay_doubles():
    with jax.enable_x64():
        traced = jax.jit(rectified).trace(X.astype("f8"))
    assert_same(shardc.compile_module(traced, grad=[0])(X.astype("f8"))[1][0], (X > 0) / 16)


def test_a_deserialized_function_must_be_called():
    serialized = jax.export.export(jax.jit(rectified))(X).serialize(vjp_order=1)
    exported = jax.export.deserialize(serialized)
    with pytest.raises(shardc.Error, match=r"deserialized.*jax\.jit\(exported\.call\)"):
        shardc.compile_module(exported, grad=[0])
    program = shardc.compile_module(jax.jit(exported.call).trace(X), grad=[0])
    assert_same(program(X)[1][0], jax.grad(rectified)(X))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: jax.jit(rectified).lower(X), r"lost any stop_gradient.*trace\(\.\.\.\) in its"),
        (lambda: jax.jit(jax.nn.relu).trace(X), "first result must be a float scalar"),
        (
            lambda: jax.jit(lambda x: {"loss": x.sum(), "accuracy": x.mean()}).trace(X),
            r"which of the results \['accuracy', 'loss'\]",
        ),
        (lambda: jax.jit(rectified).trace(ROWS), "'arg0' has no gradient, since its type is int32"),
        (
            lambda: jax.jit(lambda x: lax.while_loop(lambda y: y < 9, jnp.exp, x)).trace(1.0),
            "JAX cannot differentiate the function: Reverse-mode",
        ),
    ],
)
def test_refusals(source, message):
    with pytest.raises(shardc.Error, match=message):
        shardc.compile_module(source(), grad=[0])


def test_jax_checkpoint_saves_memory():
    def layer(x, w):
        return jnp.tanh(x @ w) @ w.T

    def compile_gradient(layer):
        def loss(ws, x):
            for w in ws:
                x = layer(x, w)
            return x.sum()

        return shardc.compile_module(jax.jit(jax.grad(loss)).lower(ws, x))

    ws, x = [randn(8, 128) / 8 for _ in range(8)], randn(128, 8)
    plain, marked = compile_gradient(layer), compile_gradient(jax.checkpoint(layer))
    assert_same(marked(ws, x), plain(ws, x))
    assert marked.peak_bytes < 0.6 * plain.peak_bytes
    assert marked.flops > plain.flops
