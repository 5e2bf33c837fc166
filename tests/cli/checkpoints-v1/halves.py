def half(text):
    return [int(text) / 2, 1.0]
