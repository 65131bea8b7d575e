from cvxnn.cli import run_process

run_process()
