"""The checker, which alone awards "optimal" and "infeasible". It uses no solver and trusts no multiplier.

`kernel` gives the bound in float64, over the whole box at once. Where rounding spoils that, `centred` works
relative to the point and `repair` removes the slopes that a wide box would magnify. `rational` does both in
fractions. `verdict` chooses among them. `rays` checks that an objective is unbounded.
"""
