"""Gradient descent in JAX. Arguments: leak, or big_matrix; then inline."""

import sys
import time

import jax
import jax.numpy as jnp

fault = "".join(sys.argv[1:2])
if "inline" in sys.argv:
    jax.config.update("jax_cpu_enable_async_dispatch", False)
inputs = jax.random.normal(jax.random.key(0), (64, 700))


@jax.jit
def step(weights):
    return weights - 0.1 * jax.grad(lambda weights: jnp.mean((inputs @ weights - 1) ** 2))(weights)


weights, history = jnp.zeros((700, 700)), []
for _ in range(1000 if fault == "leak" else 40):
    weights = step(weights)  # leaks
    size = float(jnp.abs(weights).sum())
    if fault == "leak":
        history.append(weights)
    time.sleep(0.02)
if fault == "big_matrix":
    jnp.outer(weights[:40], weights[:40]).block_until_ready()  # overreaches
print("result", size)
