from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def kernel():
    keep = gl.full((32, 32), True, gl.int1, gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))
    keep & (gl.arange(0, 32) < 30)[None, :] & (gl.arange(0, 32) < 30)[:, None]


kernel[(1,)]()
