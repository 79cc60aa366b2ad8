"""The operators, by family. `registry` imports every module here."""
