"""What a dependency pass does and does not guarantee on a sharded training step."""
