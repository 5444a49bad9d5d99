"""`shoal fleet apply --adopt`: asks the members what they run, and makes that a Workload."""
