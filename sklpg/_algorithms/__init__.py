"""A file for each method: its learners, then its estimator."""
