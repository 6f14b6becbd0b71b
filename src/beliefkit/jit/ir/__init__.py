"""The intermediate representation: expression graphs, and the arrays and loops that kernels are written with."""
