"""The solvers of a compiled program, behind one interface, and the dispatcher that checks their answers."""
