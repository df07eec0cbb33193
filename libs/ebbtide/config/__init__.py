"""Settings, and the forms that their values take."""
