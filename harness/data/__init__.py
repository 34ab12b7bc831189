"""Task files, readers, splits and the simulator."""
