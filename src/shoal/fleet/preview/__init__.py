"""What a change would do, worked out by the hub's own code on a copy of what the hub holds."""
