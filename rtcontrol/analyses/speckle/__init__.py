"""Blood-flow maps from multi-exposure speckle."""
