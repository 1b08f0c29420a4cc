"""Who is next. This knows users, projects and amounts, but no job and no instance."""
