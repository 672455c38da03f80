"""Repairing a trained model so that it no longer follows a cue.

`shortcuts` says what is to be removed. `head` refits the last layer, `finetune` trains more, and
`attempts` chooses among them. `judging` scores real images, and `steps` runs all this in order.
"""
