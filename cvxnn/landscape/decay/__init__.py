"""Weight decay with free width: a lasso over neurons, and the pricing of new ones."""
