"""Code that runs inside the user's interpreter, on the standard library and the packages that they have.

It is loaded by path, under the name `_triton_repro_worker`, so it imports its siblings relatively
and nothing else of ours. Putting our own site-packages on the user's path could replace their Triton.
"""
