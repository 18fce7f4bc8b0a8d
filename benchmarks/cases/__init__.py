"""The cases, one module for each part of the library. The runner imports them all."""
