"""A detector that is taught by example, from a few marked particles."""
