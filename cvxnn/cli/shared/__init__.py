"""What the commands are made of: options, files and reports."""
