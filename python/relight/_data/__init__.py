"""The data of an inner loop, taken up again at any batch."""
