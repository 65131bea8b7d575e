"""What a proof is: the tree of cases that covers all networks, and the certificate that replays it."""
