"""Finding an entity in a table by talking: the simulator of the PyDial benchmark."""
