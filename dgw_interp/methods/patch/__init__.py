"""Patch DGW: A^i and A^b over a frozen vision transformer's patch tokens.

A gate finds each image's main object, which the intrinsic head reads twice: in the whole image, and
in a crop. The bias head reads a cue that goes with the classes. Its log-probabilities are added to
the intrinsic head's logits in training, which then gains nothing by repeating what the cue says.
"""
