"""`fit`: from rows of data to a frozen model with its report."""
