"""Point spread functions: how one molecule appears on the camera."""
