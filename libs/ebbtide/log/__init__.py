"""What ties stores and streams to one log: markers, notes and the checks on them."""
