"""What was used, what it cost, and what each user deserves."""
