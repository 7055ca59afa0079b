"""`refresh --fix`: upgrades only what the findings of scanners need. Start at `command.py`."""
