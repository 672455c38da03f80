"""The workspace as one CPU kernel. It computes `Workspace.forward` from the same weights.

A workspace multiplies and normalises along axes of 2 to 8 values, too short for vector
instructions, and torch would carry each intermediate through main memory. Here a block of samples
shares each instruction, one sample a lane, and stays in the cache from its tokens to its output.
Numba compiles the kernel with its own LLVM, so no compiler is needed.

It is frozen: it serves `Workspace` itself and no subclass, and new workspaces use plain modules.

`lanes` is the vector type, `layers` the operations and their gradients, `kernel` the workspace,
and `function` its place in torch's autograd. Numba's cache notices edits only to a function's own
file, so delete `__pycache__` after editing one.
"""
