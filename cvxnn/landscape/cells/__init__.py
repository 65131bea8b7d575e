"""The cells of one neuron's weight space: listing them, and the minima inside them."""
