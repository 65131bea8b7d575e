"""From a user's torch module to a frozen model."""
