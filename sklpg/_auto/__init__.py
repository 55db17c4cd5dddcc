"""AutoPolicy: a survey of the task, a plan of candidates, and a race among them."""
