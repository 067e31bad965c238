"""Background training: the job queue, the workers and the training task."""
