"""Calls any function of the compiled subset."""

from stream.engine.jit.compiler import compile_function, flatten_value


def compile_lazily(function):
    """Return a wrapper that compiles `function` for the types of the arguments of each call."""

    def call(*arguments):
        flat_arguments = flatten_value(arguments)[0]
        return compile_function(function, arguments).bind(flat_arguments)()

    return call
