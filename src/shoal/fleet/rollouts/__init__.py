"""What `shoal fleet rollout` does: it follows a change, lists the earlier ones, and goes back."""
