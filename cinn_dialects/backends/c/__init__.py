"""The C back end: GCC and Clang vector extensions, and OpenMP."""
