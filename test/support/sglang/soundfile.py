"""SGLang's HTTP server imports this package, and needs it only for audio."""


def available_formats():
    return {}
