"""From matrices to one joint space: normalise, reduce, correct batches, fill gaps, weigh."""
