"""The parts of the callback for Hugging Face's Trainer."""
