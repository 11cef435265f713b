"""Steps and what a call of one does. Read step.py, strategy.py, call.py and model_call.py."""
