"""`Views` and `JointSpace`: from matrices to one space. Normalise, reduce, correct batches, fill gaps, weigh."""
