from promptflow_icl.core.step import step_of as step_of
from promptflow_icl.decorators import program as program
from promptflow_icl.decorators import step as step
