"""The modelling layer: one kind of program, how it is built and evaluated, and its checker."""
