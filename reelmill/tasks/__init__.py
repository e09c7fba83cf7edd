"""What a job is (spec.py, result.py), and how it is recorded, stored and delivered."""
