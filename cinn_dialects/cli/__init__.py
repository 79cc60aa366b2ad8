"""The commands `cinn-opt` and `cinn`."""
