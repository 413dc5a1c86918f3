"""The programs that bench.py times. Each builder returns a function and its arguments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.compute_on import compute_on
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Program = tuple[Callable[..., Any], tuple[Any, ...]]
Builder = Callable[..., Program]

CORE: dict[str, Builder] = {}
FURTHER: dict[str, Builder] = {}
HARD: dict[str, Builder] = {}

# Every measurement is a fresh process, so both backends draw the same numbers.
generator = np.random.default_rng(7)


def core(builder: Builder) -> Builder:
    CORE[builder.__name__] = builder
    return builder


def further(builder: Builder) -> Builder:
    FURTHER[builder.__name__] = builder
    return builder


def hard(builder: Builder) -> Builder:
    """A program for which XLA:CPU calls a library, or compiles a whole loop."""
    HARD[builder.__name__] = builder
    return builder


def noise(*shape: int) -> np.ndarray:
    return generator.standard_normal(shape, np.float32)


def layer(*shape: int) -> np.ndarray:
    return noise(*shape) * np.float32(np.sqrt(shape[-1] / np.prod(shape)))


def ids(limit: int, *shape: int) -> np.ndarray:
    return generator.integers(0, limit, shape, np.int32)


def classification_loss(logits: Any, labels: Any) -> Any:
    targets = jax.nn.one_hot(labels, logits.shape[-1])
    return (jax.nn.logsumexp(logits, -1) - (logits * targets).sum(-1)).mean()


def training(loss: Callable[..., Any], weights: Any, *batch: Any) -> Program:
    """One step of RMSProp with momentum."""

    def step(weights: Any, velocity: Any, power: Any, *batch: Any) -> Any:
        value, gradient = jax.value_and_grad(loss)(weights, *batch)
        power = jax.tree.map(lambda p, g: 0.99 * p + 0.01 * jnp.square(g), power, gradient)
        velocity = jax.tree.map(
            lambda v, g, p: 0.8 * v + g * lax.rsqrt(p + 1e-4), velocity, gradient, power
        )
        return value, jax.tree.map(lambda w, v: w - 0.01 * v, weights, velocity), velocity, power

    state = [jax.tree.map(lambda w: w * 0, weights) for _ in range(2)]
    return jax.jit(step), (weights, *state, *batch)


def perceptron(*widths: int) -> list[Any]:
    return [(layer(a, b), noise(b) / 8) for a, b in zip(widths, widths[1:], strict=False)]


def perceptron_loss(layers: Any, x: Any, labels: Any) -> Any:
    for depth, (matrix, bias) in enumerate(layers):
        x = (jax.nn.silu(x) if depth else x) @ matrix + bias
    return classification_loss(x.astype(jnp.float32), labels)


HEAD_WIDTH = 64


def language_model(depth: int, width: int, vocabulary: int = 2000) -> Any:
    def block() -> dict[str, Any]:
        attention = {name: layer(width, width) for name in "qkvo"}
        return attention | {"in": layer(width, 4 * width), "out": layer(4 * width, width)}

    return noise(vocabulary, width) / 16, [block() for _ in range(depth)]


def project(block: Any, x: Any) -> list[Any]:
    x = jax.nn.standardize(x)
    return [(x @ block[name]).reshape(*x.shape[:2], -1, HEAD_WIDTH) for name in "qkv"]


def finish_block(block: Any, x: Any, attended: Any) -> Any:
    x += attended.reshape(x.shape) @ block["o"]
    return x + jax.nn.gelu(jax.nn.standardize(x) @ block["in"]) @ block["out"]


def language_loss(model: Any, text: Any) -> Any:
    table, blocks = model
    x = table[text]
    for block in blocks:
        attended = jax.nn.dot_product_attention(*project(block, x), is_causal=True)
        x = finish_block(block, x, attended)
    return classification_loss(jax.nn.standardize(x) @ table.T, jnp.roll(text, -1, 1))


def convolve(x: Any, kernel: Any, stride: int = 1, groups: int = 1) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
    )


def shard(tree: Any, *axes: str | None) -> Any:
    mesh = Mesh(np.array(jax.devices()), ("chips",))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(*axes)))


def small_all_reduce() -> Program:
    return jax.jit(lambda x: x.sum(0)), (shard(noise(jax.device_count(), 128), "chips"),)


def sharded_cumsum() -> Program:
    return jax.jit(jnp.cumsum), (shard(noise(2560), "chips"),)


@core
def matmul() -> Program:
    return jax.jit(jnp.dot), (noise(2048, 2048), noise(2048, 2048))


@core
def elementwise(rows: int = 4000) -> Program:
    def activate(x: Any, gain: Any) -> Any:
        return jax.nn.softmax(jax.nn.silu(jax.nn.standardize(x) * gain))

    return jax.jit(activate), (noise(rows, 2048), noise(2048))


@core
def mlp_train(batch: int = 512) -> Program:
    layers = perceptron(768, 1024, 1024, 16)
    return training(perceptron_loss, layers, noise(batch, 768), ids(16, batch))


@core
def transformer_train() -> Program:
    return training(language_loss, language_model(4, 256), ids(2000, 8, 256))


@core
def convnet_train() -> Program:
    def loss(weights: Any, x: Any, labels: Any) -> Any:
        for kernel in weights[:-1]:
            x = jax.nn.relu(jax.nn.standardize(convolve(x, kernel), (0, 1, 2)))
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return classification_loss(x.mean((1, 2)) @ weights[-1], labels)

    weights = [layer(5, 5, 3, 48), layer(3, 3, 48, 96), layer(3, 3, 96, 192), layer(192, 10)]
    return training(loss, weights, noise(32, 32, 32, 3), ids(10, 32))


@core
def decode() -> Program:
    length, width, depth = 48, 512, 2

    def complete(model: Any, prompt: Any) -> Any:
        table, blocks = model

        def next_token(state: Any, at: Any) -> Any:
            token, keys, values = state
            x = table[token]
            for i, block in enumerate(blocks):
                query, key, value = project(block, x)
                keys[i] = keys[i].at[:, at].set(key[:, 0])
                values[i] = values[i].at[:, at].set(value[:, 0])
                seen = jnp.arange(length) <= at
                attended = jax.nn.dot_product_attention(query, keys[i], values[i], mask=seen)
                x = finish_block(block, x, attended)
            logits = jax.nn.standardize(x) @ table.T
            return (logits.argmax(-1), keys, values), jax.nn.logsumexp(logits, -1)

        cache = [jnp.zeros((len(prompt), length, width // HEAD_WIDTH, HEAD_WIDTH))] * depth
        return lax.scan(next_token, (prompt, cache, cache), jnp.arange(length))[1]

    return jax.jit(complete), (language_model(depth, width), ids(2000, 4, 1))


@core
def small_loop() -> Program:
    def swing(_: Any, angle: Any) -> Any:
        return 0.9 * jnp.cos(angle) - 0.1

    return jax.jit(lambda angle: lax.fori_loop(0, 20_000, swing, angle)), (noise(64),)


@core
def dispatch() -> Program:
    return jax.jit(jnp.negative), (noise(8),)


@core
def data_parallel() -> Program:
    def step(layers: Any, x: Any, labels: Any) -> Any:
        gradient = lax.pmean(jax.grad(perceptron_loss)(layers, x, labels), "chips")
        return jax.tree.map(lambda w, g: w - g / 16, layers, gradient)

    count = jax.device_count()
    layers = perceptron(256, 512, 512, 16)
    copies = jax.tree.map(lambda w: np.broadcast_to(w, (count, *w.shape)), layers)
    return jax.pmap(step, "chips"), shard(
        (copies, noise(count, 128, 256), ids(16, count, 128)), "chips"
    )


@core
def sharded_transformer() -> Program:
    return training(language_loss, *shard((language_model(2, 256), ids(2000, 16, 128)), "chips"))


@core
def tensor_parallel() -> Program:
    wide, narrow = shard(layer(1024, 4096), None, "chips"), shard(layer(4096, 1024), "chips")
    return jax.jit(lambda x, a, b: jax.nn.silu(x @ a) @ b), (shard(noise(384, 1024)), wide, narrow)


@core
def host_gradient() -> Program:
    squash = compute_on("device_host")(jax.jit(jax.nn.softplus))
    gradient = jax.grad(lambda w, x: jnp.var(squash(x @ w[0]) @ w[1]))
    return jax.jit(gradient), ([layer(512, 512), layer(512, 512)], noise(256, 512))


@core
def callbacks() -> Program:
    def ask_python(_: Any, x: Any) -> Any:
        return jax.pure_callback(np.cos, jax.ShapeDtypeStruct(x.shape, x.dtype), x) / 2

    return jax.jit(lambda x: lax.fori_loop(0, 100, ask_python, x)), (noise(1024),)


@further
def lstm_train() -> Program:
    def loss(weights: Any, sequence: Any) -> Any:
        def cell(state: Any, x: Any) -> Any:
            memory, hidden = state
            write, keep, read, new = jnp.split(jnp.hstack([x, hidden]) @ weights, 4, 1)
            memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(write) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(read) * jnp.tanh(memory)
            return (memory, hidden), hidden

        return jnp.square(lax.scan(cell, (jnp.zeros((32, 192)),) * 2, sequence)[1]).mean()

    return training(loss, layer(64 + 192, 4 * 192), noise(64, 32, 64))


@further
def depthwise_train() -> Program:
    def loss(blocks: Any, x: Any) -> Any:
        for spatial, mixing in blocks:
            x = jax.nn.relu6(convolve(convolve(x, spatial, groups=64), mixing))
        return x.var()

    blocks = [(layer(3, 3, 1, 64), layer(1, 1, 64, 64)) for _ in range(2)]
    return training(loss, blocks, noise(8, 28, 28, 64))


@further
def transposed_convolution() -> Program:
    def generate(kernels: Any, x: Any) -> Any:
        for kernel in kernels:
            x = jnp.tanh(lax.conv_transpose(x, kernel, (2, 2), "SAME"))
        return x

    kernels = [layer(4, 4, 128, 64), layer(4, 4, 64, 32), layer(4, 4, 32, 3)]
    return jax.jit(generate), (kernels, noise(8, 8, 8, 128))


@further
def embedding_train() -> Program:
    def loss(table: Any, items: Any, baskets: Any) -> Any:
        return jnp.tanh(jax.ops.segment_sum(table[items], baskets, 2048)).var()

    return jax.jit(jax.grad(loss)), (noise(50_000, 64), ids(50_000, 32768), ids(2048, 32768))


@further
def histogram() -> Program:
    return jax.jit(lambda x: jnp.bincount(x, length=1000)), (ids(1000, 1_000_000),)


@further
def sorting() -> Program:
    def rank(values: Any, scores: Any) -> Any:
        return jnp.sort(values), jnp.argsort(scores), lax.top_k(scores, 8)

    return jax.jit(rank), (noise(200_000), noise(256, 512))


@further
def random_numbers() -> Program:
    def draw(seed: Any) -> Any:
        first, second = jax.random.split(jax.random.key(seed))
        shape = (1024, 1024)
        return jax.random.normal(first, shape) * jax.random.bernoulli(second, 0.9, shape)

    return jax.jit(draw), (np.int32(3),)


@further
def stencil() -> Program:
    def diffuse(_: Any, u: Any) -> Any:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.6 * u[1:-1, 1:-1] + 0.1 * around)

    return jax.jit(lambda u: lax.fori_loop(0, 50, diffuse, u)), (noise(512, 512),)


@further
def scans() -> Program:
    return jax.jit(lambda x: (x.cumsum(0), lax.cummax(x, 1))), (noise(1024, 1024),)


@further
def linear_algebra() -> Program:
    def solve(a: Any, b: Any) -> Any:
        gram = jnp.matmul(a.T, a, precision="highest") + jnp.eye(len(a))
        by_cholesky = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram), b)
        return by_cholesky, jnp.linalg.solve(gram, b)

    return jax.jit(solve), (layer(384, 384), noise(384, 32))


@further
def fft() -> Program:
    def blur(images: Any, response: Any) -> Any:
        return jnp.fft.irfft2(jnp.fft.rfft2(images) * response)

    return jax.jit(blur), (noise(16, 256, 256), noise(256, 129))


@further
def bf16_train() -> Program:
    layers, x = jax.tree.map(
        lambda w: w.astype(jnp.bfloat16), (perceptron(512, 1024, 1024, 16), noise(256, 512))
    )
    return training(perceptron_loss, layers, x, ids(16, 256))


@further
def int8_inference() -> Program:
    def infer(matrices: Any, x: Any) -> Any:
        for matrix in matrices:
            wide = jnp.dot(x, matrix, preferred_element_type=jnp.int32)
            x = jnp.clip(wide >> 11, -127, 127).astype(jnp.int8)
        return x

    x, *matrices = [(ids(255, rows, 512) - 127).astype(np.int8) for rows in (256, 512, 512, 512)]
    return jax.jit(infer), (matrices, x)


@hard
def scalar_loop() -> Program:
    def step(state: Any) -> Any:
        count, x = state
        return count + 1, 0.999 * x + 0.25

    def run(x: Any) -> Any:
        return lax.while_loop(lambda s: (s[0] < 100_000) & (s[1] < 1e6), step, (0, x))

    return jax.jit(run), (np.float32(1),)


@hard
def scalar_scan() -> Program:
    return jax.jit(lambda x: lax.scan(lambda mean, x: (0.9 * mean + x, mean), 0.0, x)), (
        noise(50_000),
    )


@hard
def scalar_updates() -> Program:
    def step(i: Any, x: Any) -> Any:
        return x.at[i].set(0.5 * x[i - 1] + x[i])

    return jax.jit(lambda x: lax.fori_loop(1, len(x), step, x)), (noise(50_000),)


@hard
def eigh() -> Program:
    def decompose(a: Any) -> Any:
        values, vectors = jnp.linalg.eigh(a + a.T)
        return values, abs(vectors)

    return jax.jit(decompose), (noise(128, 128),)


@hard
def complex_arithmetic() -> Program:
    a, b = (noise(512, 512) + 1j * noise(512, 512) for _ in range(2))
    return jax.jit(lambda a, b: a * b + a.conj()), (a, b)


@hard
def top_k() -> Program:
    return jax.jit(lambda x: lax.top_k(x, 40)), (noise(8, 32_000),)


@hard
def fft_rows() -> Program:
    return jax.jit(jnp.fft.fft), (noise(256, 1024) + 1j * noise(256, 1024),)


@hard
def fft_odd() -> Program:
    return jax.jit(lambda x, y: (jnp.fft.rfft(x), jnp.fft.rfft(y))), (
        noise(64, 1001),
        noise(64, 1009),
    )


@hard
def fft_real() -> Program:
    return jax.jit(jnp.fft.rfft), (noise(1000, 512),)


@hard
def cholesky() -> Program:
    a = layer(256, 256)
    return jax.jit(jnp.linalg.cholesky), (a @ a.T + np.eye(256, dtype=np.float32),)


@hard
def lu() -> Program:
    return jax.jit(lax.linalg.lu), (noise(256, 256),)


@hard
def qr() -> Program:
    return jax.jit(jnp.linalg.qr), (noise(256, 256),)


@hard
def kalman_filter() -> Program:
    def track(move: Any, sense: Any, readings: Any) -> Any:
        def step(state: Any, reading: Any) -> Any:
            mean, spread = move @ state[0], move @ state[1] @ move.T + jnp.eye(8) / 10
            factor = jax.scipy.linalg.cho_factor(sense @ spread @ sense.T + jnp.eye(4))
            gain = jax.scipy.linalg.cho_solve(factor, sense @ spread).T
            mean += gain @ (reading - sense @ mean)
            return (mean, spread - gain @ sense @ spread), mean

        return lax.scan(step, (jnp.zeros(8), jnp.eye(8)), readings)[1]

    return jax.jit(track), (layer(8, 8) / 2, layer(4, 8), noise(500, 4))


@hard
def scatter() -> Program:
    def add(table: Any, rows: Any, updates: Any) -> Any:
        return table.at[rows].add(updates)

    return jax.jit(add), (noise(8192, 256), ids(8192, 65536), noise(65536, 256))
