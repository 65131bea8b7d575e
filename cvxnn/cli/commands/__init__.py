"""One module for each command. Each registers its options, and imports the rest when it runs."""
