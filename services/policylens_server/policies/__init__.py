"""Running a model: one Policy for each kind, its maskers, and what is measured by running it."""
