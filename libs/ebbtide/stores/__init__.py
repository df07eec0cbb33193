"""Object stores, handed out as readers, writers and deleters."""
