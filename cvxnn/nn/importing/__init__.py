"""From a network made elsewhere to a frozen model. Each reader gives blocks, which are then laid out."""
