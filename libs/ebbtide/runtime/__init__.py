"""What every service shares: settings, health, metrics and shutdown."""
