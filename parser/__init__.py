"""Text to dialects and back: `.cinn` through Lark, and `.mlir` with clean errors."""
