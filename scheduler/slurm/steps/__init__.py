"""What srun does within an allocation: it places tasks, starts them, and carries their streams."""
