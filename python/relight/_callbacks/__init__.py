"""What drives the loop of a framework's trainer from a Run."""
