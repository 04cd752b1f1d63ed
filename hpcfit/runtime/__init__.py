"""What runs inside the job, in the training's own Python."""
