"""A map that changes while the gateway runs: where it is kept, how replicas follow it, and how a move edits it."""
