"""When each step happens: times, their zones, and the grids that they lie on."""
