"""Making recordings, and reading, reporting on and re-running them."""
