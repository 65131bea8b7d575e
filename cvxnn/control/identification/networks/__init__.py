"""The state-space networks that are trained: their forms, first guesses, training and sign rules."""
