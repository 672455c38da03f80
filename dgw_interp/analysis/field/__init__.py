"""How a model fares on images from where it will be used, against its test images."""
