"""The parts of the callback for Lightning's Trainer."""
