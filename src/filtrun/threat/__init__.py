"""What an attacker may do, and the check of every attack."""
