"""SGLang imports its compiled kernels even where it never calls them."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_, **__):
        raise NotImplementedError(f"the stand-in has no kernel {name}")

    return missing
