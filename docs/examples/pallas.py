"""Prints the Triton IR of a Pallas kernel. It needs jax, and no GPU."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pl_triton


def matmul(x, w, out):
    out[...] = jnp.dot(x[...], w[...], preferred_element_type=jnp.int32)


call = pl.pallas_call(
    matmul,
    out_shape=jax.ShapeDtypeStruct((64, 64), jnp.int32),
    compiler_params=pl_triton.CompilerParams(num_warps=8, num_stages=2),
    debug=True,
)
x = jax.ShapeDtypeStruct((64, 64), jnp.int8)
print("// Options: num_warps=8, num_stages=2")  # the printed IR lacks the compiler parameters
jax.jit(call).trace(x, x).lower(lowering_platforms=("cuda",))
