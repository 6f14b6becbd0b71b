"""The intermediate representation: expression graphs, and the arrays and loops that kernels are written with."""

from beliefkit.jit.ir import primitives as primitives  # Importing it fills `graph.PRIMITIVES`.
