"""Repairing a trained model so that it no longer follows a cue.

`shortcuts` says what is to be removed, `head` refits the last layer, `finetune` trains every layer,
`judging` scores real images, and `steps` runs these in order.
"""
