"""A frozen backbone's output on a data set, and the object gate that is fitted to it."""
