"""The commands that make the learned files that ship with bagrank."""
