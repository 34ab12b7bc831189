"""Load data: task files, file readers, column roles, splits and the simulator."""
