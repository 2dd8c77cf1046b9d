"""What runs a turn: the built-ins, the model loop and remote agents."""
