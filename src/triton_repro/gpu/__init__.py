"""What gpu/goal.py needs to replay a launch, to tell whose fault it is, and to test a smaller one."""
