"""Images, labels and planted biases."""
