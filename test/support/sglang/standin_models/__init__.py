"""SGLang looks here for models, and so need not import its own several hundred."""
